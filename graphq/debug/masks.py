"""Arrays without the places that an attention mask hides."""

import numpy as np

from graphq.ir import Array
from graphq.numerics.metrics import MASK_MAGNITUDE


def without_masks(first: Array, *others: Array) -> tuple[Array, ...]:
    """The arrays without the places at which the first holds a mask, an infinity or NaN."""
    if first.size == 0 or -MASK_MAGNITUDE < float(first.min()) <= float(first.max()) < MASK_MAGNITUDE:
        return first, *others
    kept = np.abs(first.astype(np.float32)) < MASK_MAGNITUDE
    return tuple(array[kept] for array in (first, *others))
