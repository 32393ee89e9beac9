"""Whether an array's elements can become those of an input without changing their meaning."""

import math

import numpy as np

from graphq.errors import InputError
from graphq.formats.samples.arrays import AnyArray
from graphq.formats.samples.inputs import Input
from graphq.ir import Array

_ELEMENTS_CHECKED_AT_ONCE = 1 << 18


def check_values(array: AnyArray, wanted: Input) -> None:
    """Refuse values that the input cannot take. This reads the array, a little at a time."""
    if not array.shape:
        array = array.reshape((1,))
    rows = max(1, _ELEMENTS_CHECKED_AT_ONCE // max(1, math.prod(array.shape[1:])))
    for start in range(0, array.shape[0] if all(array.shape) else 0, rows):
        if fault := _fault(np.asarray(array[start : start + rows]), wanted):
            raise InputError(f"the input {wanted.name!r} {fault}")


def _fault(array: Array, wanted: Input) -> str | None:
    dtype = wanted.dtype
    if dtype is None:
        return None
    if dtype.hasobject:
        is_text = all(isinstance(item, str | bytes) for item in array.flat)
        return None if is_text else f"holds {array.dtype} where the model takes text"
    if not np.can_cast(array.dtype, np.complex128 if dtype.kind == "c" else np.float64, "same_kind"):
        return f"holds {'text or objects' if array.dtype.kind in 'OSU' else array.dtype}, not {dtype} numbers"
    if np.isnan(array).any():
        return "holds NaN"
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtype.kind in "biu":
        changed = array[converted != array]
        return f"holds {changed[0]}, which the model's {dtype} cannot" if changed.size else None
    if array.dtype == np.uint8 and array.max() > 1:
        return f"holds uint8 pixels where the model takes {dtype}; scale and normalize them as in training"
    if np.isinf(converted).any() and not _is_mask(converted, wanted):
        return "holds infinity" if np.isinf(array).any() else f"holds a number too large for {dtype}"
    return None


def _is_mask(array: Array, wanted: Input) -> bool:
    """An additive attention mask is the one input in which minus infinity is meant."""
    return array.max() < np.inf and (wanted.is_additive_mask or not array[np.isfinite(array)].any())
