"""The int8 operands that saturate the uint8 x int8 kernels of x86 processors without VNNI."""

from dataclasses import replace

import numpy as np
import onnx

from graphq.dialects.qdq import qparams_of
from graphq.ir import Array, Model, Node, Value
from graphq.numerics import QParams
from graphq.numerics.saturation import can_saturate
from graphq.passes.qdq.carriers import (
    carried_from,
    carried_integers,
    carries,
    constant_sources,
    dequantizer_behind,
    readers,
)
from graphq.passes.qdq.operands import Operand
from graphq.pipeline import register
from graphq.rewrite import DQ, EXACT, Builder, Rewrite, Skip, op, rule, v
from graphq.rewrite.builder import Input

_LAYERS = ("Conv", "Gemm", "MatMul")
_SHIFT = 128

_INTEGER_LAYERS = {
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, 3)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (3, 5)),
}
"""With the positions of the weight and of its zero point."""


def saturating_layers(model: Model) -> list[Node]:
    """The Conv, Gemm and MatMul nodes between quantizers whose int8 weights can saturate."""
    return [node for node in model.graph.all_nodes() if _can_saturate(node)]


def saturating_readers(weight: Value) -> list[Node]:
    """The layers at risk that read this result of a DequantizeLinear, perhaps rearranged."""
    layers = (node for x in carried_from(weight) for node in readers(x) if node.optional_input(1) is x)
    return [node for node in layers if _can_saturate(node)]


def _can_saturate(node: Node) -> bool:
    if not node.is_op(*_LAYERS) or not _is_8_bit(dequantizer_behind(node.input(0))):
        return False
    dequantize = dequantizer_behind(node.input(1))
    if dequantize is None or (qparams := qparams_of(dequantize)) is None or qparams.dtype != np.int8:
        return False
    if (quantized := carried_integers(node.input(1), dequantize)) is None:
        return True
    return _pairs_saturate(node, quantized)


def _pairs_saturate(node: Node, weight: Array) -> bool:
    if "Conv" not in node.op.name:
        pair_axis: int | None = 1 if node.attrs.get("transB") else max(weight.ndim - 2, 0)
    elif weight.shape[:2] == (node.attrs.get("group", 1), 1):
        return False  # the depthwise kernels widen each product at once
    else:
        pair_axis = None if weight.shape[1] % 2 else 1
    return can_saturate(weight, pair_axis)


def _is_8_bit(dequantize: Node | None) -> bool:
    return dequantize is not None and ((dtype := dequantize.input(0).dtype) is None or dtype.itemsize == 1)


@rule(DQ(v.quantized.dtype(np.int8), v.qparams), keeps=EXACT)
def store_weight_unsigned(b: Builder, quantized: Value, qparams: QParams) -> Value | Skip:
    """DQ(q, zero point) = DQ(q + 128, zero point + 128), in uint8."""
    if not saturating_readers(b.root.output):
        return Skip("no layer that reads the weight can saturate")
    if quantized.const is not None:
        return b.DQ(*Operand(quantized, qparams).stored_as(b, np.dtype(np.uint8)))
    if (quantize := quantized.made_by("QuantizeLinear")) and (own := qparams_of(quantize)):
        return b.DQ(b.Q(quantize.input(0), _unsigned(own)), _unsigned(qparams))
    # A shared weight stays stored once, and the runtime folds the shift as it loads the model.
    shifted = b.Add(b.Cast(quantized, to=onnx.TensorProto.INT32), np.int32(_SHIFT))
    return b.DQ(b.Cast(shifted, to=onnx.TensorProto.UINT8), _unsigned(qparams))


@rule(op.any_of(*_INTEGER_LAYERS)(v.x.dtype(np.uint8), *v._, **v._), keeps=EXACT)
def give_kernel_unsigned_weight(b: Builder, x: Value) -> Value | Skip:
    """layer(x, weight, zero point) = layer(x, weight + 128, zero point + 128), in uint8."""
    node, (weight_at, zero_at) = b.root, _INTEGER_LAYERS[b.root.op.name]
    weight, zero_point = node.input(weight_at), node.optional_input(zero_at)
    if weight.const is None or (zero_point is not None and zero_point.const is None):
        return Skip("the weight or its zero point is computed")
    if not _pairs_saturate(node, weight.numpy()):
        return Skip("the weight cannot saturate")
    operands: list[Input] = [node.optional_input(i) for i in range(max(len(node.inputs), zero_at + 1))]
    operands[weight_at] = _shifted(weight.numpy())
    operands[zero_at] = _shifted(np.zeros((), np.int8) if zero_point is None else zero_point.numpy())
    return b.like(node, *operands).output


def _shifted(signed: Array) -> Array:
    return np.asarray(signed.astype(np.int16) + _SHIFT, np.uint8)


def _unsigned(qparams: QParams) -> QParams:
    return replace(qparams, zero_point=_shifted(qparams.zero_point))


@rule(op.any_of("Conv", "Gemm")(v.x, v.weight, *v._, **v._) | op.MatMul(v.x, v.weight), keeps=EXACT)
def keep_weight_float(b: Builder, x: Value, weight: Value) -> Value | Skip:
    """layer(x) = layer(Sum(x)), or the runtime would quantize a float weight between quantizers itself."""
    if not _is_8_bit(dequantizer_behind(x)) or not _reaches_quantizer(b.root):
        return Skip("the layer is not between quantizers")
    if dequantizer_behind(weight) is not None or constant_sources(weight) is None:
        return Skip("the weight is no float constant")
    return b.like(b.root, b.Sum(x), *b.root.inputs[1:]).output


def _reaches_quantizer(layer: Node) -> bool:
    """Whether the result is quantized, perhaps after nodes that the runtime merges into the layer."""
    values = [layer.output]
    for value in values:
        for user in value.users:
            if user.is_op("QuantizeLinear"):
                return True
            if carries(user) or _is_affine(user):
                values += user.outputs
    return False


def _is_affine(node: Node) -> bool:
    variables = (x for x in node.inputs if x is not None and constant_sources(x) is None)
    return node.is_op("Add", "BatchNormalization", "Mul") and len([*variables]) == 1


@register
def avoid_saturation() -> Rewrite:
    """Store int8 weights as uint8 where they could saturate on an x86 processor without VNNI.

    No value changes, so learned ranges are kept. The uint8 kernels are slower. A layer with a float
    weight between quantizers gets a copy of its input, or ONNX Runtime would give it such a weight.
    """
    return Rewrite(
        store_weight_unsigned, give_kernel_unsigned_weight, keep_weight_float, name="avoid-saturation"
    )
