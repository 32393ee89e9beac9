"""The operands of a quantized layer, in the form that ONNX's integer operators take."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.qdq import qparams_of
from graphq.ir import Array, LazyTensor, Value
from graphq.numerics import QParams
from graphq.passes.qdq.movement import is_8_bit
from graphq.passes.qdq.weights import transposed_qparams, transposed_tensor
from graphq.rewrite import Builder
from graphq.rewrite.editing import producer


class Operand(NamedTuple):
    quantized: Value
    qparams: QParams

    @property
    def scale(self) -> Array:
        return self.qparams.scale.astype(np.float32)

    @property
    def zero_point(self) -> Array:
        """A scalar wherever the channels agree, since not every kernel takes a vector."""
        points = self.qparams.zero_point
        return np.asarray(points.flat[0]) if (points == points.flat[0]).all() else points

    def varies_only_along(self, axis: int | None) -> bool:
        """Whether the operand is 8-bit, and quantized per tensor or along `axis`."""
        qparams, rank = self.qparams, self.quantized.rank or 0
        if not is_8_bit(qparams) or qparams.block_size:
            return False
        return qparams.axis is None or (axis is not None and rank >= 2 and qparams.axis % rank == axis % rank)

    def stored_as(self, b: Builder, dtype: np.dtype[Any]) -> Operand:
        """A constant's values in the other 8-bit type. Flipping the top bit shifts each by 128."""
        tensor, qparams = self.quantized.const, self.qparams
        if tensor is None or tensor.dtype == dtype:
            return self

        def shifted(quantized: Array) -> Array:
            return np.asarray(quantized.view(np.uint8) ^ np.uint8(0x80)).view(dtype)

        quantized = LazyTensor(dtype, tensor.shape, lambda: shifted(tensor.numpy()))
        return Operand(
            b.constant(quantized, hint=self.quantized.name),
            replace(qparams, zero_point=shifted(qparams.zero_point)),
        )

    def transposed(self, b: Builder) -> Operand:
        """A matrix's transpose. A weight that something else reads is not stored a second time."""
        quantized, swap = self.quantized, [1, 0]
        reader = quantized.sole_user
        if quantized.const is not None and reader is not None and reader.output.sole_user is not None:
            swapped = b.constant(transposed_tensor(quantized.const, swap), hint=quantized.name)
        else:
            swapped = b.Transpose(quantized, perm=swap)
        return Operand(swapped, transposed_qparams(self.qparams, swap))


def factors(b: Builder, product: Value, left: Operand, right: Operand) -> tuple[Operand, Operand]:
    """The two factors of a MatMul or a Gemm, after the latter's transpositions."""
    node = producer(product)
    return (
        left.transposed(b) if attribute(node, "transA") else left,
        right.transposed(b) if attribute(node, "transB") else right,
    )


def stored_values(value: Value) -> Array | None:
    """The contents of a constant, or of a dequantized one."""
    if value.const is not None:
        return value.numpy()
    node = value.made_by("DequantizeLinear")
    if node is None or node.input(0).const is None or (qparams := qparams_of(node)) is None:
        return None
    # In float64, so that the integers of an int32 bias can be recovered exactly.
    scale, zero_point = qparams.broadcast(node.input(0).numpy().shape)
    return np.asarray((node.input(0).numpy().astype(np.float64) - zero_point.astype(np.float64)) * scale)
