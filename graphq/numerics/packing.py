"""The arithmetic of TensorFlow.js weight files: x = q * scale + min, or a cast to float16.

`QParams` cannot express it: the format works in float64, and a range that excludes zero has no zero point.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphq.errors import InputError
from graphq.ir import Array
from graphq.numerics.qparams import integer_range

PACKED_TYPES = ("uint8", "uint16", "float16")


def packed_type(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    if name not in PACKED_TYPES:
        raise InputError(f"weights are packed as uint8, uint16 or float16, not {name}")
    return np.dtype(name)


def quantize_weights(data: ArrayLike, quantization_dtype: DTypeLike) -> tuple[Array, dict[str, float]]:
    """The quantized values, and what decodes them: `min` and `scale`, or nothing for float16."""
    dtype, values = packed_type(quantization_dtype), np.asarray(data)
    if values.dtype.kind not in "biuf":
        raise InputError(f"only real numbers can be quantized, not {values.dtype.name}")
    if not np.isfinite(values).all():
        raise InputError(f"{'NaN' if np.isnan(values).any() else 'infinity'} cannot be quantized")
    if dtype == np.float16:
        if values.dtype.name != "float32":
            raise InputError(f"only float32 can be quantized to float16, not {values.dtype.name}")
        return narrow(values, dtype), {}
    if not values.size:
        raise InputError(f"an empty array has no range to quantize to {dtype.name}")
    low, high = float(values.min()), float(values.max())
    if low == high:
        return np.zeros(values.shape, dtype), {"min": low, "scale": 1.0}
    _, steps = integer_range(dtype)
    scale = (high - low) / steps
    if not 0 < scale < math.inf:
        raise InputError(f"the range {low:g} to {high:g} cannot be divided into steps")
    if low <= 0 <= high:  # shift the range so that zero is representable
        low = -round(-low / scale) * scale
        high = low + steps * scale
        if values.dtype.name == "float32":  # an end may have moved out of the type that it decodes to
            narrow(np.array([low, high]), np.float32)
    quantized = values.astype(np.float64)
    np.clip(quantized, low, high, out=quantized)
    quantized -= low
    quantized /= scale
    return np.rint(quantized, out=quantized).astype(dtype), {"min": low, "scale": scale}


def dequantize_weights(
    data: ArrayLike, metadata: Mapping[str, Any], original_dtype: DTypeLike = np.float32
) -> Array:
    """Dequantize. The results are rounded only if `original_dtype` is an integer type."""
    quantized, original = np.asarray(data), np.dtype(original_dtype)
    if packed_type(quantized.dtype) == np.float16:
        if original != np.float32:
            raise InputError(f"float16 decodes only to float32, not {original.name}")
        return quantized.astype(original)
    for key in ("min", "scale"):
        number = (metadata or {}).get(key)
        if not isinstance(number, int | float | np.number) or not math.isfinite(number):
            raise InputError(f"{quantized.dtype.name} values need a finite {key!r} in their metadata")
    values = quantized.astype(np.float64)
    values *= metadata["scale"]
    values += metadata["min"]
    if original.kind in "iu":
        ends = np.iinfo(original.name)
        np.clip(np.rint(values), ends.min, ends.max, out=values)
    return values.astype(original)


def narrow(values: Array, dtype: DTypeLike) -> Array:
    """A cast that refuses to wrap an integer around, or to turn a finite number into infinity."""
    with np.errstate(over="ignore"):
        cast = values.astype(dtype, copy=False)
    if not np.can_cast(values.dtype, cast.dtype):
        lost = cast != values if cast.dtype.kind in "iu" else np.isinf(cast) & np.isfinite(values)
        if lost.any():
            raise InputError(f"{values[lost][0]:g} overflows {cast.dtype.name}")
    return cast
