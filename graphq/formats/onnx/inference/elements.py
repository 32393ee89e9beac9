"""Running shape arithmetic on symbols: what each element of a small integer result is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphq.dialects.onnx import integers
from graphq.formats.onnx.inference.symbols import (
    could_hold_sizes,
    elements_of,
    is_size,
    product,
    quotient,
    shape_of,
    total,
)
from graphq.ir import Dim, Node, Shape


def result_elements(node: Node, dtype: np.dtype[Any] | None, shape: Shape | None) -> Shape | None:
    """The elements of the first result, which has this type."""
    if dtype is None or shape is None or not could_hold_sizes(dtype, shape):
        return None
    length = int(shape[0] or 0) if shape else 1
    if node.is_op("Shape", "Size"):
        found = _measured(node)
    elif node.is_op("ConstantOfShape"):
        found = (int(node.attrs["value"].numpy().item()),) * length
    elif node.op.name in _ARITHMETIC or node.op.name in _MOVES:
        found = _computed(node, length)
    else:
        return None
    if found is None or len(found) != length or not all(_fits(element, dtype) for element in found):
        return None
    return found


def _measured(node: Node) -> Shape | None:
    shape = shape_of(node.input(0))
    if shape is None:
        return None
    return (product(shape),) if node.is_op("Size") else shape[node.attrs.get("start") : node.attrs.get("end")]


def _computed(node: Node, length: int) -> Shape | None:
    read = node.inputs if node.op.name in _ARITHMETIC or node.is_op("Concat") else node.inputs[:1]
    operands = [found for value in read if value and (found := elements_of(value)) is not None]
    if not read or len(operands) < len(read):
        return None
    if node.op.name in _MOVES:
        return _MOVES[node.op.name](node, sum(operands, ()))
    stretched = (operand * length if len(operand) == 1 else operand for operand in operands)
    return tuple(map(_ARITHMETIC[node.op.name], *stretched))


def _fits(element: Dim, dtype: np.dtype[Any]) -> bool:
    """A size fits any of the integer types; a number that would wrap around is not followed."""
    if dtype == np.bool_:
        return element in (0, 1, None)
    return not isinstance(element, int) or np.iinfo(dtype).min <= element <= np.iinfo(dtype).max


def _gather(node: Node, elements: Shape) -> Shape | None:
    indices = elements_of(node.input(1))
    if indices is None:
        return None
    valid = range(-len(elements), len(elements))
    return tuple(elements[index] if isinstance(index, int) and index in valid else None for index in indices)


def _slice(node: Node, elements: Shape) -> Shape | None:
    starts, ends, steps = integers(node, "starts"), integers(node, "ends"), integers(node, "steps", [1])
    return elements[starts[0] : ends[0] : steps[0]] if starts and ends and steps and steps[0] else None


def _reduce_prod(node: Node, elements: Shape) -> Shape | None:
    return None if node.attrs.get("noop_with_empty_axes") else (product(elements),)


def _subtract(a: Dim, b: Dim) -> Dim:
    return total([a, -b]) if isinstance(b, int) else 0 if a == b and a is not None else None


def _equal(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return None
    if a == b or (isinstance(a, int) and isinstance(b, int)) or is_size(a) != is_size(b):
        return int(a == b)
    return None


_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "Add": lambda a, b: total([a, b]),
    "Div": quotient,
    "Equal": _equal,
    "Mul": lambda a, b: product([a, b]),
    "Sub": _subtract,
    "Where": lambda condition, a, b: None if condition is None else a if condition else b,
}

_MOVES: dict[str, Callable[[Node, Shape], Shape | None]] = {
    **dict.fromkeys(
        ("Cast", "Concat", "Identity", "Reshape", "Squeeze", "Unsqueeze"), lambda _, elements: elements
    ),
    "Gather": _gather,
    "ReduceProd": _reduce_prod,
    "Slice": _slice,
}
