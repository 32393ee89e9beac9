"""Quantization parameters: x = (q - zero_point) * scale, with ONNX's rounding."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphq.ir import Array

_MIN_SCALE = 2.0**-60
"""Runtimes multiply two scales, and the product must still be a normal float32."""


@cache
def integer_range(dtype: DTypeLike) -> tuple[int, int]:
    """The least and greatest value of an integer type, sub-byte types included."""
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


@cache
def _float_limits(dtype: np.dtype[Any]) -> tuple[float, float, float]:
    limits = ml_dtypes.finfo(dtype)
    return float(limits.eps), float(limits.tiny), float(limits.max)


@dataclass(frozen=True, eq=False)
class QParams:
    """A scale and a zero point for a whole tensor, for each index along `axis`, or for each block along it.

    The scale has the type of the dequantized values, and the zero point that of the quantized ones.
    """

    scale: Array
    zero_point: Array
    axis: int | None = None
    block_size: int = 0

    @classmethod
    def from_range(
        cls,
        low: ArrayLike,
        high: ArrayLike,
        dtype: DTypeLike = np.uint8,
        *,
        symmetric: bool = False,
        limit: int | None = None,
        axis: int | None = None,
        block_size: int = 0,
    ) -> QParams:
        """The qparams that cover [low, high] and represent zero exactly.

        Symmetric qparams reach `limit` steps to either side of the type's middle; by default as
        far as the type allows.
        """
        least, greatest = integer_range(np.dtype(dtype))
        low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
        if symmetric:
            middle = (least + greatest + 1) // 2
            scale = _usable(np.maximum(-low, high) / (limit or greatest - middle))
            zero_point = np.full(scale.shape, middle)
        else:
            scale = _usable((high - low) / (greatest - least))
            zero_point = np.clip(np.rint(least - low / scale), least, greatest)
        return cls(scale, np.asarray(zero_point).astype(dtype), axis, block_size)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the quantized values."""
        return self.zero_point.dtype

    @property
    def per_tensor(self) -> bool:
        return self.axis is None

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The least and greatest representable value."""
        least, greatest = integer_range(self.dtype)
        scale, zero_point = self.scale.astype(np.float64), self.zero_point.astype(np.float64)
        return (least - zero_point) * scale, (greatest - zero_point) * scale

    @property
    def round_trips(self) -> bool:
        """Whether every integer survives being dequantized to the scale's float type and quantized again."""
        least, greatest = integer_range(self.dtype)
        eps, tiny, largest = _float_limits(self.scale.dtype)
        pairs = zip(self.scale.ravel().tolist(), self.zero_point.ravel().tolist(), strict=True)
        # Two roundings, each of relative size eps/2, must move the furthest value by under half a step.
        return (greatest - least) * eps < 0.5 and all(
            tiny <= scale and max(zero - least, greatest - zero) * scale <= largest for scale, zero in pairs
        )

    def round(self, x: Array) -> Array:
        """Quantize `x` but keep a float type: round half to even, then saturate."""
        scale, zero_point = self._for_arithmetic(x.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            quantized = np.asarray(x / scale, zero_point.dtype)
        np.rint(quantized, out=quantized)
        quantized += zero_point
        least, greatest = integer_range(self.dtype)
        np.maximum(quantized, least, out=quantized)
        np.minimum(quantized, greatest, out=quantized)
        return quantized

    def quantize(self, x: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return self.round(x).astype(self.dtype)

    def dequantize(self, quantized: Array) -> Array:
        scale, zero_point = self._for_arithmetic(quantized.shape)
        values = np.array(quantized, np.float32)
        values -= zero_point
        values *= scale
        return values.astype(scale.dtype, copy=False)

    def snap(self, x: Array) -> Array:
        """The nearest representable values: `x` quantized, then dequantized."""
        return self.dequantize(self.round(x))

    def broadcast(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to combine with a tensor of this shape."""
        if self.axis is None:
            return self.scale.reshape(()), self.zero_point.reshape(())
        if self.block_size:
            blocks = np.arange(shape[self.axis]) // self.block_size
            return self.scale.take(blocks, self.axis), self.zero_point.take(blocks, self.axis)
        along_axis = [1] * len(shape)
        along_axis[self.axis] = -1
        return self.scale.reshape(along_axis), self.zero_point.reshape(along_axis)

    def _for_arithmetic(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """As `broadcast`, with the zero point in a float type that holds every quantized value."""
        scale, zero_point = self.broadcast(shape)
        return scale, zero_point.astype(np.float32 if self.dtype.itemsize < 4 else np.float64)

    def _identity(self) -> tuple[object, ...]:
        arrays = ((array.dtype, array.shape, array.tobytes()) for array in (self.scale, self.zero_point))
        return (*arrays, self.axis, self.block_size)

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, QParams) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return hash(self._identity())

    def __str__(self) -> str:
        if self.per_tensor:
            return f"{self.dtype.name}(scale {float(self.scale):.6g}, zero point {int(self.zero_point)})"
        blocks = f" in blocks of {self.block_size}" if self.block_size else ""
        return f"{self.dtype.name}({self.scale.size} scales along axis {self.axis}{blocks})"


def _usable(scale: Array) -> Array:
    """The scale, with 1 for a range that is only zero.

    Any scale would do, and 1 keeps products of scales harmless.
    """
    return np.where(scale > 0, np.maximum(scale, _MIN_SCALE), 1).astype(np.float32)
