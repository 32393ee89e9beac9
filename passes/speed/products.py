"""One wide matrix product in place of several that read the same input."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphq.dialects.qdq import qparams_of
from graphq.ir import Model, Node, Tensor, Value
from graphq.numerics import ROUNDING, QParams
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder
from graphq.rewrite.editing import stage
from graphq.rewrite.guards import only_reader
from graphq.runtime.folding import derive

_FIRST_SPLIT_WITH_NEGATIVE_AXIS = 11


class _Product(NamedTuple):
    node: Node
    weight: Tensor
    qparams: QParams | None
    """If the weight is quantized."""
    bias: Tensor | None
    biased: Value | None


@register
@dataclass
class MergeProducts(Pass):
    """Turn MatMuls that share an input, such as query, key and value, into one MatMul and a Split.

    Each needs a constant matrix that nothing else reads, in float or with a scale for each column. The
    biases are merged too if each has one. The new MatMul is named after all of them, joined by +.
    """

    keeps = ROUNDING

    def apply(self, model: Model) -> bool:
        if model.opsets.get("", 0) < _FIRST_SPLIT_WITH_NEGATIVE_AXIS:
            return False
        groups: dict[object, list[_Product]] = {}
        for node in model.graph.all_nodes():
            if (product := _product(node)) is not None and self.takes(node):
                groups.setdefault((node.graph, node.input(0), product.weight.dtype), []).append(product)
        merged = [group for group in groups.values() if len(group) > 1]
        for group in merged:
            self._merge(group)
        return bool(merged)

    def takes(self, node: Node) -> bool:
        return True

    def _merge(self, group: list[_Product]) -> None:
        first = group[0].node
        b = Builder(first, self.name, [product.node for product in group])
        weight = b.constant(_side_by_side([product.weight for product in group]), hint=_stored(first).name)
        if parts := [(x.qparams.scale, x.qparams.zero_point) for x in group if x.qparams]:
            scales, zero_points = zip(*parts, strict=True)
            weight = b.DQ(weight, QParams(np.concatenate(scales), np.concatenate(zero_points), axis=1))
        node = b.node("MatMul", first.input(0), weight)
        wide, name = node.output, "+".join(product.node.label for product in group)
        old = [product.biased for product in group if product.biased]
        if len(old) == len(group):
            wide = b.Add(wide, _side_by_side([product.bias for product in group if product.bias]))
        else:
            old = [product.node.output for product in group]
        widths = [product.weight.shape[1] for product in group]
        b.replace(old, stage(b, "Split", wide, outputs=len(group), axis=-1, split=widths).outputs)
        node.name = name


def _stored(product: Node) -> Value:
    dequantizer = product.input(1).made_by("DequantizeLinear")
    return dequantizer.input(0) if dequantizer else product.input(1)


def _product(node: Node) -> _Product | None:
    if not node.is_op("MatMul") or (weight := _stored(node).const) is None or len(weight.shape) != 2:
        return None
    qparams = None
    if dequantizer := node.input(1).made_by("DequantizeLinear"):
        qparams, is_private = qparams_of(dequantizer), only_reader(_stored(node)) is dequantizer
        if not is_private or qparams is None or qparams.axis not in (1, -1) or qparams.block_size:
            return None
    if not weight.size or not node.graph.is_used(node) or only_reader(node.input(1)) is not node:
        return None
    user = node.output.sole_user
    if user is not None and user.is_op("Add"):
        bias = user.input(user.inputs[0] is node.output).const
        if bias is not None and bias.shape == weight.shape[1:]:
            return _Product(node, weight, qparams, bias, user.output)
    return _Product(node, weight, qparams, None, None)


def _side_by_side(tensors: list[Tensor]) -> Tensor:
    shape = (*tensors[0].shape[:-1], sum(tensor.shape[-1] for tensor in tensors))
    return derive(tensors[0].dtype, shape, lambda *arrays: np.concatenate(arrays, axis=-1), *tensors)
