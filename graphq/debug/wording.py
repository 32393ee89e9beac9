"""Figures in words, the same in a terminal and on a page."""

import math
from collections.abc import Sequence

from graphq.debug.advice import Advice
from graphq.debug.layers import LayerFinding

_MAX_NAMES_LISTED = 2


def decibels(sqnr: float | None) -> str:
    return "" if sqnr is None else "exact" if sqnr == math.inf else f"{sqnr:z.1f} dB"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMES_LISTED
    return ", ".join(names[:_MAX_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")


def outcome(advice: Advice) -> str:
    """What the advice gives."""
    if not advice.is_new:
        return "The planner would change nothing."
    figures = []
    if advice.comparison and (worst := advice.comparison.worst):
        figures += [] if worst.is_discrete else [f"an SQNR of {decibels(worst.sqnr_db)}"]
        figures += [] if worst.top1_agreement is None else [f"{worst.top1_agreement:.1%} top-1 agreement"]
    if advice.latency:
        figures.append(f"{advice.latency.ratio:.2f} of the float model's time")
    sentences = [f"The planner's recipe gives {', '.join(figures)}."] if figures else []
    if advice.comparison and advice.comparison.shortfall:
        sentences.append(f"That still misses the floor: {advice.comparison.shortfall}.")
    which = "The layers not listed keep" if advice.changes else "Every layer keeps"
    whose = "their schemes" if advice.changes else "its scheme"
    return " ".join([*sentences, f"{which} {whose}. All ranges and weights are fitted again."])


def change_rows(advice: Advice) -> list[tuple[str, str, str, list[str]]]:
    """What layers have, what is advised and why, with the names of those layers. The most layers first."""
    names: dict[tuple[str, str, str], list[str]] = {}
    for change in advice.changes:
        names.setdefault((str(change.current), str(change.advised), change.reason), []).append(change.layer)
    return sorted(((*key, some) for key, some in names.items()), key=lambda row: -len(row[-1]))


def count_kernels(layers: Sequence[LayerFinding]) -> tuple[int, int]:
    """How many convolutions and matrix products run as integer kernels, and how many are quantized."""
    products = [layer for layer in layers if layer.is_product]
    return sum(bool(layer.kernel and layer.kernel.is_integer) for layer in products), len(products)


def kernel_summary(layers: Sequence[LayerFinding]) -> str:
    return "{} of {} quantized convolutions and matrix products run as integers".format(
        *count_kernels(layers)
    )
