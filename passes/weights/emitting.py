"""Putting a weight's codes into the graph, in the forms that runtimes execute well.

ONNX Runtime turns DequantizeLinear and a product into MatMulNBits if the codes are [inputs, channels],
lie in the product's own graph and have no other reader. Whatever else needs them goes through a Cast
or a Transpose, which a runtime folds as it loads the model, so that the file holds them once.
"""

import tempfile
from functools import partial
from typing import Any

import numpy as np

from graphq.calibrate.layers import Layer
from graphq.files import naming
from graphq.formats.onnx.messages import onnx_dtype
from graphq.formats.samples.arrays import Spool
from graphq.ir import Array, LazyTensor, Node, Tensor, Value
from graphq.numerics import QParams
from graphq.passes.weights.coding import UINT4, Coded
from graphq.passes.weights.finding import Weight
from graphq.rewrite import Builder


class StoredCodes:
    """A weight's codes, scales and zero points, ready to take its place."""

    def __init__(self, weight: Weight, coded: Coded, spool: Spool) -> None:
        self._weight, self._input_scale = weight, coded.input_scale
        self._floats, self._block_size = coded.grid.scale.dtype, coded.grid.block_size
        self._axis = _stored_channel_axis(weight)
        shape = weight.tensor.shape
        inputs = (*shape[: weight.channel_axis], *shape[weight.channel_axis + 1 :])

        def stored(part: str, array: Array) -> Value:
            laid_out = array if array.ndim == 1 else np.moveaxis(array, -1, self._axis)
            return Value(weight.value.graph, f"{weight.value.name}/{part}", const=_on_disk(laid_out, spool))

        self._codes = stored("codes", coded.codes.reshape(*inputs, -1))
        self._scale = stored("scale", coded.grid.scale)
        self._zero_point = stored("zero_point", coded.grid.zero_point) if self._block_size else None

    def decoded(self) -> Array:
        """What 4-bit codes stand for, in the shape and the type that the weight has."""
        assert self._zero_point is not None
        grid = QParams(self._scale.numpy(), self._zero_point.numpy(), 1 - self._axis, self._block_size)
        values = grid.dequantize(self._codes.numpy())
        if self._input_scale is not None:
            values = values * np.expand_dims(self._input_scale, self._axis)
        turned = np.moveaxis(values, self._axis, self._weight.channel_axis)
        return np.ascontiguousarray(turned, self._weight.tensor.dtype)

    def install(self, made_by: str, *, fold_at_load: bool = False) -> None:
        """Have everything that reads the weight read its codes, and remove it."""
        value, graph = self._weight.value, self._weight.value.graph
        constants = [x for x in (self._codes, self._scale, self._zero_point) if x is not None]
        for constant in constants:
            constant.name = graph.context.fresh_name(constant.name)
            graph.declare(constant)
        for layer in () if fold_at_load else self._weight.products:
            b = Builder(layer.node, made_by)
            b.replace(layer.node.outputs, [self._product(b, layer)])
        for node in self._weight.lookups:
            b = Builder(node, made_by)
            b.replace(node.outputs, [self._lookup(b, node)])
        for node in filter(self._is_plain_convolution, self._weight.others):
            b = Builder(node, made_by)
            b.replace(node.outputs, [self._convolution(b, node)])
        if value in graph and value.users:
            b = Builder(value.users[0], made_by)
            b.replace([value], [self._whole(b, fold_at_load)])
        graph.sweep(constants, lambda _: False)

    def _product(self, b: Builder, layer: Layer) -> Value:
        def by_inputs(part: Value | None) -> Value | None:
            if part is None or part.const is None or self._axis == 1:
                return part
            return (
                b.Transpose(part, perm=[1, 0]) if part.rank == 2 else b.constant(part.const, hint=part.name)
            )

        node, x = layer.node, layer.input
        dtype = node.input(1).dtype or self._floats
        weight = self._dequantized(b, *map(by_inputs, (self._codes, self._scale, self._zero_point)), axis=1)
        if self._input_scale is not None:
            along_inputs = (-1, 1) if node.attrs.get("transA") else (-1,)
            x = b.Mul(x, self._input_scale.reshape(along_inputs).astype(dtype))
        attrs = {name: attr for name, attr in node.attrs.items() if name != "transB"}
        return b.node(node.op, x, self._cast(b, weight, dtype), *node.inputs[2:], **attrs).output

    def _lookup(self, b: Builder, node: Node) -> Value:
        """Only the rows that are asked for become floats.

        A DequantizeLinear here would keep a product that reads them from becoming MatMulNBits.
        """

        def rows(table: Value) -> Value:
            is_scale, is_vector = table is self._scale, table.rank == 1
            if table.dtype == UINT4:  # Gather takes no 4-bit type
                table = b.Cast(table, to=onnx_dtype(np.dtype(np.uint8)))
            if is_vector:
                table = b.Unsqueeze(table, [1])
            elif self._axis == 1:
                table = b.Transpose(table, perm=[1, 0])
            found = b.Gather(table, node.input(1))
            return found if is_scale else b.Cast(found, to=onnx_dtype(self._floats))

        values, scale = rows(self._codes), rows(self._scale)
        if self._zero_point is not None:
            blocks = b.constant(np.arange(self._weight.inputs, dtype=np.int32) // self._block_size)
            values = b.Sub(values, b.Gather(rows(self._zero_point), blocks, axis=-1))
            scale = b.Gather(scale, blocks, axis=-1)
        values = b.Mul(values, scale)
        if self._input_scale is not None:
            values = b.Mul(values, self._input_scale.astype(self._floats))
        return self._cast(b, values, self._weight.tensor.dtype)

    def _is_plain_convolution(self, node: Node) -> bool:
        """In float16, sums of unscaled codes would overflow."""
        plain = node.is_op("Conv") and node.input(1) is self._weight.value and self._axis == 0
        return plain and self._weight.tensor.dtype == np.float32

    def _convolution(self, b: Builder, node: Node) -> Value:
        """Scaled afterwards, which runtimes fold back into the weight. Their fast layouts need a constant."""
        by_channel = [-1, *[1] * (len(self._weight.tensor.shape) - 2)]
        sums = b.like(node, node.input(0), b.Cast(self._codes, to=onnx_dtype(self._floats))).output
        scaled, bias = b.Mul(sums, b.Reshape(self._scale, by_channel)), node.optional_input(2)
        return scaled if bias is None else b.Add(scaled, b.Reshape(bias, by_channel))

    def _whole(self, b: Builder, fold_at_load: bool) -> Value:
        """In the shape and the type that the weight had."""
        if fold_at_load and not self._block_size:  # runtimes never fold a DequantizeLinear
            trailing = [1] * (len(self._weight.tensor.shape) - 1 - self._axis)
            scale = b.Reshape(self._scale, [-1, *trailing]) if trailing else self._scale
            values = b.Mul(b.Cast(self._codes, to=onnx_dtype(self._floats)), scale)
        else:
            values = self._dequantized(b, self._codes, self._scale, self._zero_point, axis=self._axis)
        if self._input_scale is not None:
            values = b.Mul(values, np.expand_dims(self._input_scale, self._axis).astype(self._floats))
        if self._axis != self._weight.channel_axis:
            values = b.Transpose(values, perm=[1, 0])
        return self._cast(b, values, self._weight.tensor.dtype)

    def _dequantized(self, b: Builder, *parts: Value | None, axis: int) -> Value:
        """`axis` is that of the channels. Blocks lie along the other."""
        if self._block_size:
            return b.DequantizeLinear(*parts, axis=1 - axis, block_size=self._block_size)
        return b.DequantizeLinear(*parts, axis=axis)

    def _cast(self, b: Builder, values: Value, dtype: np.dtype[Any]) -> Value:
        return values if dtype == self._floats else b.Cast(values, to=onnx_dtype(dtype))


def _on_disk(array: Array, spool: Spool) -> Tensor:
    """So that memory does not grow with the model."""
    with naming(f"keeping weights in {tempfile.gettempdir()}"):
        return LazyTensor(array.dtype, array.shape, partial(np.asarray, spool.keep(array)))


def _stored_channel_axis(weight: Weight) -> int:
    """ONNX Runtime fails to load a subgraph that dequantizes outer codes, so there they are transposed."""
    if not weight.products:
        return weight.channel_axis
    return 1 if all(layer.node.graph is weight.value.graph for layer in weight.products) else 0
