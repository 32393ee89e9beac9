"""Quantizers and integer layers. As in ONNX Runtime, scales are applied in float32 whatever their type."""

from functools import partial

import numpy as np
import onnx

from graphq.ir import Array
from graphq.testing.proving.semantics.elementwise import cast, is_number
from graphq.testing.proving.semantics.layers import convolve, multiply
from graphq.testing.proving.semantics.reductions import by_channel
from graphq.testing.proving.semantics.table import Call, defines, each
from graphq.testing.proving.terms import Dtype, Term, as_terms, constant, given, is_integer, make

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)

_single = partial(cast, to=_FLOAT32)


def _round_and_saturate(steps: Term, zero_point: Term) -> Term:
    """Half to even, then saturated. The result for NaN is undefined."""
    shifted = make("nearest", _INT32, [steps]) + cast(zero_point, _INT32)
    return given(is_number(steps), make("saturate", zero_point.dtype, [shifted]))


def _centred(quantized: Array, zero_point: Array | None) -> Array:
    wide = each(partial(cast, to=_INT32), quantized)
    return wide if zero_point is None else as_terms(wide - each(partial(cast, to=_INT32), zero_point))


def _spread(call: Call, parameter: Array, shape: tuple[int, ...]) -> Array:
    """A scale or a zero point, shaped to broadcast with the tensor."""
    axis, block_size = call.attribute("axis", 1), call.attribute("block_size")
    if block_size:
        return as_terms(parameter.take(np.arange(shape[axis]) // block_size, axis))
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape([parameter.size if i == axis % len(shape) else 1 for i in range(len(shape))])


def _named_type(call: Call, default: Dtype) -> Dtype:
    named = call.attribute("output_dtype")
    return onnx.helper.tensor_dtype_to_np_dtype(named) if named else default


@defines("QuantizeLinear", bit_exact=True)
def quantize(call: Call, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    call.ignore("saturate")  # it concerns only the 8-bit floats
    dtype = _named_type(call, np.dtype(np.uint8) if zero_point is None else call.dtype(2))
    call.require(is_integer(dtype) and dtype.itemsize <= 2 and call.dtype().kind == "f")
    steps = each(_single, x) / each(_single, _spread(call, scale, x.shape))
    return each(
        _round_and_saturate,
        steps,
        constant(0, dtype) if zero_point is None else _spread(call, zero_point, x.shape),
    )


@defines("DequantizeLinear", bit_exact=True)
def dequantize(call: Call, quantized: Array, scale: Array, zero_point: Array | None = None) -> Array:
    steps = _centred(quantized, None if zero_point is None else _spread(call, zero_point, quantized.shape))
    values = each(_single, steps) * each(_single, _spread(call, scale, quantized.shape))
    return each(partial(cast, to=_named_type(call, call.dtype(1))), values)


def _by_row(parameter: Array) -> Array:
    return (
        parameter.reshape(())
        if parameter.size == 1
        else parameter[:, None]
        if parameter.ndim == 1
        else parameter
    )


def _by_filter(parameter: Array, rank: int) -> Array:
    return parameter.reshape(-1, *[1] * (rank - 1))


@defines("MatMulInteger", bit_exact=True)
def multiply_integers(
    call: Call, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return multiply(_centred(a, None if a_zero is None else _by_row(a_zero)), _centred(b, b_zero), _INT32)


@defines("ConvInteger", bit_exact=True)
def convolve_integers(
    call: Call, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Array:
    return convolve(
        call, _centred(x, x_zero), _centred(w, None if w_zero is None else _by_filter(w_zero, w.ndim)), _INT32
    )


@defines("QLinearMatMul", "QLinearConv")
def requantized_layer(call: Call, *operands: Array) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero_point, *bias = operands
    call.require(x_scale.size == scale.size == 1 and w_scale.ndim <= 1)
    if call.name == "QLinearConv":
        sums, w_scale = convolve_integers(call, x, w, x_zero, w_zero), by_channel(w_scale.ravel(), x.ndim)
        sums = sums + by_channel(bias[0], x.ndim) if bias else sums
    else:
        sums = multiply_integers(call, x, w, x_zero, w_zero)
    w_scale = w_scale.reshape(()) if w_scale.size == 1 else w_scale
    factor = _single(x_scale.item()) * each(_single, w_scale) / _single(scale.item())
    return each(_round_and_saturate, each(_single, sums) * factor, zero_point.item())
