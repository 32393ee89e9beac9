"""Making a model's random operators draw the same numbers on every run, and in every variant of the model."""

from typing import Any

import numpy as np
import onnx

from graphq.dialects import attribute, is_pure
from graphq.evaluate.tracing import moving_values
from graphq.ir import Model, Node, Op, Value

_POOL_SIZE = 65521
"""A prime, so that the draws do not repeat along an axis."""

_DRAWING_OPS = ("Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_MIN_OPSET_WITH_RANGE = 11


def pin_draws(model: Model) -> Model:
    """A copy whose random operators read stored numbers, or the model itself if it has none.

    Where rounding may change the size of a draw, no two draws would line up, so it gives its mean.
    Multinomial and Dropout only get a seed: they repeat from one session to the next, not within one.
    """
    if model.format != "onnx" or not any(map(_is_random, model.graph.all_nodes())):
        return model
    pinned = model.copy()
    moving = moving_values(pinned)
    nodes = sorted(filter(_is_random, pinned.graph.all_nodes()), key=lambda node: node.outputs[0].name)
    for seed, node in enumerate(nodes, 1):
        if node.is_op(*_DRAWING_OPS) and node.output.dtype and pinned.opsets[""] >= _MIN_OPSET_WITH_RANGE:
            _replace(node, None if node.output in moving else np.random.default_rng(seed))
        else:
            _reseed(node, seed)
    return pinned


def _is_random(node: Node) -> bool:
    is_random = node.is_op(*_DRAWING_OPS, "Multinomial") or (node.is_op("Dropout") and not is_pure(node))
    return is_random and node.graph.is_used(node)


def _reseed(node: Node, seed: int) -> None:
    attrs = {**node.attrs, "seed": seed if node.is_op("Dropout") else float(seed)}
    seeded = node.graph.add(node.op, node.inputs, attrs, outputs=len(node.outputs))
    for old, new in zip(node.outputs, seeded.outputs, strict=True):
        node.graph.replace(old, new)
    node.graph.remove(node)


def _replace(node: Node, random: np.random.Generator | None) -> None:
    graph = node.graph

    def add(name: str, *operands: Any, **attrs: Any) -> Value:
        values = [x if isinstance(x, Value) else graph.constant(x) for x in operands]
        return graph.add(Op("", name), values, attrs).output

    shape = add("Shape", node.input(0)) if node.inputs else np.array(node.attrs["shape"], np.int64)
    places = add("Range", np.int64(0), add("ReduceProd", shape, keepdims=0), np.int64(1))
    draws = add(
        "Reshape", add("Gather", _pool(node, random), add("Mod", places, np.int64(_POOL_SIZE))), shape
    )
    if node.is_op("Bernoulli"):
        draws = add("Less", draws, add("Cast", node.input(0), to=onnx.TensorProto.FLOAT))
    assert node.output.dtype is not None
    graph.replace(node.output, add("Cast", draws, to=onnx.helper.np_dtype_to_tensor_dtype(node.output.dtype)))
    graph.remove(node)


def _pool(node: Node, random: np.random.Generator | None) -> Any:
    if node.op.name.startswith("RandomNormal"):
        unit = random.standard_normal(_POOL_SIZE) if random else np.zeros(_POOL_SIZE)
        return (attribute(node, "mean") + attribute(node, "scale") * unit).astype(np.float32)
    low, high = (0, 1) if node.is_op("Bernoulli") else (attribute(node, "low"), attribute(node, "high"))
    unit = random.random(_POOL_SIZE) if random else np.full(_POOL_SIZE, 0.5)
    return (low + (high - low) * unit).astype(np.float32)
