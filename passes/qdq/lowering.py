"""Layers between quantizers become ONNX's integer operators."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from graphq.dialects import attribute
from graphq.ir import Array, Node, Value
from graphq.numerics import QParams, integer_range
from graphq.passes.qdq.carriers import dequantizer_behind
from graphq.passes.qdq.faulty_fusions import avoid_faulty_fusions
from graphq.passes.qdq.fusion import runs_in_float
from graphq.passes.qdq.movement import is_8_bit
from graphq.passes.qdq.operands import Operand, factors, stored_values
from graphq.passes.qdq.saturation import saturating_readers, store_weight_unsigned
from graphq.pipeline import Pipeline, register
from graphq.rewrite import DQ, ROUNDING, Builder, Q, Rewrite, Rule, Skip, op, rule, steps, v
from graphq.rewrite.editing import producer

_X, _W = DQ(v.x, v.x_qparams), DQ(v.w, v.w_qparams)
_CONV = op.Conv(_X, _W, v.bias.optional(), **v.attrs)

_UNSUPPORTED_QPARAMS = Skip("an operand is not 8-bit, or its qparams vary along an axis that is summed over")


@rule(Q(_CONV.single_use(), v.qparams), keeps=steps(1))
def lower_quantized_conv(
    b: Builder,
    x: Value,
    x_qparams: QParams,
    w: Value,
    w_qparams: QParams,
    bias: Value | None,
    attrs: dict[str, Any],
    qparams: QParams,
) -> Value | Skip:
    """Q(Conv(DQ(x), DQ(w), bias)) = QLinearConv(x, w, bias in units of both scales)."""
    image, kernel = Operand(x, x_qparams), Operand(w, w_qparams)
    if skip := _conv_skip_reason(image, kernel) or _no_kernel(image, kernel, qparams):
        return skip
    quantized = None if bias is None else _quantized_bias(bias, image.scale * kernel.scale, qparams)
    if isinstance(quantized, Skip):
        return quantized
    operands = [*_qlinear_operands(image, kernel, qparams), quantized]
    return b.QLinearConv(*operands, **attrs)


@rule(_CONV, keeps=ROUNDING)
def lower_conv(
    b: Builder,
    x: Value,
    x_qparams: QParams,
    w: Value,
    w_qparams: QParams,
    bias: Value | None,
    attrs: dict[str, Any],
) -> Value | Skip:
    """Conv(DQ(x), DQ(w), bias) = ConvInteger(x, w) * both scales + bias."""
    image, kernel = Operand(x, x_qparams), Operand(w, w_qparams)
    if skip := _conv_skip_reason(image, kernel):
        return skip
    if w.rank is None:
        return Skip("the kernel's rank is unknown")
    by_channel = [-1, *[1] * (w.rank - 2)]
    # Of mixed types, the runtime's kernel is several times slower one way and saturates the other.
    kernel = kernel.stored_as(b, x_qparams.dtype)
    if x_qparams.dtype == np.int8 != kernel.qparams.dtype:
        return Skip("a uint8 kernel on an int8 image can saturate")
    sums = b.ConvInteger(x, kernel.quantized, image.zero_point, kernel.zero_point, **attrs)
    scale = (image.scale * kernel.scale).reshape(by_channel)
    if bias is None:
        return _rescaled(b, sums, scale, None, x_qparams)
    values = stored_values(bias)
    shift = b.Reshape(_single(b, bias), by_channel) if values is None else values.reshape(by_channel)
    return _rescaled(b, sums, scale, shift, x_qparams)


@rule(
    Q((op.MatMul(_X, _W) | op.Gemm(_X, _W, **v._)).single_use().named("product"), v.qparams), keeps=steps(1)
)
def lower_quantized_product(
    b: Builder, x: Value, x_qparams: QParams, w: Value, w_qparams: QParams, product: Value, qparams: QParams
) -> Value | Skip:
    """Q(alpha * DQ(x) @ DQ(w)) = QLinearMatMul(x, w), with alpha in the scale of x."""
    left, right = factors(b, product, Operand(x, x_qparams), Operand(w, w_qparams))
    if not (left.varies_only_along(None) and right.varies_only_along(-1)):
        return _UNSUPPORTED_QPARAMS
    if not right.qparams.per_tensor and w.rank != 2:
        return Skip("QLinearMatMul takes a vector of scales only for a matrix")
    if (alpha := _alpha(producer(product))) <= 0:
        return Skip("alpha is not positive")
    left = left._replace(qparams=replace(left.qparams, scale=left.scale * alpha))
    return _no_kernel(left, right, qparams) or b.QLinearMatMul(*_qlinear_operands(left, right, qparams))


@rule(op.MatMul(_X, _W) | op.Gemm(_X, _W, v.bias.optional(), **v._), keeps=ROUNDING)
def lower_product(
    b: Builder, x: Value, x_qparams: QParams, w: Value, w_qparams: QParams, bias: Value | None
) -> Value | Skip:
    """alpha * DQ(x) @ DQ(w) + beta * bias = MatMulInteger(x, w) * alpha and both scales + beta * bias."""
    left, right = factors(b, b.root.output, Operand(x, x_qparams), Operand(w, w_qparams))
    by_row = left.qparams.per_tensor or (w.rank or 0) >= 2
    if not (left.varies_only_along(-2 if by_row else None) and right.varies_only_along(-1)):
        return _UNSUPPORTED_QPARAMS
    if left.zero_point.ndim or (right.zero_point.ndim and w.rank != 2):
        return Skip("MatMulInteger takes a vector of zero points only for a matrix on the right")
    row_scale = left.scale if left.qparams.per_tensor else left.scale[:, None]
    sums = b.MatMulInteger(left.quantized, right.quantized, left.zero_point, right.zero_point)
    scale, beta = row_scale * right.scale * _alpha(b.root), attribute(b.root, "beta")
    if bias is None or beta == 0:
        return _rescaled(b, sums, scale, None, x_qparams)
    if (values := stored_values(bias)) is not None:
        with np.errstate(over="ignore"):
            return _rescaled(b, sums, scale, np.asarray(values.astype(np.float32) * beta), x_qparams)
    shift = _single(b, bias)
    return _rescaled(b, sums, scale, shift if beta == 1 else b.Mul(shift, np.float32(beta)), x_qparams)


@rule(
    Q((op.AveragePool(_X, **v._) | op.GlobalAveragePool(_X)).single_use().named("mean"), v.qparams),
    keeps=steps(1),
)
def lower_average_pool(
    b: Builder, x: Value, x_qparams: QParams, mean: Value, qparams: QParams
) -> Value | Skip:
    """Q(AveragePool(DQ(x))) = a depthwise QLinearConv of x with ones whose scale is 1 / window size."""
    pool, shape = producer(mean), x.shape or ()
    attrs = {name: pool.attrs.get(name) for name in ("strides", "pads", "dilations")}
    dims = [*shape[1:2], *pool.attrs.get("kernel_shape", shape[2:])]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if len(shape) < 3 or sizes != dims:
        return Skip("the window or the number of channels is not fixed")
    uneven = any(attrs["pads"] or ()) and not attribute(pool, "count_include_pad")
    if uneven or attribute(pool, "ceil_mode") or pool.attrs.get("auto_pad", "").startswith("SAME"):
        return Skip("windows at the border may hold fewer elements")
    channels, *window = sizes
    image = Operand(x, x_qparams)
    ones = b.constant(np.ones((channels, 1, *window), np.int8))
    kernel = Operand(ones, QParams(np.asarray(1 / math.prod(window), np.float32), np.zeros((), np.int8)))
    skip = _conv_skip_reason(image, kernel) or _no_kernel(image, kernel, qparams)
    return skip or b.QLinearConv(*_qlinear_operands(image, kernel, qparams), group=channels, **attrs)


def _alpha(product: Node) -> np.float32:
    return np.float32(product.attrs.get("alpha", 1))


def _conv_skip_reason(image: Operand, kernel: Operand) -> Skip | None:
    if not (image.varies_only_along(None) and kernel.varies_only_along(0)):
        return _UNSUPPORTED_QPARAMS
    if kernel.zero_point.ndim:
        return Skip("ONNX Runtime's integer convolutions take one zero point for all channels")
    return None


def _no_kernel(x: Operand, w: Operand, result: QParams) -> Skip | None:
    """Why ONNX Runtime has no QLinear kernel for these qparams."""
    if not (is_8_bit(result) and result.per_tensor):
        return Skip("the result is not 8-bit with one scale")
    if result.dtype != x.qparams.dtype or x.qparams.dtype == np.int8 != w.qparams.dtype:
        return Skip(f"no kernel makes {result.dtype} of {x.qparams.dtype} and {w.qparams.dtype}")
    if result.scale.dtype != np.float32:
        return Skip(f"the result is rounded to {result.scale.dtype} before it is quantized")
    return None


def _qlinear_operands(x: Operand, w: Operand, result: QParams) -> list[Value | Array]:
    return [
        *(x.quantized, x.scale, x.qparams.zero_point),
        *(w.quantized, w.scale, w.qparams.zero_point),
        *(result.scale, result.zero_point),
    ]


def _quantized_bias(bias: Value, unit: Array, result: QParams) -> Array | Skip:
    """The bias as the int32 that is added to the sum of products."""
    values = stored_values(bias)
    if values is None:
        return Skip("the bias is computed at run time")
    with np.errstate(divide="ignore", invalid="ignore"):
        quantized = np.rint(values / unit.astype(np.float64))
    if not (np.abs(quantized) <= integer_range(np.int32)[1] // 2).all():
        return Skip("the bias would leave no room in int32 for the products")
    if (np.abs(quantized * unit - values) > result.scale / 2).any():
        return Skip("rounding the bias would move the result by over half a step")
    return np.asarray(quantized, np.int32)


def _single(b: Builder, value: Value) -> Value:
    return value if value.dtype == np.float32 else b.Cast(value, to=onnx.TensorProto.FLOAT)


def _rescaled(b: Builder, sums: Value, scale: Array, bias: Value | Array | None, qparams: QParams) -> Value:
    """Dequantize the sums. They would overflow float16, so the scale and the bias apply in float32."""
    result, floats = b.Mul(b.Cast(sums, to=onnx.TensorProto.FLOAT), np.asarray(scale)), qparams.scale.dtype
    if bias is not None:
        result = b.Add(result, bias if isinstance(bias, Value) else np.asarray(bias, np.float32))
    return result if floats == np.float32 else b.Cast(result, to=onnx.helper.np_dtype_to_tensor_dtype(floats))


def _meets_uint8(weight: Value) -> bool:
    """Whether a layer that can saturate has uint8 activations. Once lowered, int8 ones are safe."""
    activations = (dequantizer_behind(layer.input(0)) for layer in saturating_readers(weight))
    return any(node is not None and node.input(0).dtype == np.uint8 for node in activations)


def _only(where: Callable[[Value], bool], *rules: Rule) -> list[Rule]:
    return [replace(each, patterns=(each.patterns[0].where(where),)) for each in rules]


@register
def lower_to_integers(only_unfused: bool = False, x86_safe: bool = True) -> Pipeline:
    """Turn each MatMul, Gemm, Conv and average pool between quantizers into ONNX's integer operators.

    A layer whose result is quantized becomes QLinearMatMul or QLinearConv. Any other becomes
    MatMulInteger or ConvInteger, then Cast and Mul. With `only_unfused`, the layers that ONNX Runtime
    runs as integers by itself keep their Q/DQ form. With `x86_safe`, weights that could saturate
    are first stored as uint8, as by avoid-saturation. Ends with avoid-faulty-fusions.
    """
    # In a single rewrite, a layer would be lowered before the quantizer that follows it had been seen.
    stages = {
        "avoid-saturation": _only(_meets_uint8, store_weight_unsigned),
        "lower-quantized-results": [lower_quantized_conv, lower_quantized_product, lower_average_pool],
        "lower-float-results": [lower_conv, lower_product],
    }
    if only_unfused:
        stages = {
            "avoid-saturation": [store_weight_unsigned],
            "lower-unfused": _only(runs_in_float, lower_conv, lower_product),
        }
    if not x86_safe:
        del stages["avoid-saturation"]
    rewrites = [Rewrite(*rules, name=name) for name, rules in stages.items()]
    return Pipeline([*rewrites, avoid_faulty_fusions()], name="lower-to-integers")
