"""Carrying out a plan, one layer at a time."""

import numpy as np
import onnx

from graphq.calibrate.layers import Layer
from graphq.dialects.qdq import qparams_of
from graphq.formats.onnx.messages import onnx_dtype
from graphq.ir import Array, Graph, Node, Tensor, Value
from graphq.numerics import QParams
from graphq.passes.quantize.layer_edits import add_to_bias, put_after, set_operand
from graphq.plan import LayerPlan, TablePlan
from graphq.protos.recipe_pb2 import Target
from graphq.rewrite import Builder


class Editor:
    """Remembers what it has stored and quantized, so that readers of one tensor share its codes."""

    def __init__(self, target: Target, made_by: str) -> None:
        self._target, self._made_by = target, made_by
        self._stored_codes: dict[Value, list[Value]] = {}
        self._quantized: dict[tuple[Graph, Value, QParams | None], tuple[Value, ...]] = {}

    def quantize_result(self, value: Value, grid: QParams) -> None:
        b = Builder(value.producer or value.users[0], self._made_by)
        put_after(b, value, b.DQ(b.Q(value, grid), grid))

    def quantize_layer(self, layer: Layer, plan: LayerPlan) -> None:
        node, weight = layer.node, plan.weight
        if weight.bias_correction is not None and (layer.bias or not node.is_op("MatMul")):
            add_to_bias(layer, weight.bias_correction, self._made_by)
        b = Builder(node, self._made_by)
        codes = self._codes(layer.stored, weight.codes.numpy(), layer.perm)
        if layer.perm is not None:
            codes = b.Transpose(codes, perm=list(layer.perm))
        if plan.input is None:
            b.replace([node.output], [self._dynamic_product(b, layer, codes, weight.grid)])
            return
        set_operand(b, node, 1 - layer.weight_index, self._on_grid(b, layer.input, plan.input))
        dequantized = b.DQ(codes, weight.grid)
        is_outer = layer.stored.graph is not b.graph
        if is_outer and plan.input.dtype.itemsize > 1 and self._target.operators != Target.QDQ:
            # ONNX Runtime would repack the codes for a weight-only kernel, and fail to find them from here.
            dequantized = b.Sum(dequantized)
        set_operand(b, node, layer.weight_index, dequantized)
        if (bias := node.optional_input(2)) is not None and not self._target.float_bias:
            scale = plan.input.scale * weight.grid.scale
            grid = QParams(scale, np.zeros(scale.shape, np.int32), None if weight.grid.per_tensor else 0)
            stored = b.constant(grid.quantize(bias.numpy()), hint=f"{bias.name}/codes")
            set_operand(b, node, 2, b.DequantizeLinear(stored, scale, axis=grid.axis))

    def quantize_lookup(self, node: Node, plan: TablePlan) -> None:
        """Rows are looked up first and scaled after, so that the table is never dequantized whole."""
        table, indices = node.input(0), node.input(1)
        b = Builder(node, self._made_by)
        rows = b.Cast(b.Gather(self._codes(table, plan.codes.numpy()), indices), to=onnx.TensorProto.FLOAT)
        if (zero_point := plan.grid.zero_point.astype(np.float32)).any():
            rows = b.Sub(rows, b.Gather(zero_point[:, None], indices))
        rows = b.Mul(rows, b.Gather(plan.grid.scale[:, None], indices))
        if plan.column_scale is not None:
            rows = b.Mul(rows, plan.column_scale.astype(np.float32))
        if table.dtype is not None and table.dtype != np.float32:
            rows = b.Cast(rows, to=onnx_dtype(table.dtype))
        b.replace([node.output], [rows])

    def keep_float(self, node: Node) -> None:
        """ONNX Runtime quantizes a float weight that it finds between quantizers, and lets it saturate.

        A Sum of one operand is a copy that it does not see through.
        """
        b = Builder(node, self._made_by)
        set_operand(b, node, 0, b.Sum(node.input(0)))

    def _codes(self, stored: Value, codes: Array, perm: tuple[int, ...] | None = None) -> Value:
        """Stored beside the float weight, and laid out like it, so that tied weights stay tied."""
        codes = codes if perm is None else codes.transpose(np.argsort(perm))
        known = self._stored_codes.setdefault(stored, [])
        for value in known:
            if value.dtype == codes.dtype and np.array_equal(value.numpy(), codes):
                return value
        known.append(stored.graph.constant(Tensor(codes), f"{stored.name}/codes"))
        return known[-1]

    def _on_grid(self, b: Builder, value: Value, grid: QParams) -> Value:
        existing = value.made_by("DequantizeLinear")
        if existing is not None and qparams_of(existing) == grid:
            return value if value.graph is b.graph else b.DQ(existing.input(0), grid)
        key = (b.graph, value, grid)
        if key not in self._quantized:
            self._quantized[key] = (b.DQ(b.Q(value, grid), grid),)
        return self._quantized[key][0]

    def _dynamic_product(self, b: Builder, layer: Layer, codes: Value, grid: QParams) -> Value:
        key = (b.graph, layer.input, None)
        if key not in self._quantized:
            self._quantized[key] = b.node("DynamicQuantizeLinear", layer.input, outputs=3).outputs
        x, x_scale, x_zero_point = self._quantized[key]
        if layer.channel_axis == 0:
            codes = b.Transpose(codes, perm=[1, 0])
        sums = b.Cast(b.MatMulInteger(x, codes, x_zero_point, grid.zero_point), to=onnx.TensorProto.FLOAT)
        product = b.Mul(sums, b.Mul(x_scale, grid.scale))
        bias = layer.node.optional_input(2)
        return product if bias is None else b.Add(product, bias)
