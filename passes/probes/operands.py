"""What a quantized layer reads and gives, whether its operator takes floats or quantized values."""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from graphq.dialects.qdq import qparams_of
from graphq.ir import Array, Node, Shape, Tensor, Value
from graphq.ir.types import is_float
from graphq.numerics import QParams
from graphq.rewrite import Builder

_ARITHMETIC = {"Mul": np.multiply, "Sub": np.subtract}
_CARRIERS = ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Transpose", *_ARITHMETIC)


class Operand(NamedTuple):
    """A value that is used as it is or, if there is a `scale`, integers that stand for floats."""

    value: Value
    scale: Value | Array | None = None
    zero_point: Value | None = None
    axis: int | None = None
    unpacked: Tensor | None = None
    """The floats, if the value is packed in a way that only its operator reads."""

    @property
    def shape(self) -> Shape | None:
        return (self.unpacked or self.value).shape

    @property
    def float_dtype(self) -> np.dtype[Any] | None:
        is_decoded = self.scale is not None and not is_float(self.value.dtype)
        return np.dtype(np.float32) if is_decoded else (self.unpacked or self.value).dtype

    @property
    def bits(self) -> int:
        """The bits for each element, as it is stored."""
        if self.unpacked is not None:
            return int(self.value.users[0].attrs.get("bits", 4))
        source = self.quantized if self.quantized and has_quantized_type(self.quantized) else self.stored
        return int(ml_dtypes.iinfo(source.dtype).bits) if source and has_quantized_type(source) else 32

    def floats(self, b: Builder) -> Value:
        if self.unpacked is not None:
            return b.constant(self.unpacked)
        if self.scale is None:
            return self.value
        if (qparams := self.qparams) is not None and is_float(self.value.dtype):  # cast already
            trailing = 0 if qparams.axis is None else (self.value.rank or 0) - 1 - qparams.axis
            return b.Mul(self.value, qparams.scale.reshape(-1, *[1] * trailing).astype(self.value.dtype))
        if qparams is not None:
            return b.DQ(self.value, qparams)
        return b.DequantizeLinear(self.value, self.scale, self.zero_point, axis=self.axis)

    @property
    def quantized(self) -> Value | None:
        if self.scale is not None:
            return self.value
        node = self.value.made_by("DequantizeLinear")
        return node.input(0) if node else None

    @property
    def qparams(self) -> QParams | None:
        """None for a float, and for qparams that are computed as the model runs."""
        if self.scale is None:
            node = self.value.made_by("DequantizeLinear")
            return qparams_of(node) if node else None
        scale = contents(self.scale) if isinstance(self.scale, Value) else self.scale
        dtype = ((is_float(self.value.dtype) and self.stored) or self.value).dtype
        zero_point = contents(self.zero_point) if self.zero_point else np.zeros((), dtype)
        if scale is None or zero_point is None:
            return None
        if scale.size == 1:
            return QParams(scale.reshape(()), np.asarray(zero_point.flat[0]))
        return QParams(scale.ravel(), np.resize(zero_point, scale.size), self.axis)

    @property
    def quantizer(self) -> Node | None:
        quantized = self.quantized
        return quantized.made_by("QuantizeLinear", "DynamicQuantizeLinear") if quantized else None

    @property
    def stored(self) -> Value | None:
        """The constant behind the operand, if it does not depend on the model's inputs."""
        return stored_behind(self.value)

    @property
    def is_quantized(self) -> bool:
        stored = self.stored
        if stored is None or self.quantized is not None:
            return self.quantized is not None
        steps = _steps_to(self.value)
        return has_quantized_type(stored) or any(node.is_op("QuantizeLinear") for node in steps)

    def numpy(self) -> Array | None:
        """The floats of a stored operand. This decodes it."""
        values = self.unpacked.numpy() if self.unpacked else contents(self.value)
        if values is None or self.scale is None:
            return values
        return None if (qparams := self.qparams) is None else qparams.dequantize(values)


def has_quantized_type(value: Value) -> bool:
    return value.dtype is not None and "int" in value.dtype.name and value.dtype.itemsize <= 2


def stored_behind(value: Value) -> Value | None:
    steps = _steps_to(value)
    start = steps[0].input(0) if steps else value
    return start if start.const is not None else None


def contents(value: Value) -> Array | None:
    """The array of a constant, or of one that is decoded or rearranged as the model runs."""
    if (stored := stored_behind(value)) is None:
        return None
    array = stored.numpy()
    for node in _steps_to(value):
        if node.is_op("QuantizeLinear", "DequantizeLinear"):
            if (qparams := qparams_of(node)) is None:
                return None
            array = qparams.quantize(array) if node.is_op("QuantizeLinear") else qparams.dequantize(array)
        elif node.is_op("Transpose"):
            array = array.transpose(node.attrs.get("perm"))
        elif node.is_op("Reshape"):
            target = node.input(1).numpy()
            array = array.reshape([size or array.shape[axis] for axis, size in enumerate(target)])
        elif node.is_op(*_ARITHMETIC):
            if (other := contents(node.input(1))) is None:
                return None
            array = _ARITHMETIC[node.op.name](array, other)
        elif node.is_op("Cast"):
            array = array.astype(node.output.dtype)
    return array


def _steps_to(value: Value) -> list[Node]:
    """The nodes, first to last, through which a value comes with no other operands than constants."""
    steps = []
    while (node := value.made_by(*_CARRIERS)) and all(x is None or _is_fixed(x) for x in node.inputs[1:]):
        steps.append(node)
        value = node.input(0)
    return steps[::-1]


def _is_fixed(value: Value) -> bool:
    while node := value.made_by("Cast", "Reshape", "Transpose"):
        value = node.input(0)
    return value.const is not None
