"""The error of one array against another."""

import math
from dataclasses import dataclass

import numpy as np

from graphq.ir import Array

MASK_MAGNITUDE = 1e9
"""Nothing but a mask reaches this. If quantized, or counted as signal, it drowns everything else."""


@dataclass
class ErrorSum:
    """Accumulates error over samples in constant memory."""

    signal: float = 0.0
    noise: float = 0.0
    largest: float = 0.0
    count: int = 0

    def add(self, expected: Array, actual: Array) -> None:
        """An infinity or NaN that both arrays hold is no error; one that only `actual` holds is infinite."""
        expected, actual = (
            np.asarray(x, np.result_type(x.dtype, np.float32)).ravel() for x in (expected, actual)
        )
        self.count += expected.size
        if not (finite := np.isfinite(expected)).all():
            expected, actual = expected[finite], actual[finite]
        with np.errstate(over="ignore"):
            error = np.abs(actual - expected)
        largest = float(error.max(initial=0))
        self.signal += _energy(np.abs(expected))
        self.noise += _energy(error) if math.isfinite(largest) else math.inf
        self.largest = max(self.largest, largest if math.isfinite(largest) else math.inf)

    @property
    def sqnr(self) -> float:
        """Signal to quantization noise in dB: infinite if there is no error."""
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


def sqnr(expected: Array, actual: Array) -> float:
    error = ErrorSum()
    error.add(expected, actual)
    return error.sqnr


def _energy(x: Array) -> float:
    return float(np.einsum("i,i->", x, x, dtype=np.float64))
