"""The numbers at which arithmetic stops behaving like that of the reals."""

import math
from enum import Enum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from graphq.ir import Array
from graphq.numerics.qparams import integer_range


class Edge(Enum):
    EXPONENT = "exp overflows or underflows; an integer leaves 8 or 16 bits"
    SQUARE = "a product of two overflows"
    LIMIT = "a sum of two overflows, as with a mask"
    WIDE = "a narrower type, or a float, cannot hold it"
    TINY = "a product of two underflows"
    SUBNORMAL = "its reciprocal overflows"
    INFINITE = "an infinity"
    NAN = "not a number"

    @property
    def is_finite(self) -> bool:
        return self not in (Edge.INFINITE, Edge.NAN)


_WIDE_INTEGERS = (2**24 + 1, 2**24 + 3, 2**31 + 5, 2**32 + 1, 2**53 + 1, 2049)
_BEYOND_SMALL_INTEGERS = (128, 129, 200, 256, 300, 2049, 32768, 70_001)


@cache
def edge_values(edge: Edge, dtype: np.dtype[Any]) -> Array:
    """Numbers of this type at that edge, of both signs. Integers have their limits in place of infinity."""
    if dtype.kind in "iu":
        least, greatest = integer_range(dtype)
        numbers = [x for n in _integers(edge, least, greatest) for x in (n, -n) if least <= x <= greatest]
        return np.array(numbers, dtype) if numbers else edge_values(Edge.LIMIT, dtype)
    magnitudes = _floats(edge, ml_dtypes.finfo(dtype))
    if dtype == np.float64:  # it may pass through float32
        magnitudes += _floats(edge, ml_dtypes.finfo(np.float32))
    return np.array([x for magnitude in magnitudes for x in (magnitude, -magnitude)]).astype(dtype)


def _integers(edge: Edge, least: int, greatest: int) -> tuple[int, ...]:
    match edge:
        case Edge.EXPONENT:
            return _BEYOND_SMALL_INTEGERS
        case Edge.SQUARE:
            return math.isqrt(greatest) + 1, 3 * math.isqrt(greatest) // 2
        case Edge.WIDE:
            return _WIDE_INTEGERS
        case Edge.TINY | Edge.SUBNORMAL:
            return 0, 1, 2, greatest, least
    return greatest, least, greatest - 1, greatest // 2 + 1, greatest // 4 * 3


def _floats(edge: Edge, info: Any) -> list[float]:
    largest, tiny, eps = float(info.max), float(info.tiny), float(info.eps)
    match edge:
        case Edge.EXPONENT:
            return [math.log(largest) * factor for factor in (0.2, 0.55, 1.03, 1.2, 1.7)]
        case Edge.SQUARE:
            return [largest**0.4, 1.2 * largest**0.5, 4 * largest**0.5, largest**0.75]
        case Edge.LIMIT:
            return [0.6 * largest, 0.9 * largest, largest / 20, largest]
        case Edge.WIDE:  # x + 0.5 rounds at the first two
            beyond = (2049, 65_536, 1e5, 1.5 * 2**31, 1.5 * 2**63, 1e4)
            return [1 / eps + 1, 0.5 - eps / 4, *(x for x in beyond if x < largest)]
        case Edge.TINY:
            return [tiny**0.5 / 4, tiny**0.5 * eps**0.5 / 2, 2 * tiny, max(1e-8, 20 * tiny)]
        case Edge.SUBNORMAL:
            return [tiny / 6, tiny / 50]
    return [math.inf if edge is Edge.INFINITE else math.nan]
