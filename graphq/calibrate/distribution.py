"""What one tensor has held, in a form that has bounded size and merges exactly."""

from __future__ import annotations

import math

import numpy as np

from graphq.ir import Array

BIN_SHIFT = 16
"""A float32's bin is its top 16 bits: the sign, the exponent, and 128 steps within each octave."""

SIGN = 0x8000
INFINITY = 0x7F80

_STRIDES = (61, 59, 31, 29, 17, 13, 7, 5, 3)
"""Primes: one that does not divide a row's size visits every channel equally often."""

_MIN_COUNTED_IN_A_ROW = 4096
_MAX_PENDING = 1 << 16


class Distribution:
    """The exact extremes of a tensor's finite values, and their counts in fixed logarithmic bins.

    A long row (an index along the first axis) is counted at a stride, each value standing for those
    skipped. What is counted depends on that row alone, so no order or batching changes the result.
    """

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        self.has_nan = self.has_infinity = False
        self._bins: Array = np.empty(0, np.uint16)
        self._counts: Array = np.empty(0, np.int64)
        self._pending: list[tuple[Array, Array | int]] = []
        self._pending_size = 0

    @property
    def empty(self) -> bool:
        """Whether no finite value has been seen."""
        return self.low > self.high

    @property
    def histogram(self) -> tuple[Array, Array]:
        """The occupied bins in increasing order of their bits, and their counts."""
        self._settle()
        return self._bins, self._counts

    def add(self, array: Array) -> None:
        if not array.size:
            return
        with np.errstate(over="ignore"):
            rows = np.asarray(array, np.float32).reshape(len(array) if array.ndim else 1, -1)
        stride = _stride(rows.shape[1])
        if stride == 1:
            self._widen(rows)
            self.count(_bins_of(rows.ravel()), 1)
            return
        for row in rows:
            # The stride would miss rare outliers, and a fixed start would miss the same places every time.
            extremes = self._widen(row)
            start = int(extremes.view(np.uint32).sum()) % stride
            self.count(_bins_of(extremes), 1)
            self.count(_bins_of(row[start::stride]), stride)

    def count(self, bins: Array, counts: Array | int) -> None:
        """Add to the bins alone. They are summed in batches, since each sum visits all 65,536."""
        self._pending.append((bins, counts))
        self._pending_size += max(len(bins), 256)
        if self._pending_size > _MAX_PENDING:
            self._settle()

    def update(self, other: Distribution) -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.has_nan |= other.has_nan
        self.has_infinity |= other.has_infinity
        self.count(*other.histogram)

    def _widen(self, values: Array) -> Array:
        """Take in the finite extremes of `values`, and give them."""
        low, high = values.min(), values.max()
        if not (math.isfinite(low) and math.isfinite(high)):
            self.has_nan |= math.isnan(low)
            self.has_infinity |= bool(np.isinf(values).any())
            finite = values[np.isfinite(values)]
            low, high = finite.min(initial=np.inf), finite.max(initial=-np.inf)
        low, high = float(low) + 0.0, float(high) + 0.0  # -0 and 0 tie, and either might have won
        self.low, self.high = min(self.low, low), max(self.high, high)
        return np.array([low, high], np.float32)

    def _settle(self) -> None:
        if not self._pending:
            return
        totals = np.zeros(2 * SIGN, np.int64)
        totals[self._bins] = self._counts
        for bins, counts in self._pending:
            np.add.at(totals, bins, counts)
        totals[INFINITY:SIGN] = totals[SIGN + INFINITY :] = 0
        occupied = np.flatnonzero(totals != 0)
        self._bins, self._counts = occupied.astype(np.uint16), totals[occupied]
        self._pending, self._pending_size = [], 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Distribution) and self._identity() == other._identity()

    def _identity(self) -> tuple[object, ...]:
        return self.low, self.high, self.has_nan, self.has_infinity, *(x.tobytes() for x in self.histogram)

    def __repr__(self) -> str:
        return "<Distribution: empty>" if self.empty else f"<Distribution: {self.low:g} to {self.high:g}>"


def _stride(size: int) -> int:
    return next((x for x in _STRIDES if size >= x * _MIN_COUNTED_IN_A_ROW and size % x), 1)


def _bins_of(values: Array) -> Array:
    return (values.view(np.uint32) >> BIN_SHIFT).astype(np.uint16)
