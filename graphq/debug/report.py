"""One page that needs no network: a rating, the causes, error along the network, and every layer."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
from rich.filesize import decimal

from graphq.debug import wording
from graphq.debug.findings import Findings, diagnose
from graphq.evaluate import Comparison
from graphq.evaluate.floor import EIGHT_BITS
from graphq.formats.samples import SampleSource
from graphq.formats.samples.recipes import merge_preprocessing
from graphq.ir import Model
from graphq.quantizer import Report, Result
from graphq.recipe import load_recipe
from graphq.runtime import CannotRun

_HISTOGRAMS = 6
_MIN_POOR_HEADROOM_DB = -5


def findings_page(findings: Findings, path: str, sizes: tuple[int, int]) -> str:
    """`path` is the quantized model's, and `sizes` are its original's and its own, in bytes."""
    return _page(path, sizes, findings.comparison, findings, None)


def quantization_page(
    original: Model,
    result: Result,
    path: str,
    sizes: tuple[int, int],
    data: SampleSource | None = None,
    provider: str | None = None,
) -> str:
    """What the quantizer did, and whatever can be measured of it."""
    report, findings = result.report, None
    if original.format != "graphdef":
        if data is not None:
            data = merge_preprocessing(data, original, load_recipe(report.recipe))
        try:
            findings = diagnose(
                original, result.model, data if report.comparison else None, provider=provider
            )
        except CannotRun as refusal:
            report = dataclasses.replace(
                report, notes=[*report.notes, f"The layers were not examined: {refusal}"]
            )
    return _page(path, sizes, report.comparison, findings, report)


def _page(
    path: str,
    sizes: tuple[int, int],
    comparison: Comparison | None,
    findings: Findings | None,
    report: Report | None,
) -> str:
    from graphq.debug import charts  # matplotlib is slow to import

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("graphq.debug"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "db": wording.decibels,
        "ms": wording.milliseconds,
        "bytes": decimal,
        "grade": _grade,
    }
    environment.filters |= {
        "sortable": _sortable,
        "outcome": wording.outcome,
        "change_rows": wording.change_rows,
    }
    layers = findings.layers if findings else ()
    measured = any(layer.own_sqnr_db is not None for layer in layers)
    worst = comparison.worst if comparison else None
    examined = {layer.name for layer in layers}
    advice = findings.advice if findings and findings.needs_advice and not report else None
    return environment.get_template("report.html").render(
        name=Path(path).name,
        sizes=sizes,
        comparison=comparison,
        worst=worst,
        rating=_rating(worst.headroom_db) if worst else "unchecked",
        findings=findings,
        report=report,
        latency=(report and report.latency) or (findings and findings.latency),
        advice=advice,
        layers=layers,
        others=[name for name in report.layers if name not in examined] if report else [],
        measured=measured,
        kernels=wording.count_kernels(layers),
        chart=charts.error_chart(layers) if measured else None,
        histograms=[
            {**entry, "svg": charts.histogram(entry["tensor"], f"histogram-{index}")}
            for index, entry in zip(
                range(_HISTOGRAMS), _worst_tensors(findings) if findings else (), strict=False
            )
        ],
    )


def _worst_tensors(findings: Findings) -> Iterator[dict[str, Any]]:
    """For each layer, the worst first, the tensor that loses most to its quantizer."""
    shown = set()
    for layer in findings.ranked:
        tensors = [
            x for x in findings._tensors[layer.name] if not x.distribution.empty and x.value not in shown
        ]
        if tensor := max(tensors, key=lambda x: x.relative_error, default=None):
            shown.add(tensor.value)
            yield {"layer": layer, "tensor": tensor}


def _grade(sqnr: float | None) -> str:
    return "" if sqnr is None else _rating(sqnr - EIGHT_BITS.min_sqnr)


def _rating(headroom_db: float) -> str:
    return "good" if headroom_db >= 0 else "poor" if headroom_db >= _MIN_POOR_HEADROOM_DB else "ruined"


def _sortable(number: float | None) -> float:
    return 1e9 if number is None or math.isnan(number) else round(min(max(number, -1e8), 1e8), 3)
