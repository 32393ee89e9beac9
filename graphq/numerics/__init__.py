"""Quantization arithmetic, tolerances and error measures."""

from graphq.numerics.metrics import ErrorSum, sqnr
from graphq.numerics.qparams import QParams, code_range
from graphq.numerics.tolerance import EXACT, LOSSY, ROUNDING, Tolerance, steps

__all__ = ["EXACT", "LOSSY", "ROUNDING", "ErrorSum", "QParams", "Tolerance", "code_range", "sqnr", "steps"]
