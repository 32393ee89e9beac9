"""Inputs for a model that comes without samples, as large as its first weights suggest."""

import numpy as np

from graphq.dialects import attribute
from graphq.ir import Array, Model, Node, Value
from graphq.ir.types import is_float
from graphq.runtime import Feed
from graphq.runtime.inputs import generate_inputs

_INVERSES = {"Add": np.subtract, "Div": np.multiply, "Mul": np.divide, "Sub": np.add}


def likely_inputs(model: Model, count: int) -> list[Feed]:
    """A trained weight suits the size of its feature, so a small weight means a large feature."""
    inputs = {value.name: value for value in model.graph.inputs}
    return [
        {name: _resized(x, inputs[name]) if is_float(x.dtype) else x for name, x in feed.items()}
        for feed in generate_inputs(model, count)
    ]


def _resized(unit: Array, value: Value) -> Array:
    """Sizes the values for the first layer, and undoes any normalization on the way to it."""
    steps: list[Node] = []
    while (
        (node := value.sole_user) is not None and node.is_op(*_INVERSES) and node.input(1).const is not None
    ):
        steps.append(node)
        value = node.output
    sizes = next((x for node in value.users if (x := _feature_sizes(node, value)) is not None), None)
    if sizes is None and not steps:
        return unit
    with np.errstate(all="ignore"):
        resized = unit if sizes is None else unit * sizes
        for step in reversed(steps):
            resized = _INVERSES[step.op.name](resized, step.input(1).numpy())
        resized = np.asarray(resized, unit.dtype)
    return resized if resized.shape == unit.shape and np.isfinite(resized).all() else unit


def _feature_sizes(node: Node, value: Value) -> Array | None:
    """The sizes at which every feature adds equally to the layer's result, whose power is then 1."""
    if not node.is_op("Conv", "Gemm", "MatMul") or node.input(0) is not value or node.input(1).const is None:
        return None
    weight = node.input(1).numpy().astype(np.float64)
    if node.is_op("Conv"):
        rows, trailing = np.moveaxis(weight, 1, 0), (1,) * (weight.ndim - 2)
        if attribute(node, "group") != 1:
            return None
    elif weight.ndim == 2 and not node.attrs.get("transA"):
        rows, trailing = weight.T if node.attrs.get("transB") else weight, ()
    else:
        return None
    gains = np.sqrt(np.square(rows).reshape(len(rows), -1).sum(1) / rows.shape[1] * len(rows))
    sizes: Array = 1 / np.where(gains > 0, gains, 1)
    return sizes.reshape(-1, *trailing)
