"""The gain and bias of a normalization, into which a layer's channel scales and shifts fold for free."""

from collections.abc import Sequence

import numpy as np

from graphq.ir import Array, Node, Value
from graphq.rewrite import Builder
from graphq.rewrite.editing import set_operand

GAINS = {"RMSNormalization": 1, "SimplifiedLayerNormalization": 1, "SkipSimplifiedLayerNormalization": 2}
"""The normalizations that have no bias, each with the position of its gain."""


def foldable_gain(value: Value, readers: list[Node]) -> tuple[tuple[Node, int], ...]:
    """The operands that hold the gain and any bias with which `value` ends, if only `readers` see it."""
    while _only_read_by(value, readers) and (node := value.producer) is not None:
        if (node.is_op("LayerNormalization") or node.op.name in GAINS) and node.output is value:
            has_bias = node.is_op("LayerNormalization") and node.optional_input(2) is not None
            places = (1, 2) if has_bias else (GAINS.get(node.op.name, 1),)
            return tuple((node, i) for i in places if all(_is_vector(node.input(x), value) for x in places))
        if node.is_op("Add") and (bias := _vector_operand(node)) is not None:
            scaled = node.input(1 - bias)
            product = scaled.made_by("Mul") if scaled.sole_user is node else None
            gain = _vector_operand(product) if product else None
            return () if product is None or gain is None else ((product, gain), (node, bias))
        if not (node.is_op("Reshape", "Flatten") and _width(node.input(0)) == _width(value) is not None):
            break
        value, readers = node.input(0), [node]
    return ()


def fold_into(places: Sequence[tuple[Node, int]], factor: Array, offset: Array | None, made_by: str) -> None:
    """Scale the gain and the bias, and add the offset to the bias if there is one."""
    for (node, index), addend in zip(places, (None, offset), strict=False):
        old, b = node.input(index), Builder(node, made_by)
        contents = old.numpy() * factor + (0 if addend is None else addend)
        set_operand(b, node, index, b.constant(contents.astype(np.float32), hint=f"{old.name}/smoothed"))


def _only_read_by(value: Value, readers: list[Node]) -> bool:
    return not value.is_output and all(user in readers or user.is_op("Shape") for user in value.users)


def _vector_operand(node: Node) -> int | None:
    return next((index for index in (0, 1) if _is_vector(node.input(index), node.output)), None)


def _is_vector(operand: Value | None, result: Value) -> bool:
    is_stored = operand is not None and operand.const is not None and operand.dtype == np.float32
    return is_stored and operand is not None and operand.shape == (_width(result),)


def _width(value: Value) -> int | None:
    return value.shape[-1] if value.shape and isinstance(value.shape[-1], int) else None
