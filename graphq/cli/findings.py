"""The debugger's findings, for a person, a spreadsheet or a program."""

import dataclasses
import io
import textwrap
from collections.abc import Sequence
from typing import Any

from rich.filesize import decimal

from graphq.cli import terminal
from graphq.cli.summary import comparison_table
from graphq.debug import Findings
from graphq.debug.advice import Advice
from graphq.debug.causes import Cause
from graphq.debug.layers import LayerFinding
from graphq.debug.tables import write_csv
from graphq.debug.wording import change_rows, decibels, kernel_summary, listed, milliseconds, outcome
from graphq.errors import one_line
from graphq.evaluate import Comparison
from graphq.runtime.timing import Latency

_MAX_PARAGRAPH_WIDTH = 100
_SHARES = ("weights", "rounding", "clipping", "saturation")


def print_comparison(comparison: Comparison, latency: Latency, sizes: tuple[int, int]) -> None:
    console, (before, after) = terminal.console(), sizes
    console.print(comparison_table(comparison))
    console.print(f"\nSamples  {comparison.samples}")
    console.print(f"Floor    {f'missed: {comparison.shortfall}' if comparison.shortfall else 'met'}")
    console.print(
        f"Size     {decimal(before)} -> {decimal(after)} ({after / max(before, 1):.2f} of the size)"
    )
    times = f"{milliseconds(latency.float_seconds)} -> {milliseconds(latency.seconds)}"
    console.print(f"Latency  {times} ({latency.ratio:.2f} of the time)")


def comparison_fields(comparison: Comparison, latency: Latency, sizes: tuple[int, int]) -> dict[str, Any]:
    return {
        "sqnr_db": comparison.sqnr_db,
        **dataclasses.asdict(comparison),
        "float_bytes": sizes[0],
        "bytes": sizes[1],
        "latency": dataclasses.asdict(latency),
    }


def findings_fields(findings: Findings) -> dict[str, Any]:
    return {
        "layer_samples": findings.layer_samples,
        "layers": [dataclasses.asdict(layer) for layer in findings.ranked],
        "unpaired": findings.unpaired,
        "causes": [
            dataclasses.asdict(x) | {"recipe": findings.advice.lines(x.layers)} for x in findings.causes
        ],
        "recipe": findings.recipe,
    }


def print_findings(findings: Findings, top: int) -> None:
    console = terminal.console()
    if layers := findings.ranked[: top or None]:
        console.print(f"Kernels  {kernel_summary(findings.layers)}")
        count = len(findings.layers)
        which = "The layers" if len(layers) == count else f"The worst {len(layers)} of {count} layers"
        console.print(f"\n{which} by their own error, on {findings.layer_samples} of the samples:\n")
        headings = ["Layer", "Operator", "Own", "Accumulated", "Due to", "Kernel"]
        console.print(terminal.table(headings, map(_row, layers)))
    if names := ", ".join(findings.unpaired):
        console.print(f"\nNot paired with a float layer, so not measured: {one_line(names)}")
    for cause in findings.causes:
        _print_cause(cause)
    if not findings.causes:
        console.print("\nNo known cause of error or of slowness was found.")


def print_advice(advice: Advice) -> None:
    console = terminal.console()
    console.print("\nAdvice", style="bold")
    _print_paragraph(outcome(advice))
    if rows := [
        (now, advised, len(x), why, x[0] + ", ..." * (len(x) > 1))
        for now, advised, why, x in change_rows(advice)
    ]:
        console.print("", terminal.table(["Now", "Advised", "Layers", "Why", "Which"], rows), sep="")


def layers_csv(layers: Sequence[LayerFinding]) -> bytes:
    headings = [
        "layer",
        "op",
        "own_sqnr_db",
        "accumulated_sqnr_db",
        *_SHARES,
        "kernel",
        "integer_kernel",
        "scheme",
    ]
    rows = (
        [x.name, x.op, x.own_sqnr_db, x.accumulated_sqnr_db, *dataclasses.astuple(x.shares)]
        + ([x.kernel.op, x.kernel.is_integer] if x.kernel else [None, None])
        + [x.scheme]
        for x in layers
    )
    write_csv(text := io.StringIO(), headings, rows)
    return text.getvalue().encode()


def _row(layer: LayerFinding) -> list[object]:
    shares = sorted(dataclasses.asdict(layer.shares).items(), key=lambda item: -item[1])
    due = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.05)
    return [
        layer.name,
        layer.op,
        decibels(layer.own_sqnr_db),
        decibels(layer.accumulated_sqnr_db),
        due,
        layer.kernel or "unknown",
    ]


def _print_cause(cause: Cause) -> None:
    console = terminal.console()
    console.print(f"\n{cause.title}", style="bold")
    _print_paragraph(cause.explanation)
    console.print(f"  In {one_line(listed(cause.layers))}.", soft_wrap=True)


def _print_paragraph(text: str) -> None:
    console = terminal.console()
    width = min(console.width, _MAX_PARAGRAPH_WIDTH)
    console.print(textwrap.fill(text, width, initial_indent="  ", subsequent_indent="  "))
