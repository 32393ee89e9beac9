"""Operators that only move elements, or that depend only on shapes.

Where each element goes is found by having ONNX Runtime move the elements' positions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphq.ir import Array
from graphq.runtime import CannotRun, open_session
from graphq.testing.proving.semantics.table import Call, NotCovered, defines
from graphq.testing.proving.terms import as_terms, constant, constants

_MOVED_OPERANDS = {"Pad": (0, 2), "ScatterElements": (0, 2), "ScatterND": (0, 2)}


@defines("Identity", bit_exact=True, any_type=True)
def identity(call: Call, x: Array) -> Array:
    return x


@defines("Dropout", bit_exact=True, any_type=True)
def dropout(call: Call, x: Array, ratio: Array | None = None, training: Array | None = None) -> Array:
    call.ignore("ratio", "seed")
    call.require(call.opset >= 7 and (training is None or not np.any(call.known(2))))
    return x


@defines(
    "Concat",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Pad",
    "Reshape",
    "Resize",
    "ScatterElements",
    "ScatterND",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Trilu",
    "Unsqueeze",
    bit_exact=True,
    any_type=True,
)
def move(call: Call, *operands: Array | None) -> list[Array]:
    if call.name == "Resize":
        call.require(call.attribute("mode") == "nearest" and not call.attribute("antialias"))
        call.require(call.attribute("coordinate_transformation_mode") != "tf_crop_and_resize")
    call.require(call.attribute("reduction", "none") == "none")
    moved = range(len(operands)) if call.name == "Concat" else _MOVED_OPERANDS.get(call.name, (0,))
    # Position 0 is what the operator fills in. Before opset 11, Pad has that as an attribute.
    sources = [constant(call.attribute("value", 0), call.dtype())]
    changed = {"value": 0.0} if "value" in call.node.attrs else {}
    given: list[Array | None] = []
    for index, operand in enumerate(operands):
        if operand is None or index not in moved:
            given.append(call.known(index))
        else:
            given.append((np.arange(operand.size) + len(sources)).astype(np.float32).reshape(operand.shape))
            sources += operand.flat
    return [as_terms(as_terms(sources)[x.astype(int)]) for x in _run(call, given, **changed)]


@defines("Shape", "Size", bit_exact=True, any_type=True)
def measure(call: Call, x: Array) -> Array:
    sizes = x.shape[call.attribute("start") : call.attribute("end")] if call.name == "Shape" else x.size
    return constants(np.array(sizes, np.int64))


@defines("ConstantOfShape", "Range", bit_exact=True)
def computed(call: Call, *operands: Array | None) -> list[Array]:
    return list(map(constants, _run(call, [call.known(index) for index in range(len(operands))])))


def _run(call: Call, operands: Sequence[Array | None], **changed: Any) -> list[Array]:
    call.ignore(*call.node.attrs)
    try:
        results = open_session(call.alone(operands, **changed), optimize=False, threads=1).run({})
    except CannotRun:
        raise NotCovered from None
    return [np.asarray(result) for result in results.values()]
