"""The shapes that ONNX's own inference loses as soon as a size is a symbol."""

from collections.abc import Callable

from graphq.dialects import Trait, has_trait
from graphq.dialects.onnx import integers, parameter
from graphq.formats.onnx.inference.symbols import (
    broadcast_shapes,
    elements_of,
    is_size,
    product,
    quotient,
    shape_of,
    sliced,
    total,
)
from graphq.ir import Node, Shape, Value


def result_shape(node: Node) -> Shape | None:
    """The shape of the first result, as far as the rules here know it."""
    if node.op.name in _RULES:
        return _RULES[node.op.name](node)
    if has_trait(node.op, Trait.ELEMENTWISE) and len(node.inputs) > 1 and "broadcast" not in node.attrs:
        operands = node.inputs[:1] if node.is_op("Clip", "PRelu") else node.inputs
        return broadcast_shapes([shape_of(value) for value in operands if value])
    return None


def _sizes(node: Node, name: str) -> Shape | None:
    given = parameter(node, name)
    return elements_of(given) if isinstance(given, Value) else given and tuple(given)


def _only_sizes(dims: Shape | None) -> Shape | None:
    return dims and tuple(dim if is_size(dim) else None for dim in dims)


def _reshape(node: Node) -> Shape | None:
    source, target = shape_of(node.input(0)), _sizes(node, "shape")
    if target is None:
        return None
    dims = list(target)
    for axis, dim in enumerate(target):
        if dim == 0 and not node.attrs.get("allowzero"):
            dims[axis] = source[axis] if source and axis < len(source) else None
    if -1 in dims:
        others = product(dim for dim in dims if dim != -1)
        dims[dims.index(-1)] = None if source is None else quotient(product(source), others)
    return _only_sizes(tuple(dims))


def _flatten(node: Node) -> Shape | None:
    shape, axis = shape_of(node.input(0)), node.attrs.get("axis", 1)
    return None if shape is None else (product(shape[:axis]), product(shape[axis:]))


def _expand(node: Node) -> Shape | None:
    return broadcast_shapes([shape_of(node.input(0)), _only_sizes(_sizes(node, "shape"))])


def _tile(node: Node) -> Shape | None:
    shape, repeats = shape_of(node.input(0)), _only_sizes(_sizes(node, "repeats"))
    if shape is None or repeats is None or len(shape) != len(repeats):
        return None
    return tuple(map(product, zip(shape, repeats, strict=True)))


def _range(node: Node) -> Shape | None:
    start, limit, delta = (_sizes(node, name) for name in ("start", "limit", "delta"))
    return _only_sizes(limit) if start == (0,) and delta == (1,) else None


def _concat(node: Node) -> Shape | None:
    shapes = [shape for value in node.inputs if value and (shape := shape_of(value))]
    if len(shapes) < len(node.inputs) or len(set(map(len, shapes))) != 1:
        return None
    joined = node.attrs.get("axis", 1) % len(shapes[0])
    return tuple(
        total(dims) if axis == joined else dims[0] for axis, dims in enumerate(zip(*shapes, strict=True))
    )


def _matmul(node: Node) -> Shape | None:
    left, right = shape_of(node.input(0)), shape_of(node.input(1))
    if left is None or right is None or min(len(left), len(right)) < 2:
        return None
    return (*(broadcast_shapes([left[:-2], right[:-2]]) or ()), left[-2], right[-1])


def _slice(node: Node) -> Shape | None:
    shape, starts, ends = shape_of(node.input(0)), _sizes(node, "starts"), _sizes(node, "ends")
    if not shape or starts is None or ends is None:
        return None
    axes, steps = integers(node, "axes", range(len(starts))), integers(node, "steps", [1] * len(starts))
    if axes is None or steps is None or not len(axes) == len(steps) == len(starts) == len(ends):
        return None
    dims = list(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not -len(dims) <= axis < len(dims):
            return None
        dims[axis] = sliced(dims[axis], start, end, step)
    return tuple(dims)


_RULES: dict[str, Callable[[Node], Shape | None]] = {
    "Concat": _concat,
    "ConstantOfShape": lambda node: _only_sizes(elements_of(node.input(0))),
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Tile": _tile,
}
