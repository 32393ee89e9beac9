"""Leaving the opset in which ONNX Runtime has no QuantizeLinear and no DequantizeLinear."""

from dataclasses import dataclass

import numpy as np
import onnx

from graphq.dialects import attribute
from graphq.dialects.onnx import schema
from graphq.formats.onnx.messages import onnx_dtype
from graphq.ir import Model, Node, Value
from graphq.numerics import EXACT
from graphq.passes.prepare.conversion import changed_nodes
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder

_OPSET_WITHOUT_KERNELS = 28
_OPSET_WITH_KERNELS = 27


@register
@dataclass
class DowngradeOpset(Pass):
    """Lower opset 28, for which ONNX Runtime has no quantization kernels, to 27.

    A model stays as it is if it has local functions, or needs a type that an operator gained in 28.
    """

    keeps = EXACT

    def apply(self, model: Model) -> bool:
        if model.format != "onnx" or model.opsets.get("") != _OPSET_WITHOUT_KERNELS or model.functions:
            return False
        nodes = changed_nodes(model.graph, _OPSET_WITH_KERNELS)
        if not all(map(_has_older_form, nodes)):
            return False
        for node in nodes:
            if node.is_op("SpaceToDepth", "SwiGLU"):
                b = Builder(node, self.name)
                b.replace(node.outputs, [_gated(b, node) if node.is_op("SwiGLU") else _to_depth(b, node)])
        model.opsets[""] = _OPSET_WITH_KERNELS
        return True


def _has_older_form(node: Node) -> bool:
    if (older := schema(node.op, _OPSET_WITH_KERNELS)) is None:
        return node.is_op("SwiGLU")
    dtypes = [None if value is None else value.dtype for value in (*node.inputs, *node.outputs)]
    if node.is_op("Mod") and not attribute(node, "fmod"):  # it took only integers
        return dtypes[0] is not None and dtypes[0].kind in "iu"
    allowed = {name for formal in (*older.inputs, *older.outputs) for name in formal.types}
    names = (onnx.TensorProto.DataType.Name(onnx_dtype(dtype)) for dtype in dtypes if dtype is not None)
    return all(f"tensor({name.lower()})" in allowed for name in names)


def _gated(b: Builder, node: Node) -> Value:
    return b.Mul(b.Swish(node.input(0), **node.attrs), node.input(1))


def _to_depth(b: Builder, node: Node) -> Value:
    """The older operator orders channels by block position first; the mode CRD wants that last."""
    size = node.attrs["blocksize"]
    result = b.SpaceToDepth(node.input(0), blocksize=size)
    if attribute(node, "mode") != "CRD":
        return result
    channels = b.Range(np.int64(0), b.Gather(b.Shape(result), 1), np.int64(1))
    return b.Gather(result, b.Reshape(b.Transpose(b.Reshape(channels, [size * size, -1])), [-1]), axis=1)
