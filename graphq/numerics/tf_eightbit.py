"""TensorFlow's eight-bit quantization, which is given by a range and not by a scale and a zero point.

With the step s = (high - low) / 255, MIN_COMBINED means x = low + q * s. MIN_FIRST shifts the range
by up to half a step so that zero is representable: x = (q - zero_point) * s.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphq.ir import Array

QMAX = 255

MIN_WIDTH = 2.0**-40
"""The narrowest range. The kernels refuse an empty one, and multiply the steps of two."""

MIN_QUANTIZER_WIDTH = 0.0101
"""QuantizeV2 widens a range under 0.01, after which zero would not be representable."""

MAX_OVERSHOOT = 64
"""TensorFlow's Requantize overflows on a value that is 128 times the width of its range away."""

BATCH_NORM_REACH = 2**20
"""To either side of zero, of the quantized batch norm's results, whatever its operands."""

_MIN_EXCESS = 0.25
"""So that no balanced weight is more than three quarters of a step off."""


class Range(NamedTuple):
    low: np.float32
    high: np.float32

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike) -> Range:
        return cls(np.float32(np.asarray(low).item()), np.float32(np.asarray(high).item()))

    @classmethod
    def covering(cls, low: float, high: float) -> Range:
        """The least range that holds these values and zero, and that every kernel takes."""
        low, high = min(low, 0), max(high, 0)
        return cls.of(_invertible(low), _invertible(high if high > low else MIN_WIDTH))

    @classmethod
    def aligned(cls, low: float, high: float) -> Range:
        """As `covering`, with zero representable. Requantize, and oneDNN's QuantizeV2, write one mode
        and their readers take the other. Only on such a range do the two agree."""
        low, high = map(float, cls.covering(low, high))
        zero = min(max(round(-low * QMAX / (high - low)), low < 0), QMAX - (high > 0))
        step = max(-low / max(zero, 1), high / max(QMAX - zero, 1))
        return cls.covering(-zero * step, (QMAX - zero) * step)

    @property
    def step(self) -> float:
        return (float(self.high) - float(self.low)) / QMAX

    @property
    def zero_point(self) -> int:
        """The quantized value of zero. It lies outside 0..255 if the range does not hold zero."""
        return -int(round_half_away(self.low * self._steps_per_unit))

    @property
    def _steps_per_unit(self) -> np.float32:
        """TensorFlow multiplies by this, in float32, which decides the ties."""
        return np.float32(QMAX / float(self.high - self.low) if self.high > self.low else 0)

    def widened(self, min_width: float = 0.01) -> Range:
        """The range that QuantizeV2 really uses."""
        low = min(self.low, np.float32(0))
        width = np.float32(min_width) * max(np.float32(1), abs(self.low), abs(self.high))
        return Range.of(low, max(np.float32(0), self.high, low + width))

    def positions(self, x: Array, mode: str = "MIN_FIRST") -> Array:
        """The quantized values, before they are rounded and clipped."""
        scaled = (x if mode == "MIN_FIRST" else x - self.low) * self._steps_per_unit
        return np.asarray(scaled + self.zero_point if mode == "MIN_FIRST" else scaled)

    def quantize(self, x: Array, mode: str = "MIN_FIRST") -> Array:
        if mode == "MIN_FIRST":
            quantized = round_half_away(x * self._steps_per_unit) + self.zero_point
        else:
            quantized = np.floor(self.positions(x, mode) + np.float32(0.5))
        return np.asarray(np.clip(quantized, 0, QMAX), np.uint8)

    def dequantize(self, quantized: Array, mode: str = "MIN_FIRST") -> Array:
        """Takes 32-bit values too, which spread over the range as 8-bit ones do."""
        if quantized.dtype == np.int32:
            middle, width = (float(self.low) + float(self.high)) / 2, float(self.high) - float(self.low)
            return np.asarray(middle + quantized * (width / 2**32), np.float32)
        first = -self.zero_point * self.step if mode == "MIN_FIRST" and self.step else float(self.low)
        return np.asarray(first + quantized * self.step, np.float32)


def round_half_away(x: ArrayLike) -> Array:
    return np.asarray(np.trunc(np.add(x, np.copysign(0.5, x), dtype=np.float64)))


def round_balanced(positions: Array, summed: tuple[int, ...]) -> Array:
    """Round to nearest, then move as few values as will make the errors cancel along `summed`.

    A layer's inputs seldom average zero (after a Relu they cannot), so most of its error is their mean
    times the sum of its weights' errors. The weights that change are those nearest to a tie.
    """
    front = tuple(range(len(summed)))
    moved = np.moveaxis(positions, summed, front)
    exact = moved.reshape(math.prod(moved.shape[: len(summed)]), -1)
    quantized = np.clip(np.floor(exact + 0.5), 0, QMAX)
    surplus = np.rint((quantized - exact).sum(0, dtype=np.float64))
    direction = np.sign(surplus).astype(quantized.dtype)
    movable = (quantized - direction >= 0) & (quantized - direction <= QMAX)
    excess = np.where(movable, (quantized - exact) * direction, 0)
    rank = np.argsort(np.argsort(-excess, 0, kind="stable"), 0)
    quantized -= direction * ((rank < np.abs(surplus)) & (excess > _MIN_EXCESS))
    return np.moveaxis(quantized.reshape(moved.shape), front, summed).astype(np.uint8)


def round_to_buckets(x: Array, count: int) -> Array:
    """Split [min, max] into equal buckets, and move each value to the centre of its own."""
    low, high = float(x.min()), float(x.max())
    if low == high:
        return x
    width = (high - low) / count
    buckets = np.minimum(np.floor((x.astype(np.float64) - low) / width), count - 1)
    return np.asarray(low + (buckets + 0.5) * width, x.dtype if x.dtype.kind == "f" else np.float64)


def _invertible(end: float) -> np.float32:
    """The nearest float32 outwards for which x * (1 / x), as TensorFlow computes it, is 1.

    If the largest bound of a QuantizedBiasAdd is not one, TensorFlow shifts every sum by a 64th of it.
    """
    x = np.float32(end)
    while abs(x) >= MIN_WIDTH and np.isfinite(x) and x * np.float32((1 - 2**-32) / float(x)) < 1:
        x = np.nextafter(x, x * np.float32(np.inf))
    return x
