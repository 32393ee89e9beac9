"""Folding a scale and a shift for each output channel into the layer that produces the channels."""

import operator
from functools import reduce

import numpy as np

from graphq.dialects import attribute
from graphq.ir import Array, Node, Tensor, Value
from graphq.rewrite import Builder, Pattern, Skip, op, v
from graphq.runtime.folding import derive

FLOATS = (np.float32, np.float64, np.float16)


def layer(*names: str) -> Pattern:
    """One of these operators with a constant weight and bias, read by one node. Captures `y`."""
    weight, bias = v._.constant().dtype(*FLOATS), v._.constant().optional()
    alternatives = (
        op.MatMul(v._, weight.rank(2)) if name == "MatMul" else op.any_of(name)(v._, weight, bias, **v._)
        for name in names
    )
    return reduce(operator.or_, alternatives).single_use().named("y")


def output_channels(node: Node) -> int:
    shape = _weight(node).shape
    if node.is_op("ConvTranspose"):
        return shape[1] * int(attribute(node, "group"))
    return shape[0] if node.is_op("Conv") or node.attrs.get("transB") else shape[1]


def fold_affine(b: Builder, node: Node, scale: Array | None, shift: Array | None) -> Value | Skip:
    """Stage `node * scale + shift` as one layer. Each is None or a float64 vector, one entry a channel."""
    weight, bias = node.input(1), node.optional_input(2)
    if not _weight(node).size:
        return Skip("the weight is empty")
    dtype = _weight(node).dtype
    offset = None if bias is None else bias.numpy().astype(np.float64) * node.attrs.get("beta", 1.0)
    with np.errstate(all="ignore"):
        if offset is not None and scale is not None:
            offset = offset * scale
        if shift is not None:
            offset = shift if offset is None else offset + shift
        offset = None if offset is None else offset.astype(dtype)
    if not all(np.isfinite(array).all() for array in (scale, offset) if array is not None):
        return Skip("the scale or the bias would not be finite")
    if scale is not None:
        scaled = _scaled_weight(node, scale)
        if dtype == np.float16 and not _fits_float16(_weight(node), scaled):
            return Skip("the weight would overflow or underflow float16")
        weight = b.constant(scaled, hint=weight.name)
    if offset is not None:
        bias = b.constant(offset, hint=bias.name if bias else f"{node.label}/bias")
    if node.is_op("MatMul"):
        product = b.like(node, node.input(0), weight).output
        return product if bias is None else b.Add(product, bias)
    if node.attrs.get("beta", 1.0) != 1:
        return b.Gemm(node.input(0), weight, bias, **{**node.attrs, "beta": None})
    return b.like(node, node.input(0), weight, bias).output


def _fits_float16(weight: Tensor, scaled: Tensor) -> bool:
    """Small elements may become subnormal, since they lose no more than the largest does to rounding."""
    before, after = (np.abs(tensor.numpy()).max(initial=0) for tensor in (weight, scaled))
    return bool(np.isfinite(after) and after >= min(before, np.finfo(np.float16).tiny))


def _weight(node: Node) -> Tensor:
    weight = node.input(1).const
    assert weight is not None
    return weight


def _scaled_weight(node: Node, scale: Array) -> Tensor:
    weight = _weight(node)
    grouped: tuple[int, ...]
    if node.is_op("ConvTranspose"):  # [inputs, outputs of one group, ...]
        groups = attribute(node, "group")
        grouped, factors = (
            (groups, weight.shape[0] // groups, weight.shape[1], -1),
            scale.reshape(groups, 1, -1, 1),
        )
    elif node.is_op("Conv") or node.attrs.get("transB"):
        grouped, factors = (len(scale), -1), scale[:, None]
    else:
        grouped, factors = weight.shape, scale
    factors = factors.astype(np.promote_types(weight.dtype, np.float32))
    return derive(weight.dtype, weight.shape, lambda array: array.reshape(grouped) * factors, weight)
