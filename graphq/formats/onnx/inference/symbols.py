"""Arithmetic on sizes that may be symbols. A symbol is never negative, and None is unknown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphq.ir import Dim, Shape, Value

MAX_SHAPE_LENGTH = 64
"""A longer vector of integers is data."""

TO_THE_END = 2**31 - 1
"""Exporters end an open slice with this or anything larger."""

_MAX_EXPRESSION_LENGTH = 200


class Expression(str):
    """A symbol that remembers how it was computed. Its text is canonical, so equal texts are equal sizes."""

    operator: str
    operands: tuple[int | str, ...]


def shape_of(value: Value) -> Shape | None:
    """The value's shape, in which even an input's unnamed sizes are symbols."""
    shape = value.shape
    if shape is None or None not in shape or value.producer is not None:
        return shape
    return tuple(f"{value.name}[{axis}]" if dim is None else dim for axis, dim in enumerate(shape))


def elements_of(value: Value) -> Shape | None:
    """What is known of each element of a short vector or a scalar of integers."""
    dtype, shape, elements = value.type
    if elements is not None or not could_hold_sizes(dtype, shape):
        return elements
    if value.const is not None:
        return tuple(map(int, value.numpy().ravel().tolist()))
    return (None,) * (int(shape[0] or 0) if shape else 1)


def could_hold_sizes(dtype: np.dtype[Any] | None, shape: Shape | None) -> bool:
    """Booleans count, as 0 and 1: exporters choose between sizes with Equal and Where."""
    if dtype is None or shape is None or dtype not in (np.int64, np.int32, np.bool_):
        return False
    return not shape or (len(shape) == 1 and isinstance(shape[0], int) and shape[0] <= MAX_SHAPE_LENGTH)


def is_size(dim: Dim) -> bool:
    """Whether it is known, and known not to be negative."""
    return isinstance(dim, str) or (dim is not None and dim >= 0)


def symbols_in(dims: Iterable[Dim]) -> set[str]:
    """The plain symbols that these sizes are, or are computed from."""
    found: set[str] = set()
    for dim in dims:
        if isinstance(dim, str):
            found |= symbols_in(dim.operands) if isinstance(dim, Expression) else {dim}
    return found


def product(dims: Iterable[Dim]) -> Dim:
    factors = _flattened("*", dims)
    if factors is None:
        return None
    coefficient, symbols = _split(factors)
    if not symbols or coefficient == 0:
        return coefficient
    if coefficient < 0:
        return None
    return _expression("*", [*([coefficient] if coefficient != 1 else []), *sorted(symbols.elements())])


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    """Rounded down, for a divisor that is not zero."""
    if dividend is None or divisor is None or not is_size(dividend) or not is_size(divisor) or divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    above, symbols = _split(_flattened("*", [dividend]) or [])
    below, cancelled = _split(_flattened("*", [divisor]) or [])
    if above % below == 0 and cancelled <= symbols:
        return product([above // below, *(symbols - cancelled).elements()])
    return _expression("//", [dividend, divisor])


def total(dims: Iterable[Dim]) -> Dim:
    terms = _flattened("+", dims)
    if terms is None:
        return None
    constant = sum(term for term in terms if isinstance(term, int))
    symbols = sorted(term for term in terms if isinstance(term, str))
    if not symbols:
        return constant
    return None if constant < 0 else _expression("+", [*symbols, *([constant] if constant else [])])


def minimum(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return _expression("min", sorted({a, b}, key=str))


def sliced(size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    """How many of `size` elements a Slice keeps."""
    if size is None or start is None or end is None:
        return None
    if start == 0 and step == 1 and is_size(end):
        return size if isinstance(end, int) and end >= TO_THE_END else minimum(size, end)
    return _expression("slice", [size, start, end, step])


def broadcast(dims: Iterable[Dim]) -> Dim:
    """The size that results from broadcasting these, given that it succeeds."""
    dims = [dim for dim in dims if dim != 1]
    if fixed := [dim for dim in dims if isinstance(dim, int)]:
        return fixed[0]
    symbols = _flattened("broadcast", dims)
    if symbols is None:
        return None
    # A table of positions cut to the sequence's length is 1 long only if the sequence is.
    kept = {symbol for symbol in symbols if not any(_is_capped(symbol, other) for other in symbols)}
    return _expression("broadcast", sorted(kept, key=str)) if kept else 1


def broadcast_shapes(shapes: Sequence[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if not known or len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    return tuple(map(broadcast, zip(*((1,) * (rank - len(shape)) + shape for shape in known), strict=True)))


def _is_capped(symbol: int | str, size: int | str) -> bool:
    """Whether the symbol is min(size, n) for some n above 1."""
    if not isinstance(symbol, Expression) or symbol.operator != "min" or size not in symbol.operands:
        return False
    return any(isinstance(limit, int) and limit > 1 for limit in symbol.operands)


def _flattened(operator: str, dims: Iterable[Dim]) -> list[int | str] | None:
    operands: list[int | str] = []
    for dim in dims:
        if dim is None:
            return None
        operands += dim.operands if isinstance(dim, Expression) and dim.operator == operator else [dim]
    return operands


def _split(factors: Iterable[int | str]) -> tuple[int, Counter[str]]:
    coefficient, symbols = 1, Counter[str]()
    for factor in factors:
        if isinstance(factor, int):
            coefficient *= factor
        else:
            symbols[factor] += 1
    return coefficient, symbols


def _expression(operator: str, operands: Sequence[int | str]) -> Dim:
    if len(operands) == 1:
        return operands[0]
    parts = list(map(str, operands))
    text = f"{operator}({','.join(parts)})" if operator.isalpha() else f"({operator.join(parts)})"
    if len(text) > _MAX_EXPRESSION_LENGTH:
        return None
    expression = Expression(text)
    expression.operator, expression.operands = operator, tuple(operands)
    return expression
