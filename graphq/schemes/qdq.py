"""Putting a group's layers between quantizers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from graphq.algorithms.smoothquant import InputTransform
from graphq.ir import Array, Value
from graphq.layers import Layer, Lookup
from graphq.layers.editing import add_to_bias
from graphq.numerics import QParams
from graphq.rewrite import Builder
from graphq.rewrite.editing import set_operand
from graphq.schemes.base import Group
from graphq.schemes.ranges import own_qparams
from graphq.schemes.rounding import QuantizedWeight
from graphq.schemes.stored import StoredWeight
from graphq.schemes.transforms import scale_tokens, smooth_input
from graphq.targets import Target


@dataclass(frozen=True)
class FittedLayer:
    transform: InputTransform
    input: QParams | None
    """None if the input's range is found as the model runs."""
    weight: QuantizedWeight
    bias_correction: Array | None = None


def emit_between_quantizers(
    group: Group, fitted: Mapping[str, FittedLayer], target: Target, made_by: str
) -> None:
    first_readers = {fitted[layer.name].weight: layer for layer in reversed(group.layers)}
    stored = {
        weight: StoredWeight(x.weight.stored, weight, target, made_by) for weight, x in first_readers.items()
    }
    for layers in group.by_input:
        transform = fitted[layers[0].name].transform
        if transform.smooths:
            smooth_input(layers, transform, made_by)
        if transform.tokens:
            scale_tokens(layers, transform.tokens, made_by)
        quantized: dict[QParams | None, tuple[Value, ...]] = {}
        for layer in layers:
            own = fitted[layer.name]
            if own.bias_correction is not None and (layer.bias or layer.node.is_op("Conv", "Gemm")):
                add_to_bias(layer, own.bias_correction, made_by)
            b = Builder(layer.node, made_by)
            if own.input not in quantized:
                quantized[own.input] = _quantized_input(b, layer.input, own.input)
            if own.input is None:
                b.replace(
                    [layer.node.output], [_dynamic_product(b, layer, quantized[None], stored[own.weight])]
                )
            else:
                set_operand(b, layer.node, layer.input_index, quantized[own.input][0])
                _quantize_constants(b, layer, own.input, stored[own.weight], target)
    for layer in (x for x in group.layers if isinstance(x, Lookup)):
        stored[fitted[layer.name].weight].replace_lookup(layer.node)
    for weight in stored.values():
        weight.sweep()


def _quantized_input(b: Builder, value: Value, qparams: QParams | None) -> tuple[Value, ...]:
    if qparams is None:
        return b.node("DynamicQuantizeLinear", value, outputs=3).outputs
    if value.producer is None or own_qparams(value) != qparams:
        return (b.DQ(b.Q(value, qparams), qparams),)
    return (value if value.graph is b.graph else b.DQ(value.producer.input(0), qparams),)


def _quantize_constants(
    b: Builder, layer: Layer, reading: QParams, stored: StoredWeight, target: Target
) -> None:
    view, weight = layer.weight, stored.weight
    if view.perm is not None and target.keeps_qdq:
        operand = b.Transpose(b.DQ(stored.values, weight.qparams(weight.channel_axis)), perm=list(view.perm))
    else:
        values = stored.values if view.perm is None else b.Transpose(stored.values, perm=list(view.perm))
        operand = b.DQ(values, weight.qparams(view.channel_axis))
    if view.stored.graph is not b.graph and reading.dtype.itemsize > 1 and not target.keeps_qdq:
        # ONNX Runtime would repack the weight for a weight-only kernel, and fail to find it from here.
        operand = b.Sum(operand)
    set_operand(b, layer.node, view.index, operand)
    if (bias := layer.node.optional_input(2)) is not None and not target.spec.float_bias:
        scale = reading.scale * weight.scale.numpy()
        qparams = QParams(scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None)
        values = b.constant(qparams.quantize(bias.numpy()), hint=f"{bias.name}/quantized")
        set_operand(b, layer.node, 2, b.DequantizeLinear(values, scale, axis=qparams.axis))


def _dynamic_product(b: Builder, layer: Layer, quantized: tuple[Value, ...], stored: StoredWeight) -> Value:
    x, scale, zero_point = quantized
    weight = stored.weight.qparams(1)
    values = stored.values if stored.weight.channel_axis else b.Transpose(stored.values, perm=[1, 0])
    sums = b.Cast(b.MatMulInteger(x, values, zero_point, weight.zero_point), to=onnx.TensorProto.FLOAT)
    product, bias = b.Mul(sums, b.Mul(scale, weight.scale)), layer.node.optional_input(2)
    return product if bias is None else b.Add(product, bias)
