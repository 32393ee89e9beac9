"""A bias inside the integer kernel of a matrix product."""

import numpy as np
import onnx

from graphq.ir import Graph, Model, Value
from graphq.numerics import QParams
from graphq.passes.qdq.operands import Operand
from graphq.pipeline import register
from graphq.rewrite import DQ, NO_OVERFLOW, ROUNDING, Builder, Rewrite, Skip, op, rule, v

_PRODUCT = op.MatMul(DQ(v.x.dtype(np.uint8), v.x_qparams), DQ(v.w.constant().rank(2), v.w_qparams))


@rule(
    op.Add(_PRODUCT.single_use(), v.bias.constant().dtype(np.float32).rank(1)),
    keeps=ROUNDING,
    assumes=NO_OVERFLOW,
)
def add_bias_in_kernel(
    b: Builder, x: Value, x_qparams: QParams, w: Value, w_qparams: QParams, bias: Value
) -> Value | Skip:
    """DQ(x) @ DQ(w) + bias = MatMulInteger(x, w) * (both scales) + bias."""
    left, right = Operand(x, x_qparams), Operand(w, w_qparams)
    if not (left.varies_only_along(None) and right.varies_only_along(-1)):
        return Skip("a scale varies along the axis that the product sums over")
    if (x.rank or 0) < 3 or not w.shape or bias.shape != w.shape[1:] or bias.shape == (1,):
        return Skip("the runtime makes a Gemm of it, or takes no such bias")
    sums = b.Cast(b.MatMulInteger(x, w, left.zero_point, right.zero_point), to=onnx.TensorProto.FLOAT)
    # The runtime looks for a product of two scales, so one of them must be a 1 that it does not fold.
    one = b.Mul(b.DequantizeLinear(np.uint8(1), np.float32(2)), np.float32(0.5))
    return b.Add(b.Mul(sums, b.Mul(one, left.scale * right.scale)), bias)


@register
class FuseBiases(Rewrite):
    """Write a quantized MatMul and its bias in the form that ONNX Runtime runs as one kernel."""

    def __init__(self) -> None:
        super().__init__(add_bias_in_kernel, name="fuse-biases")

    def apply(self, model: Model) -> bool:
        earlier = set(model.graph.all_nodes())
        if not super().apply(model):
            return False
        # The layers share their 1, which on short inputs would otherwise cost what the fusion saves.
        ones: dict[Graph, Value] = {}
        for node in model.graph.all_nodes():
            if node not in earlier and node.is_op("Mul") and node.input(0).made_by("DequantizeLinear"):
                Builder(node, self.name).replace(node.outputs, [ones.setdefault(node.graph, node.output)])
        return True
