"""A quantized weight's constants in the graph, and the forms in which float layers read them.

ONNX Runtime turns DequantizeLinear and a product into MatMulNBits if the weight is [inputs, channels],
lies in the product's own graph and has no other reader. It never folds a DequantizeLinear, so whatever
else needs the weight gets it through a Cast, which it folds as it loads the model.
"""

from typing import Any

import numpy as np

from graphq.formats.onnx.messages import onnx_dtype
from graphq.ir import Node, Value
from graphq.layers import Conv, Layer
from graphq.rewrite import Builder
from graphq.rewrite.editing import set_operand
from graphq.schemes.norm_gains import fold_into, foldable_gain
from graphq.schemes.rounding import QuantizedWeight
from graphq.targets import CONTRIB, Target


class StoredWeight:
    """The constants lie beside the float weight `original`. Call `sweep` last, to drop the unused ones."""

    def __init__(self, original: Value, weight: QuantizedWeight, target: Target, made_by: str) -> None:
        self.weight, self._original, self._target, self._made_by = weight, original, target, made_by
        self._floats, self._axis = weight.scale.dtype, weight.channel_axis
        graph, name = original.graph, original.name
        self.values = graph.constant(weight.values, f"{name}/quantized")
        self._scale = graph.constant(weight.scale, f"{name}/scale")
        has_zero_point = weight.zero_point.numpy().any()
        self._zero_point = graph.constant(weight.zero_point, f"{name}/zero_point") if has_zero_point else None

    def sweep(self) -> None:
        self._original.graph.sweep([self.values, self._scale, self._zero_point], lambda _: False)

    def replace_product(self, layer: Layer) -> None:
        """Rewrite a product in the form that becomes a kernel for quantized weights."""

        def by_inputs(part: Value | None) -> Value | None:
            if part is None or part.const is None or self._axis == 1:
                return part
            return (
                b.Transpose(part, perm=[1, 0]) if part.rank == 2 else b.constant(part.const, hint=part.name)
            )

        node, x, b = layer.node, layer.input, Builder(layer.node, self._made_by)
        for clamp in [user for user in (layer.bias or (node,))[0].output.users if user.is_op("Relu", "Clip")]:
            barrier = Builder(clamp, self._made_by)  # the runtime would fuse the clamp, and not the weight
            set_operand(barrier, clamp, 0, barrier.Sum(clamp.input(0)))
        dtype = layer.weight.operand.dtype or self._floats
        weight = self._dequantized(b, *map(by_inputs, (self.values, self._scale, self._zero_point)), axis=1)
        if self.weight.input_scale is not None:
            fold_into(places := foldable_gain(x, [node]), self.weight.input_scale, None, self._made_by)
            x = x if places else b.Mul(x, self.weight.input_scale.astype(dtype))
        attrs = {name: attr for name, attr in node.attrs.items() if name != "transB"}
        b.replace(
            node.outputs, b.node(node.op, x, self._cast(b, weight, dtype), *node.inputs[2:], **attrs).outputs
        )

    def can_scale_result(self, layer: Layer) -> bool:
        """Whether the scale may be applied to the result.

        In float16, sums of unscaled weights would overflow.
        """
        weight, attrs = self.weight, layer.node.attrs
        plain = self._zero_point is None and weight.input_scale is None and bool(weight.scale.shape)
        simple = (
            attrs.get("alpha", 1) == attrs.get("beta", 1) == 1 and layer.weight.operand.dtype != np.float16
        )
        has_bias = layer.node.optional_input(2) is not None
        return plain and simple and not weight.block_size and (layer.bias is not None or not has_bias)

    def scale_result(self, layer: Layer) -> None:
        """The layer multiplies by the integers, and its result is scaled. Runtimes fold that back."""
        node, b = layer.node, Builder(layer.node, self._made_by)
        dtype, bias = layer.weight.operand.dtype or self._floats, node.optional_input(2)
        values, scale = b.Cast(self.values, to=onnx_dtype(dtype)), self._cast(b, self._scale, dtype)
        if isinstance(layer, Conv):
            values = (
                values if layer.weight.perm is None else b.Transpose(values, perm=list(layer.weight.perm))
            )
            by_channel = [-1, *[1] * (len(layer.weight.shape) - 2)]
            sums, scale = b.like(node, layer.input, values).output, b.Reshape(scale, by_channel)
            bias = bias and b.Reshape(bias, by_channel)
        else:
            sums = b.MatMul(layer.input, values if self._axis else b.Transpose(values, perm=[1, 0]))
        if not isinstance(layer, Conv) and layer.input.rank == 2 and dtype == np.float32:
            zeros = np.zeros(layer.weight.channels, dtype)  # of a product, they fold only this operator
            shift = zeros if bias is None else zeros + bias.numpy().ravel()
            result = b.BatchNormalization(sums, scale, shift, zeros, zeros + 1, epsilon=0.0)
        else:
            result = b.Mul(sums, scale) if bias is None else b.Add(b.Mul(sums, scale), bias)
        b.replace(node.outputs, [result])

    def replace_lookup(self, node: Node) -> None:
        """Only the rows that are asked for become floats.

        A DequantizeLinear here would keep a product that reads them from becoming MatMulNBits.
        """

        def rows(table: Value) -> Value:
            is_scale, rank = table is self._scale, table.rank
            if self.weight.block_size and not is_scale:  # Gather takes no 4-bit type
                table = b.Cast(table, to=onnx_dtype(np.dtype(np.uint8 if self._zero_point else np.int8)))
            if rank == 1:
                table = b.Unsqueeze(table, [1])
            elif rank and self._axis == 1:
                table = b.Transpose(table, perm=[1, 0])
            found = b.Gather(table, node.input(1)) if rank else table
            return found if is_scale else b.Cast(found, to=onnx_dtype(self._floats))

        b = Builder(node, self._made_by)
        if self._target.keeps_qdq:
            b.replace(node.outputs, [b.Gather(self._whole(b, 0, at_load=False), node.input(1))])
            return
        if (size := self.weight.block_size) and self._target.has_contrib:
            parts = self.values, self._scale, self._zero_point
            table, *qparams = (b.Transpose(x, perm=[1, 0]) if x and self._axis else x for x in parts)
            values = b[CONTRIB].GatherBlockQuantized(table, node.input(1), *qparams, block_size=size)
        else:
            values, scale = rows(self.values), rows(self._scale)
            zero_point = self._zero_point and rows(self._zero_point)
            if size:
                width = self.weight.values.shape[1 - self._axis]
                blocks = b.constant(np.arange(width, dtype=np.int32) // size)
                scale = b.Gather(scale, blocks, axis=-1)
                zero_point = zero_point and b.Gather(zero_point, blocks, axis=-1)
            values = b.Mul(values if zero_point is None else b.Sub(values, zero_point), scale)
        if self.weight.input_scale is not None:
            values = b.Mul(values, self.weight.input_scale.astype(self._floats))
        b.replace(node.outputs, [self._cast(b, values, self._original.dtype)])

    def replace_whole(self, channel_axis: int, *, at_load: bool) -> None:
        """Whatever still reads the float weight, whose channels lie along this axis, gets it dequantized."""
        if self._original in self._original.graph and self._original.users:
            b = Builder(self._original.users[0], self._made_by)
            b.replace([self._original], [self._whole(b, channel_axis, at_load=at_load)])

    def _whole(self, b: Builder, channel_axis: int, *, at_load: bool) -> Value:
        if at_load and not self.weight.block_size and not self._target.keeps_qdq:
            trailing = [1] * (len(self.weight.values.shape) - 1 - self._axis)

            def floats(part: Value) -> Value:
                part = part if part is self._scale else b.Cast(part, to=onnx_dtype(self._floats))
                return b.Reshape(part, [-1, *trailing]) if trailing and part.rank == 1 else part

            values = b.Cast(self.values, to=onnx_dtype(self._floats))
            values = b.Sub(values, floats(self._zero_point)) if self._zero_point else values
            values = b.Mul(values, floats(self._scale))
        else:
            values = self._dequantized(b, self.values, self._scale, self._zero_point, axis=self._axis)
        if self.weight.input_scale is not None:
            values = b.Mul(values, np.expand_dims(self.weight.input_scale, self._axis).astype(self._floats))
        if self._axis != channel_axis:
            values = b.Transpose(values, perm=[1, 0])
        return self._cast(b, values, self._original.dtype)

    def _dequantized(self, b: Builder, *parts: Value | None, axis: int) -> Value:
        """`axis` is that of the channels."""
        if self.weight.block_size:
            return b.DequantizeLinear(*parts, axis=1 - axis, block_size=self.weight.block_size)
        return b.DequantizeLinear(*parts, axis=axis if self.weight.scale.shape else None)

    def _cast(self, b: Builder, values: Value, dtype: np.dtype[Any] | None) -> Value:
        return values if dtype is None or dtype == self._floats else b.Cast(values, to=onnx_dtype(dtype))
