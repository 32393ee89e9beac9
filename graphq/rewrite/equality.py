"""When a constant or an attribute is the one that a pattern asks for."""

from typing import Any

import numpy as np

from graphq.ir import Array, Tensor, Value
from graphq.rewrite.patterns import Approximate


def equals_literal(value: Value | None, literal: Array | None) -> bool:
    if value is None or literal is None:
        return value is None and literal is None
    if value.const is None or value.const.shape != literal.shape:
        return False
    contents = value.numpy()
    if not contents.dtype.name.startswith(("float", "bfloat")):
        return np.array_equal(contents, literal)
    with np.errstate(over="ignore"):
        nearest = literal.astype(contents.dtype)
    # 0.1 means the nearest float of the constant's type, but 1e9 is not infinity, nor 1e-9 zero.
    in_range = (np.isinf(nearest) == np.isinf(literal)) & ((nearest == 0) == (literal == 0))
    return bool(in_range.all()) and np.array_equal(contents, nearest)


def is_close(value: Value | None, pattern: Approximate) -> bool:
    if value is None or value.const is None or value.const.shape != pattern.value.shape:
        return False
    if not np.can_cast(value.const.dtype, np.float64):
        return False
    with np.errstate(invalid="ignore"):
        return bool(
            np.isclose(value.numpy().astype(np.float64), pattern.value, pattern.rtol, pattern.atol).all()
        )


def same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, float) and isinstance(b, float):
        return bool(np.float32(a) == np.float32(b))  # files hold attributes as float32
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.dtype == b.dtype and np.array_equal(a.numpy(), b.numpy())
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b.numpy() if isinstance(b, Tensor) else b)
    return bool(a == b)
