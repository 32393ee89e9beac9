"""The qparams of a QuantizeLinear or DequantizeLinear node."""

from collections.abc import Hashable
from weakref import WeakKeyDictionary

import numpy as np
import onnx

from graphq.ir import Node, Op, Tensor, Value
from graphq.numerics import QParams

QUANTIZE = Op("", "QuantizeLinear")
DEQUANTIZE = Op("", "DequantizeLinear")


_known: WeakKeyDictionary[Tensor, dict[Hashable, QParams]] = WeakKeyDictionary()
"""A cache of per-tensor qparams by their scale: a Q shares them with its DQs, and rules ask often."""


def qparams_of(node: Node) -> QParams | None:
    """The node's qparams, if they are constant, of an integer type, and applied in the scale's type."""
    scale, zero_point = node.optional_input(1), node.optional_input(2)
    if scale is None or scale.const is None or (zero_point is not None and zero_point.const is None):
        return None
    if zero_point is None or scale.const.size != 1:
        return _read_qparams(node, scale, zero_point)
    cached = _known.setdefault(scale.const, {})
    key = (zero_point.const, node.op, *node.attrs.items()) if node.attrs else zero_point.const
    if key not in cached and (qparams := _read_qparams(node, scale, zero_point)) is not None:
        cached[key] = qparams
    return cached.get(key)


def _read_qparams(node: Node, scale: Value, zero_point: Value | None) -> QParams | None:
    named = node.attrs.get("output_dtype")
    output_dtype = onnx.helper.tensor_dtype_to_np_dtype(named) if named else None
    scales = scale.numpy()
    if zero_point is not None:
        zero_points = zero_point.numpy()
    elif node.op == QUANTIZE:
        zero_points = np.zeros(scales.shape, np.uint8 if output_dtype is None else output_dtype)
    elif (stored := node.input(0).dtype) is not None:
        zero_points = np.zeros(scales.shape, stored)
    else:
        return None
    converts = node.op == DEQUANTIZE and output_dtype is not None and output_dtype != scales.dtype
    if converts or node.attrs.get("precision") or zero_points.size != scales.size:
        return None
    if not zero_points.dtype.type.__name__.startswith(("int", "uint")):
        return None
    block_size = node.attrs.get("block_size", 0)
    if scales.size == 1 and not block_size:
        return QParams(scales.reshape(()), zero_points.reshape(()))
    return QParams(scales, zero_points, node.attrs.get("axis", 1), block_size)
