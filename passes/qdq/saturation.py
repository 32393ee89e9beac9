"""Stored int8 weights that saturate the uint8 x int8 kernels of x86 processors without VNNI."""

import numpy as np

from graphq.dialects.qdq import qparams_of
from graphq.ir import Model, Node, Value
from graphq.numerics import QParams
from graphq.numerics.saturation import can_saturate
from graphq.passes.qdq.operands import Operand
from graphq.pipeline import register
from graphq.rewrite import DQ, EXACT, Builder, Rewrite, Skip, rule, v


def saturating_layers(model: Model) -> list[Node]:
    """The Conv, Gemm and MatMul nodes between quantizers whose stored weights can saturate."""
    return [node for node in model.graph.all_nodes() if _can_saturate(node)]


def saturating_readers(weight: Value) -> list[Node]:
    nodes = [x for user in weight.users for x in (user, *(n for g in user.subgraphs for n in g.all_nodes()))]
    return [node for node in nodes if node.optional_input(1) is weight and _can_saturate(node)]


def _can_saturate(node: Node) -> bool:
    if not node.is_op("Conv", "Gemm", "MatMul") or not node.input(0).made_by("DequantizeLinear"):
        return False
    dequantize = node.input(1).made_by("DequantizeLinear")
    if dequantize is None or (codes := dequantize.input(0).const) is None or not qparams_of(dequantize):
        return False
    if not node.is_op("Conv"):
        pair_axis: int | None = 1 if node.attrs.get("transB") else max(len(codes.shape) - 2, 0)
    elif codes.shape[:2] == (node.attrs.get("group", 1), 1):
        return False  # the depthwise kernels widen each product at once
    else:
        pair_axis = None if codes.shape[1] % 2 else 1
    return codes.dtype == np.int8 and can_saturate(codes.numpy(), pair_axis)


@rule(DQ(v.codes.constant().dtype(np.int8), v.grid), keeps=EXACT)
def store_weight_unsigned(b: Builder, codes: Value, grid: QParams) -> Value | Skip:
    """DQ(codes, zero point) = DQ(codes + 128, zero point + 128), in uint8."""
    if not saturating_readers(b.root.output):
        return Skip("no layer that reads the weight can saturate")
    return b.DQ(*Operand(codes, grid).stored_as(b, np.dtype(np.uint8)))


@register
def avoid_saturation() -> Rewrite:
    """Store int8 weights that can saturate on x86 processors without VNNI as uint8, on the same grid.

    No value changes, so learned ranges are kept. The uint8 kernels are slower.
    """
    return Rewrite(store_weight_unsigned, name="avoid-saturation")
