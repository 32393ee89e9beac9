"""Types from a plain function of `Type`s, as a declared operator has, and ONNX Runtime's own."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from graphq.formats.onnx.inference.symbols import (
    broadcast_shapes,
    elements_of,
    product,
    quotient,
    shape_of,
    total,
)
from graphq.ir import Dim, Node, Type

TypeFunction = Callable[..., Any]

REFUSALS = (ValueError, LookupError, ArithmeticError, AssertionError)
"""What a function may raise of operands that do not suit it. Anything else is a fault of its own."""

_TRIAL_RANKS = (2, 3, 4, 1)
_TRIAL_SIZE = 48


class Size:
    """A size that varies. It adds, multiplies and divides like a number, but cannot be compared."""

    def __init__(self, dim: Dim) -> None:
        self.dim = dim

    def __add__(self, other: Any) -> Any:
        return _sized(total([self.dim, _plain(other)]))

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int) else Size(None)

    def __rsub__(self, other: Any) -> Any:
        return Size(None)

    def __mul__(self, other: Any) -> Any:
        return _sized(product([self.dim, _plain(other)]))

    def __floordiv__(self, other: Any) -> Any:
        return _sized(quotient(self.dim, _plain(other)))

    def __eq__(self, other: object) -> bool:
        if other is None or (isinstance(other, Size) and self.dim is not None and self.dim == other.dim):
            return other is not None
        return bool(self)

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self.dim} is known only at run time")

    __radd__, __rmul__ = __add__, __mul__


def elementwise(*operands: Type | None) -> Type:
    """The first operand's element type, and the shape to which all broadcast."""
    given = [plain_type(x) for x in operands if x is not None]
    return _with_sizes(Type(given[0].dtype, broadcast_shapes([x.shape for x in given])))


def operand_types(node: Node) -> list[Type | None]:
    return [Type(x.dtype, shape_of(x), elements_of(x)) if x else None for x in node.inputs]


def function_types(function: TypeFunction, node: Node, attrs: Mapping[str, Any]) -> list[Type]:
    """What the function says of the node: only the element types, if it needs sizes that are unknown."""
    operands = operand_types(node)
    if any(x and x.dtype is None for x in operands):
        return []
    with suppress(Exception):
        return apply_types(function, operands, attrs)
    has_ranks = all(x is None or x.shape is not None for x in operands)
    for rank in _TRIAL_RANKS:
        with suppress(*REFUSALS) if has_ranks else suppress(Exception):
            return [
                Type(x.dtype) for x in apply_types(function, [x and _fixed(x, rank) for x in operands], attrs)
            ]
    return []


def apply_types(
    function: TypeFunction, operands: Sequence[Type | None], attrs: Mapping[str, Any]
) -> list[Type]:
    """The function gets as many operands as it takes, and the attributes that it names."""
    pending = [x and _with_sizes(x) for x in operands]
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for name, parameter in _parameters(function).items():
        if parameter.kind == parameter.VAR_POSITIONAL:
            positional += pending
        elif parameter.kind == parameter.VAR_KEYWORD:
            named = {**attrs}
        elif name in attrs:
            named[name] = attrs[name]
        elif parameter.kind != parameter.KEYWORD_ONLY and (pending or parameter.default is parameter.empty):
            positional.append(pending.pop(0) if pending else None)
    found = function(*positional, **named)
    results = [found] if isinstance(found, Type) or not isinstance(found, Sequence) else found
    if not all(isinstance(x, Type) for x in results):
        raise TypeError(f"types must give a Type(dtype, shape) or a list of them, not {found!r}")
    return [plain_type(x) for x in results]


def plain_type(given: Type) -> Type:
    """The type as the IR holds it. A result has other elements than the operand whose type it takes."""
    shape = None if given.shape is None else tuple(map(_plain, given.shape))
    if any(isinstance(dim, int) and dim < 0 for dim in shape or ()):
        raise ValueError(f"the shape {shape} has a negative size; an unknown one is None")
    return Type(None if given.dtype is None else np.dtype(given.dtype), shape)


@lru_cache(maxsize=256)
def _parameters(function: TypeFunction) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _with_sizes(given: Type) -> Type:
    dtype, shape, elements = given
    return Type(dtype, shape and tuple(map(_sized, shape)), elements and tuple(map(_sized, elements)))


def _fixed(given: Type, rank: int) -> Type:
    shape = (None,) * rank if given.shape is None else given.shape
    shape, elements = (
        tuple(n if isinstance(n, int) else _TRIAL_SIZE for n in x) for x in (shape, given.elements or ())
    )
    return Type(given.dtype, shape, elements or None)


def _sized(dim: Dim) -> Any:
    return dim if isinstance(dim, int) else Size(dim)


def _plain(size: Any) -> Dim:
    if isinstance(size, Size):
        return size.dim
    return size if size is None or isinstance(size, str) else operator.index(size)
