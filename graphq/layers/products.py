"""Gemm and MatMul."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
import onnx

from graphq.algorithms.smoothquant import TokenScale
from graphq.ir import Node, Value
from graphq.layers.base import Layer, WeightView, Window, is_vector, register_layer
from graphq.rewrite import Builder


@register_layer
class Product(Layer):
    """A matrix product with a stored operand. Most are `Linear`; the rest have it on the left, or stacked."""

    ops: ClassVar[tuple[str, ...]] = ("Gemm", "MatMul")

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        if len(node.inputs) < 2:
            return None
        flipped = node.attrs.get("transA")
        right = WeightView.at(node, 1, 0 if node.attrs.get("transB") else -1)
        if right and node.input(0).const is None:
            return (Linear if len(right.shape) == 2 and not flipped else Product)(node, (right,))
        left = WeightView.at(node, 0, -1 if flipped else -2)
        return Product(node, (left,)) if left and node.input(1).const is None else None

    @property
    def has_channel_scales(self) -> bool:
        return self.weight.index == 1 and len(self.weight.shape) == 2

    @property
    def input_axis(self) -> int | None:
        return 1 - self.weight.channel_axis if len(self.weight.shape) == 2 else None

    @property
    def pair_axis(self) -> int | None:
        return self.input_axis if self.has_channel_scales else None

    @property
    def bias(self) -> tuple[Node, int] | None:
        return (self.node, 2) if self.weight.index and is_vector(self.node.optional_input(2)) else None

    def standard_form(self, b: Builder) -> Value | None:
        """W x = (x' W')', and a float64 product computes in float32."""
        node, x, weight = self.node, self.input, self.weight.operand
        if weight.rank != 2:
            return None
        if weight.dtype == np.float64:
            product = b.like(node, *(y and _narrowed(b, y, weight) for y in node.inputs)).output
            return b.Cast(product, to=onnx.TensorProto.DOUBLE)
        if self.weight.index:
            return None
        if node.is_op("MatMul") and x.rank == 1:
            return b.MatMul(x, swapped(b, weight))
        if node.is_op("MatMul"):
            return swapped(b, b.MatMul(swapped(b, x), swapped(b, weight)), x.rank) if x.rank else None
        flips = {"transA": int(not node.attrs.get("transB")), "transB": int(not node.attrs.get("transA"))}
        if (bias := node.optional_input(2)) is not None and bias.const is not None:
            bias = b.constant(np.atleast_2d(bias.numpy()).T.copy(), hint=bias.name)
        elif bias is not None and bias.rank != 2:
            return None
        elif bias is not None:
            bias = swapped(b, bias)
        return b.Transpose(b.node("Gemm", x, weight, bias, **{**node.attrs, **flips}).output, perm=[1, 0])


class Linear(Product):
    """Multiplies each row of its input by one matrix."""

    @property
    def window(self) -> Window:
        return Window(self.input.name, self.weight.shape[1 - self.weight.channel_axis])

    @property
    def bias(self) -> tuple[Node, int] | None:
        """The node and the position that hold the bias: the layer's own, or an Add after it."""
        user = self.node.output.sole_user
        if self.node.optional_input(2) is None and user is not None and user.is_op("Add"):
            return next(((user, index) for index in (0, 1) if is_vector(user.input(index))), None)
        return super().bias


def swapped(b: Builder, value: Value, rank: int | None = None) -> Value:
    """The value with its last two axes swapped."""
    *batch, rows, columns = range(rank or value.rank or 2)
    return b.Transpose(value, perm=[*batch, columns, rows])


def _narrowed(b: Builder, operand: Value, weight: Value) -> Value:
    """The weight stays stored as it is, since other nodes may read it."""
    if operand is not weight and operand.const is not None:
        return b.constant(operand.numpy().astype(np.float32), hint=operand.name)
    return b.Cast(operand, to=onnx.TensorProto.FLOAT)


def token_scaled(value: Value) -> TokenScale | None:
    """How the value has been divided by each token's maximum, if it has."""
    division = value.made_by("Div")
    floored = division and division.input(1).made_by("Max")
    peak = floored and floored.input(0).made_by("ReduceMax")
    if not (division and floored and peak) or (floor := floored.inputs[-1]) is None or floor.const is None:
        return None
    magnitudes = peak.input(0).made_by("Abs")
    if (magnitudes or peak).input(0) is not division.input(0) or floor.const.size != 1:
        return None
    return TokenScale(floor.numpy().item(), magnitudes is not None)
