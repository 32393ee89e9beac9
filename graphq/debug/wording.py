"""Figures in words, the same in a terminal and on a page."""

import math
from collections.abc import Sequence

from graphq.debug.layers import LayerFinding
from graphq.layers import LAYER_OPS

_MOST_NAMES_LISTED = 2


def decibels(sqnr: float | None) -> str:
    return "" if sqnr is None else "exact" if sqnr == math.inf else f"{sqnr:z.1f} dB"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES_LISTED
    return ", ".join(names[:_MOST_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")


def count_kernels(layers: Sequence[LayerFinding]) -> tuple[int, int]:
    """How many convolutions and matrix products run as integer kernels, and how many are quantized."""
    products = [layer for layer in layers if layer.op in LAYER_OPS]
    return sum(bool(layer.kernel and layer.kernel.is_integer) for layer in products), len(products)


def kernel_summary(layers: Sequence[LayerFinding]) -> str:
    return "{} of {} quantized convolutions and matrix products run as integers".format(
        *count_kernels(layers)
    )
