"""The values that hold an attention mask, even if no sample is padded."""

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.masks import MIN_PENALTY
from graphq.ir import Array, Model, Value
from graphq.numerics.metrics import MASK_MAGNITUDE

_PASS_MASKS_ON = ("Add", "Cast", "Concat", "Min", "Mul", "Sub", "Trilu", "Where")


def masked_values(model: Model) -> set[str]:
    """The names of those between a huge negative constant and a Softmax."""
    nodes, masked = model.graph.all_nodes(), set[Value]()
    for node in nodes:
        carries = node.is_op(*_PASS_MASKS_ON) or has_trait(node.op, Trait.MOVES_DATA)
        if carries and any(
            x in masked or (node.is_op("Add", "Mul", "Where") and _is_mask(x)) for x in node.dependencies
        ):
            masked.update(node.outputs)
    reaching: set[Value] = set()
    for node in reversed(nodes):
        if node.is_op("Softmax", "LogSoftmax") or not reaching.isdisjoint(node.outputs):
            reaching.update(masked.intersection(node.dependencies))
    return {value.name for value in reaching}


def _is_mask(value: Value) -> bool:
    return (
        value.const is not None
        and value.const.dtype.kind == "f"
        and value.numpy().min(initial=0) <= -MIN_PENALTY
    )


def without_masks(first: Array, *others: Array) -> tuple[Array, ...]:
    """The arrays without the places at which the first holds a mask, an infinity or NaN."""
    if first.size == 0 or -MASK_MAGNITUDE < float(first.min()) <= float(first.max()) < MASK_MAGNITUDE:
        return first, *others
    kept = np.abs(first.astype(np.float32)) < MASK_MAGNITUDE
    return tuple(array[kept] for array in (first, *others))
