"""TensorFlow's FakeQuant operators: a range, nudged so that zero is exactly representable."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphq.ir import Array

BIT_WIDTHS = range(2, 17)


class NudgedRange(NamedTuple):
    """A range for the integers `least` to `greatest`. The arrays are float32: scalars, or by channel."""

    scale: Array
    zero_point: Array
    least: int
    greatest: int

    @property
    def low(self) -> Array:
        return np.asarray((self.least - self.zero_point) * self.scale)

    @property
    def high(self) -> Array:
        return np.asarray((self.greatest - self.zero_point) * self.scale)


def nudge(low: ArrayLike, high: ArrayLike, bits: int = 8, narrow: bool = False) -> NudgedRange:
    """Shift the range, without stretching it, until zero is representable. `narrow` leaves out level 0."""
    least, greatest = int(narrow), 2**bits - 1
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    scale = np.asarray((high - low) / np.float32(greatest - least))
    exact = np.clip(least - _in_steps(low, scale), least, greatest)
    # Half away from zero. In float32, adding the half could itself round up.
    return NudgedRange(
        scale, np.asarray(np.floor(exact.astype(np.float64) + 0.5), np.float32), least, greatest
    )


def fake_quant(x: Array, low: ArrayLike, high: ArrayLike, bits: int = 8, narrow: bool = False) -> Array:
    """Round to the levels of the nudged range, with ties going up. Vectors of ranges follow the last axis."""
    nudged = nudge(low, high, bits, narrow)
    levels = np.floor(
        _in_steps(np.clip(x, nudged.low, nudged.high) - nudged.low, nudged.scale) + np.float32(0.5)
    )
    return np.asarray(levels * nudged.scale + nudged.low, np.float32)


def symmetric_ratio(bits: int, narrow: bool) -> float:
    """high / low for a range whose zero point is the middle level."""
    return -1.0 if narrow else -(2**bits - 2) / 2**bits


def covering_range(
    least: float, greatest: float, bits: int, *, narrow: bool, symmetric: bool
) -> tuple[float, float]:
    """The range that training gives to a tensor with these extremes."""
    if not symmetric:
        return min(least, 0), max(greatest, 0)
    ratio = symmetric_ratio(bits, narrow)
    return min(least, greatest / ratio), max(greatest, least * ratio)


def _in_steps(x: Array, scale: Array) -> Array:
    """An empty range has the one value zero, whatever it is divided by."""
    return np.asarray(x / np.where(scale == 0, np.float32(1), scale))
