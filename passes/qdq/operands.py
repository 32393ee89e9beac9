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
from graphq.passes.qdq.weights import transposed_grid, transposed_tensor
from graphq.rewrite import Builder
from graphq.rewrite.editing import producer


class Operand(NamedTuple):
    codes: Value
    grid: QParams

    @property
    def scale(self) -> Array:
        return self.grid.scale.astype(np.float32)

    @property
    def zero_point(self) -> Array:
        """A scalar wherever the channels agree, since not every kernel takes a vector."""
        points = self.grid.zero_point
        return np.asarray(points.flat[0]) if (points == points.flat[0]).all() else points

    def varies_only_along(self, axis: int | None) -> bool:
        """Whether the codes are 8-bit, with one grid in all or one for each index along `axis`."""
        grid, rank = self.grid, self.codes.rank or 0
        if not is_8_bit(grid) or grid.block_size:
            return False
        return grid.axis is None or (axis is not None and rank >= 2 and grid.axis % rank == axis % rank)

    def stored_as(self, b: Builder, dtype: np.dtype[Any]) -> Operand:
        """A constant's values in the other 8-bit type. Flipping the top bit shifts a code by 128."""
        tensor, grid = self.codes.const, self.grid
        if tensor is None or tensor.dtype == dtype:
            return self

        def shifted(codes: Array) -> Array:
            return np.asarray(codes.view(np.uint8) ^ np.uint8(0x80)).view(dtype)

        codes = LazyTensor(dtype, tensor.shape, lambda: shifted(tensor.numpy()))
        return Operand(
            b.constant(codes, hint=self.codes.name), replace(grid, zero_point=shifted(grid.zero_point))
        )

    def transposed(self, b: Builder) -> Operand:
        """A matrix's transpose. A weight that something else reads is not stored a second time."""
        codes, swap = self.codes, [1, 0]
        reader = codes.sole_user
        if codes.const is not None and reader is not None and reader.output.sole_user is not None:
            swapped = b.constant(transposed_tensor(codes.const, swap), hint=codes.name)
        else:
            swapped = b.Transpose(codes, perm=swap)
        return Operand(swapped, transposed_grid(self.grid, swap))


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
    if node is None or node.input(0).const is None or (grid := qparams_of(node)) is None:
        return None
    # In float64, so that the codes of an int32 bias can be recovered exactly.
    scale, zero_point = grid.broadcast(node.input(0).numpy().shape)
    return np.asarray((node.input(0).numpy().astype(np.float64) - zero_point.astype(np.float64)) * scale)
