"""A float operator on dequantized operands becomes its eight-bit kernel, and one Dequantize after it."""

from typing import Any

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.tf import QINT32, QUINT8
from graphq.ir import Value
from graphq.numerics import ROUNDING, steps
from graphq.numerics.tf_eightbit import BATCH_NORM_REACH
from graphq.passes.tensorflow.coverage import concat_axis, skip_reason
from graphq.passes.tensorflow.tensors import (
    QuantizedTensor,
    add,
    constant_range,
    dequantize,
    dequantized,
    lossy_rewrite,
    stem_of,
    tf,
)
from graphq.rewrite import Builder, Rewrite, Skip, rule, v
from graphq.rewrite.builder import Input

_KEPT_ATTRIBUTES = (
    *("ksize", "padding", "strides", "transpose_a", "transpose_b"),
    *("scale_after_normalization", "variance_epsilon"),
)


def _lowered(b: Builder, *operands: Input, **result_type: Any) -> Value | Skip:
    """A kernel that names its result's type gives 32 bits, which are then brought back to eight."""
    node = b.root
    if reason := skip_reason(node):
        return Skip(reason)
    name, stem = node.op.name.removesuffix("V2"), stem_of(node)
    attrs = {key: attribute(node, key) for key in _KEPT_ATTRIBUTES} | result_type
    qtensor = QuantizedTensor.made_by(
        add(b, f"{stem}_quantized_{name.lower()}", f"Quantized{name}", *operands, **attrs)
    )
    return dequantize(b, f"{stem}_dequantize", _narrowed(b, qtensor) if result_type else qtensor)


def _narrowed(b: Builder, wide: QuantizedTensor) -> QuantizedTensor:
    stem = stem_of(b.root)
    low, high = add(b, f"{stem}_requant_range", "RequantizationRange", *wide).outputs
    return QuantizedTensor.made_by(
        add(b, f"{stem}_requantize", "Requantize", *wide, low, high, out_type=QUINT8)
    )


def _pair(x: Value, y: Value) -> list[Value]:
    first, second = QuantizedTensor.behind(x), QuantizedTensor.behind(y)
    return [first.integers, second.integers, *first[1:], *second[1:]]


@rule(tf.MatMul(dequantized("x"), dequantized("w"), **v._), keeps=steps(1))
def quantize_matmul(b: Builder, x: Value, w: Value) -> Value | Skip:
    """MatMul(Dequantize(x), Dequantize(w)) = Dequantize(Requantize(QuantizedMatMul(x, w)))"""
    return _lowered(b, *_pair(x, w), Toutput=QINT32)


@rule(tf.Conv2D(dequantized("x"), dequantized("w"), **v._), keeps=steps(1))
def quantize_conv(b: Builder, x: Value, w: Value) -> Value | Skip:
    """Conv2D(Dequantize(x), Dequantize(w)) = Dequantize(Requantize(QuantizedConv2D(x, w)))"""
    return _lowered(b, *_pair(x, w), out_type=QINT32)


@rule(tf.BiasAdd(dequantized("x"), dequantized("bias"), **v._), keeps=steps(2))
def quantize_bias_add(b: Builder, x: Value, bias: Value) -> Value | Skip:
    """BiasAdd(Dequantize(x), Dequantize(bias)) = Dequantize(Requantize(QuantizedBiasAdd(x, bias)))

    Unlike a product, the sum is rounded to its 32 bits too, whose steps may be the coarser.
    """
    return _lowered(b, *_pair(x, bias), out_type=QINT32)


@rule(tf.BatchNormWithGlobalNormalization(*dequantized("operands"), **v._), keeps=steps(2))
def quantize_batch_norm(b: Builder, operands: list[Value]) -> Value | Skip:
    """The batch norm of the earliest graphs has a kernel that takes all five operands quantized."""
    qtensor = [QuantizedTensor.behind(operand) for operand in operands]
    ranges = (constant_range(low, high) for _, low, high in qtensor)
    x, mean, _, beta, gamma = (float(np.abs(ends).max()) if ends else 1 for ends in ranges)
    if (x + mean) * max(gamma, 1) > (BATCH_NORM_REACH - beta) * abs(
        b.root.attrs.get("variance_epsilon", 0)
    ) ** 0.5:
        return Skip("the result may lie outside the kernel's fixed range")
    return _lowered(b, *(part for operand in qtensor for part in operand), out_type=QINT32)


@rule(tf.any_of("Relu", "MaxPool")(dequantized("x"), **v._), keeps=ROUNDING)
def quantize_maximum(b: Builder, x: Value) -> Value | Skip:
    """Relu(Dequantize(x)) = Dequantize(QuantizedRelu(x)), since rounding keeps order. MaxPool likewise."""
    return _lowered(b, *QuantizedTensor.behind(x))


@rule(tf.any_of("Relu6", "AvgPool")(dequantized("x"), **v._), keeps=steps(1))
def quantize_relu6_or_average(b: Builder, x: Value) -> Value | Skip:
    """Relu6 and AvgPool run in eight bits too, though 6 or an average may not be exactly representable."""
    return _lowered(b, *QuantizedTensor.behind(x))


@rule(tf.Reshape(dequantized("x"), v.shape), keeps=ROUNDING)
def quantize_reshape(b: Builder, x: Value, shape: Value) -> Value | Skip:
    """Reshape(Dequantize(x)) = Dequantize(QuantizedReshape(x))"""
    integers, low, high = QuantizedTensor.behind(x)
    return _lowered(b, integers, shape, low, high)


@rule(tf.Concat(v._, *dequantized("parts")) | tf.ConcatV2(*dequantized("parts"), v._), keeps=steps(1))
def quantize_concat(b: Builder, parts: list[Value]) -> Value | Skip:
    """Concat(Dequantize(x), ...) = Dequantize(QuantizedConcat(x, ...)), on a range that covers them all."""
    integers, lows, highs = zip(*map(QuantizedTensor.behind, parts), strict=True)
    axis = b.constant(np.int32(concat_axis(b.root) or 0), hint=f"{stem_of(b.root)}_axis")
    return _lowered(b, axis, *integers, *lows, *highs)


def use_eightbit_kernels() -> Rewrite:
    return lossy_rewrite(
        "use-eightbit-kernels",
        quantize_matmul,
        quantize_conv,
        quantize_bias_add,
        quantize_batch_norm,
        quantize_maximum,
        quantize_relu6_or_average,
        quantize_reshape,
        quantize_concat,
    )
