"""The weights that uint8 x int8 kernels can multiply without saturating.

x86 CPUs without VNNI add the products of rows 2i and 2i+1 of a weight matrix in 16 bits. An
activation reaches 255, so the two weights of one sign may sum to 128: 255 * 128 < 2**15.
"""

import numpy as np

from graphq.ir import Array

_PAIR_LIMIT = 128


def safe_magnitudes(weight: Array, axis: int | None) -> Array:
    """How much of the range -127..127 each weight needs, counting its neighbour along `axis`.

    With no axis, any two weights may meet in a pair. The result is as long as there are pairs.
    """
    if axis is None:
        doubled: Array = 2 * np.abs(weight)
        return doubled
    first, second = _pairs(weight, axis)
    magnitudes: Array = np.maximum(np.abs(first + second), np.maximum(np.abs(first), np.abs(second)))
    return np.moveaxis(magnitudes, 0, axis)


def can_saturate(quantized: Array, axis: int | None) -> bool:
    return quantized.dtype == np.int8 and bool(
        safe_magnitudes(quantized.astype(np.int16), axis).max(initial=0) > _PAIR_LIMIT
    )


def without_saturation(quantized: Array, axis: int | None) -> Array:
    """Take back the step or two by which rounding has pushed a pair over the limit."""
    if axis is None:
        return np.clip(quantized, -_PAIR_LIMIT // 2, _PAIR_LIMIT // 2)
    quantized = quantized.copy()
    rows = np.moveaxis(quantized, axis, 0)
    first, second = rows[0 : len(rows) - 1 : 2], rows[1::2]
    total = first.astype(np.int16) + second
    excess = (total - np.clip(total, -_PAIR_LIMIT, _PAIR_LIMIT)).astype(quantized.dtype)
    first -= excess // 2
    second -= excess - excess // 2
    return quantized


def _pairs(weight: Array, axis: int) -> tuple[Array, Array]:
    rows = np.moveaxis(weight, axis, 0)
    if len(rows) % 2:
        rows = np.concatenate([rows, np.zeros_like(rows[:1])])
    return rows[0::2], rows[1::2]
