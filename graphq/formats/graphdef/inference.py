"""The types of a TensorFlow node's results: dtypes from its signature, and shapes where they are plain."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from graphq.dialects import Trait, attribute, has_trait
from graphq.dialects.declared import declaration_of
from graphq.dialects.tf_signatures import FIXED_TYPES, SIGNATURES
from graphq.formats.onnx.inference.custom import declared_types
from graphq.ir import Dim, Node, Shape, Type


def infer_types(node: Node) -> Sequence[Type]:
    if declaration := declaration_of(node):
        return (declared_types(declaration, node) + [Type()] * len(node.outputs))[: len(node.outputs)]
    signature = SIGNATURES.get(node.op.name)
    kinds = signature.result_kinds(node.attrs) if signature else []
    known = {**operand_dtypes(node), **FIXED_TYPES}
    dtypes = [known[kind] if kind in known else _stated_dtype(node, kind) for kind in kinds]
    try:
        shapes = _shapes(node)
    except (TypeError, LookupError, ValueError, ZeroDivisionError):  # a shape or an attribute is missing
        shapes = []
    found = [Type(*pair) for pair in zip_longest(dtypes, shapes)]
    return (found + [Type()] * len(node.outputs))[: len(node.outputs)]


def _stated_dtype(node: Node, name: str) -> np.dtype[Any] | None:
    stated = attribute(node, name)
    return np.dtype(stated) if isinstance(stated, np.dtype | type) else None


def operand_dtypes(node: Node) -> dict[str, Any]:
    """The type attributes that follow from the operands. An unfamiliar operator is taken to have `T`."""
    signature = SIGNATURES.get(node.op.name)
    kinds = signature.operand_kinds(len(node.inputs)) if signature else ["T"]
    return {
        kind: value.dtype
        for index, (kind, value) in enumerate(zip(kinds, node.inputs, strict=False))
        if kind not in FIXED_TYPES and index not in node.back_edges and value and value.dtype is not None
    }


def _shapes(node: Node) -> list[Any]:
    name = node.op.name
    shapes: list[Any] = [value.shape for value in node.dependencies]
    if name == "RequantizationRange":
        return [(), ()]
    ranges = [(), ()] if name.startswith(("Quantize", "Requantize")) else []
    name = name.removeprefix("Quantized")
    if has_trait(node.op, Trait.ELEMENTWISE):
        return [_broadcast(shapes)]
    if name.startswith(_SHAPED_AS_FIRST_OPERAND):
        return [shapes[0], *ranges]
    return [_FORMULAS[name](node, shapes), *ranges] if name in _FORMULAS else []


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    dims: list[Dim] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        others = [size for size in sizes if size != 1] or [1]
        dims.append(next((size for size in others if size is not None), None))
    return tuple(reversed(dims))


def _product(node: Node, shapes: list[Any]) -> Shape:
    a, b = (shape or (None, None) for shape in shapes[:2])
    return a[attribute(node, "transpose_a")], b[not attribute(node, "transpose_b")]


def _windows(node: Node, shapes: list[Any]) -> Shape:
    if attribute(node, "data_format") not in (None, "NHWC") or node.attrs["padding"] == "EXPLICIT":
        return (None,) * 4
    batch, *sizes, channels = shapes[0] or (None,) * 4
    if "ksize" in node.attrs:
        window = node.attrs["ksize"][1:3]
    else:
        *window, inputs, outputs = shapes[1]
        channels = inputs * outputs if node.op.name.startswith("Depthwise") else outputs
    dilations = attribute(node, "dilations") or (1, 1, 1, 1)
    for axis, size in enumerate(sizes):
        reach = (window[axis] - 1) * dilations[axis + 1] if node.attrs["padding"] == "VALID" else 0
        sizes[axis] = size and math.ceil((size - reach) / node.attrs["strides"][axis + 1])
    return batch, *sizes, channels


def _reshaped(node: Node, shapes: list[Any]) -> Shape | None:
    if node.input(1).const is None:
        return None
    wanted = node.input(1).numpy().ravel().tolist()
    known = -1 in wanted and shapes[0] is not None and None not in shapes[0]
    rest = math.prod(shapes[0]) // -math.prod(wanted) if known else None
    return tuple(rest if size < 0 else size for size in wanted)


def _integers(node: Node, index: int) -> Any:
    return node.input(index).numpy().ravel().tolist() if node.input(index).const is not None else None


def _joined(parts: list[Any], axis: int) -> Shape:
    dims = list(parts[0])
    sizes = [part[axis] for part in parts]
    dims[axis] = None if None in sizes else sum(sizes)
    return tuple(dims)


def _reduced(node: Node, shapes: list[Any]) -> Shape:
    axes = {axis % len(shapes[0]) for axis in _integers(node, 1)}
    kept = attribute(node, "keep_dims")
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(shapes[0]) if kept or axis not in axes
    )


def _squeezed(node: Node, shapes: list[Any]) -> Shape | None:
    axes = {axis % len(shapes[0]) for axis in attribute(node, "squeeze_dims")}
    if not axes and None in shapes[0]:
        return None
    return tuple(size for axis, size in enumerate(shapes[0]) if (axis not in axes if axes else size != 1))


_SHAPED_AS_FIRST_OPERAND = (
    *("Assign", "BatchNorm", "BiasAdd", "Dequantize", "FakeQuant", "FusedBatchNorm", "LogSoftmax"),
    *("QuantizeV2", "Relu", "Requantize", "Softmax", "Switch"),
)

_FORMULAS: dict[str, Callable[[Node, list[Any]], Shape | None]] = {
    "MatMul": _product,
    **dict.fromkeys(("AvgPool", "Conv2D", "DepthwiseConv2dNative", "MaxPool"), _windows),
    **dict.fromkeys(("Max", "Mean", "Min", "Prod", "Sum"), _reduced),
    "Reshape": _reshaped,
    "Squeeze": _squeezed,
    "Transpose": lambda node, shapes: tuple(shapes[0][axis] for axis in _integers(node, 1)),
    "Concat": lambda node, shapes: _joined([x for x in shapes[1:] if x != ()], _integers(node, 0)[0]),
    "ConcatV2": lambda node, shapes: _joined(shapes[:-1], _integers(node, len(shapes) - 1)[0]),
    "Const": lambda node, shapes: node.attrs["value"].shape,
    "Shape": lambda node, shapes: (len(shapes[0]),),
    **dict.fromkeys(("Variable", "VariableV2"), lambda node, shapes: tuple(node.attrs["shape"])),
    "ReadVariableOp": lambda node, shapes: tuple(getattr(node.input(0).producer, "attrs", {})["shape"]),
}
