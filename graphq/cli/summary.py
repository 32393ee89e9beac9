"""A quantization report, for a person or for a program."""

import dataclasses
import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

from graphq.cli import terminal
from graphq.evaluate import Comparison, OutputError
from graphq.formats import to_bytes
from graphq.ir import Model
from graphq.quantizer.report import Decision, Report
from graphq.runtime.timing import DecodingLatency, Latency

_MAX_STATES_SHOWN = 4
_LARGE_WEIGHTS = 256 << 20


def stored_bytes(path: str, model: Model) -> int:
    """A file that is much smaller than its weights keeps them in external data."""
    size = Path(path).stat().st_size if Path(path).is_file() else 0
    return size + model.weight_bytes if 4 * size < model.weight_bytes else size or model.weight_bytes


def serialized_bytes(model: Model) -> int:
    """The model's size as a file. If its weights are large, only they count, which spares a copy."""
    return len(to_bytes(model)) if model.weight_bytes < _LARGE_WEIGHTS else model.weight_bytes


def print_summary(report: Report, path: str, sizes: tuple[int, int]) -> None:
    console = terminal.console()
    before, after = sizes
    size = f"{decimal(before)} -> {decimal(after)} ({after / max(before, 1):.2f} of the size)"
    target = f" for {report.target}" if report.target else ""
    console.print(f"{path}: {size}, {report.mode} mode{target}", soft_wrap=True)
    if isinstance(latency := report.latency, DecodingLatency):
        console.print(f"Decoding on one core: {_rates(latency, 1)}")
        console.print(f"A prompt of {latency.prompt_tokens}: {_rates(latency.prompt, latency.prompt_tokens)}")
    elif latency is not None:
        times = f"{latency.float_seconds * 1e3:.3g} ms -> {latency.seconds * 1e3:.3g} ms"
        console.print(f"Latency on one core: {times} ({latency.ratio:.2f} of the time)")
    treatments = Counter(step for steps in report.layers.values() for step in steps)
    if treatments:
        counts = ", ".join(f"{step} ({count})" for step, count in treatments.items())
        console.print(f"Quantized {len(report.layers)}: {counts}")
    decisions = {name: Decision("float", reason) for name, reason in report.float_layers.items()}
    if decisions := decisions | report.decisions:
        console.print("", _decision_table(decisions), "", sep="")
    if report.oldest_onnxruntime:
        reason = report.oldest_onnxruntime_reason and f" (needed for {report.oldest_onnxruntime_reason})"
        console.print(f"Runs well in ONNX Runtime {report.oldest_onnxruntime} or newer{reason}.")
    for note in report.notes:
        console.print(note)
    console.print(f"Result {report.check}" + (":\n" if report.comparison else "."))
    if report.comparison:
        console.print(comparison_table(report.comparison))
    for warning in report.warnings:
        terminal.warn(warning)


def _rates(latency: Latency, tokens: int) -> str:
    before, after = (tokens / max(x, 1e-9) for x in (latency.float_seconds, latency.seconds))
    return f"{before:,.0f} -> {after:,.0f} tokens a second ({latency.ratio:.2f} of the time)"


def _decision_table(decisions: dict[str, Decision]) -> Any:
    """A row for each scheme and reason, so that it fits a screen."""
    names: dict[Decision, list[str]] = {}
    for name, decision in decisions.items():
        names.setdefault(decision, []).append(name)
    ordered = sorted(names.items(), key=lambda item: (item[0].scheme == "float", -len(item[1])))
    rows = [(x.scheme, len(some), x.reason, some[0] + (", ..." if some[1:] else "")) for x, some in ordered]
    return terminal.table(["Scheme", "Layers", "Why", "Which"], rows)


def comparison_table(comparison: Comparison) -> Any:
    """A row for each output, but of many states only the worst. Columns that would be empty are left out."""
    states = sorted((x for x in comparison if x.kind == "state"), key=lambda x: x.headroom_db)
    hidden = {x.name for x in states[1:]} if len(states) > _MAX_STATES_SHOWN else set()
    rows = [_cells(output) for output in comparison if output.name not in hidden]
    if hidden:
        rows.append({"Output": f"{len(hidden)} more", "Judged as": "state"})
    headings = [heading for heading in (rows[0] if rows else ()) if any(row.get(heading) for row in rows)]
    return terminal.table(headings, [[row.get(heading, "") for heading in headings] for row in rows])


def _cells(output: OutputError) -> dict[str, str]:
    def shown(figure: float | None, form: str) -> str:
        return "" if figure is None or math.isnan(figure) else form.format(figure)

    is_numeric = not output.is_discrete and not (output.perplexity and output.kind == "language")
    before, after = output.float_perplexity, output.perplexity
    return {
        "Output": output.name,
        "Judged as": output.kind,
        "SQNR": is_numeric * shown(output.sqnr_db, "{:.1f}" + shown(output.spread_db, " ± {:.1f}") + " dB"),
        "Largest error": is_numeric * f"{output.max_abs_error:.3g}",
        "Perplexity": f"{before:.4g} -> {after:.4g} ({after / before - 1:+.1%})" if before and after else "",
        "Top-1 agreement": shown(output.top1_agreement, "{:.1%}"),
        "KL divergence": shown(output.kl_divergence, "{:.2g}"),
        "Spectral distance": shown(output.spectral_distance_db, "{:.1f} dB"),
    }


def print_json(report: Report, path: str, sizes: tuple[int, int]) -> None:
    fields = dataclasses.asdict(report)
    comparison = fields.pop("comparison") or {"outputs": [], "samples": 0}
    about = {"path": path, "float_bytes": sizes[0], "bytes": sizes[1], "sqnr_db": report.sqnr_db}
    click.echo(to_json(about | comparison | fields))
    for warning in report.warnings:
        terminal.warn(warning)


def to_json(document: object) -> str:
    """JSON has no infinity, so that of an exact or a broken output becomes the nearest number."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [finite(value) for value in item]
        if isinstance(item, float) and not math.isfinite(item):
            return None if math.isnan(item) else math.copysign(1e308, item)
        return item

    return json.dumps(finite(document), indent=2)
