"""Quantization arithmetic, tolerances and error measures."""

from graphq.numerics.assumptions import (
    FINITE,
    NO_OVERFLOW,
    NO_UNKNOWN_BROADCAST,
    NONEMPTY,
    NOTHING,
    Assumptions,
    within,
)
from graphq.numerics.metrics import ErrorSum, sqnr
from graphq.numerics.qparams import QParams, integer_range
from graphq.numerics.tolerance import EXACT, LOSSY, ROUNDING, Tolerance, steps

__all__ = [
    "EXACT",
    "FINITE",
    "LOSSY",
    "NONEMPTY",
    "NOTHING",
    "NO_OVERFLOW",
    "NO_UNKNOWN_BROADCAST",
    "ROUNDING",
    "Assumptions",
    "ErrorSum",
    "QParams",
    "Tolerance",
    "integer_range",
    "sqnr",
    "steps",
    "within",
]
