"""What each operation of a term computes, in NumPy: IEEE 754 floats, and integers that wrap around."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from graphq.ir import Array
from graphq.numerics import integer_range
from graphq.testing.proving.terms import NEAREST_LIMIT, Term, fold


def _divide(a: Array, b: Array) -> Any:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _maximum(a: Array, b: Array) -> Array:
    """NaN if either is, and 0 rather than -0."""
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


def _minimum(a: Array, b: Array) -> Any:
    return -_maximum(-a, -b) if a.dtype.kind == "f" else np.minimum(a, b)


def _nearest(x: Array) -> Any:
    return np.clip(np.nan_to_num(np.rint(x).astype(float)), -NEAREST_LIMIT, NEAREST_LIMIT)


SMOOTH: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "erf": np.vectorize(math.erf, [float]),
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "pow": np.float_power,  # np.power takes a root for 0.5, and so gives NaN for -inf
}
"""Functions that each runtime approximates in its own way."""

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **SMOOTH,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "sum": lambda *addends: reduce(np.add, addends),
    "neg": np.negative,
    "abs": np.abs,
    "max": _maximum,
    "min": _minimum,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "nearest": _nearest,
    "cast": lambda x: x,
    "lt": np.less,
    "eq": np.equal,
    "isnan": np.isnan,
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "where": np.where,
    "given": lambda _, value: value,
}


def evaluate(term: Term, values: Mapping[Term, Array] | None = None) -> Array:
    """`values` has an array for each variable, so that many cases are evaluated at once."""
    with np.errstate(all="ignore"):
        return fold(term, _step, dict(values or {}))


def _step(term: Term, args: list[Array]) -> Array:
    if term.op == "constant":
        return np.array(term.payload, term.dtype)
    if term.op == "saturate":
        return np.asarray(np.clip(args[0], *integer_range(term.dtype))).astype(term.dtype)
    return np.asarray(_OPERATIONS[term.op](*args)).astype(term.dtype, copy=False)
