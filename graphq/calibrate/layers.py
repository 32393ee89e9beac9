"""The nodes that multiply by a stored weight, and the tables that are looked up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphq.ir import Array, Model, Node, Value
from graphq.ir.types import is_float
from graphq.rewrite.guards import only_reader

LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

_FEWEST_TABLE_ROWS = 16
_NARROWEST_TABLE = 8
"""Below these, a scale for each row takes back what the codes save."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or matrix product of an activation and a float weight.

    The weight may reach the node through a Cast and a Transpose. `stored` is the constant behind
    them, which other layers and lookups may share; `perm` turns it into the operand.
    """

    node: Node
    weight_index: int
    stored: Value
    perm: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return self.node.label

    @property
    def input(self) -> Value:
        return self.node.input(1 - self.weight_index)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weight, as the node reads it."""
        assert self.stored.const is not None
        shape = self.stored.const.shape
        return shape if self.perm is None else tuple(shape[axis] for axis in self.perm)

    def weight(self) -> Array:
        """As the node reads it, in float32. This decodes the tensor."""
        weight = self.stored.numpy().astype(np.float32, copy=False)
        return weight if self.perm is None else weight.transpose(self.perm)

    @property
    def owns_weight(self) -> bool:
        """Whether nothing else reads the weight, so that changing it does not store it twice."""
        value = self.node.input(self.weight_index)
        while _read_once(value):
            if value is self.stored or value.producer is None:
                return True
            value = value.producer.input(0)
        return False

    @property
    def is_conv(self) -> bool:
        return self.node.is_op("Conv")

    @property
    def is_linear(self) -> bool:
        """Whether it multiplies each row of its input by one matrix."""
        plain = self.weight_index == 1 and len(self.shape) == 2 and not self.node.attrs.get("transA")
        return plain and self.node.is_op("Gemm", "MatMul")

    @property
    def input_channels(self) -> int:
        """Of a linear or Conv layer."""
        return self.shape[1] * self.groups if self.is_conv else self.shape[1 - (self.channel_axis or 0)]

    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1))

    @property
    def channel_axis(self) -> int | None:
        """The weight's axis of output channels, if runtimes can scale by it."""
        if self.node.is_op("Conv", "ConvTranspose"):
            return 0 if self.is_conv else 1
        if self.weight_index == 1 and len(self.shape) == 2:
            return 0 if self.node.attrs.get("transB") else 1
        return None

    @property
    def stored_channel_axis(self) -> int:
        """The axis of output channels in `stored`, whether or not runtimes can scale by it."""
        rank, axis = len(self.shape), self.channel_axis
        if axis is None:  # a stack of matrices, or a left operand, whose rows are its channels
            by_rows = self.weight_index == 0 and not self.node.attrs.get("transA")
            axis = max(rank - 2, 0) if by_rows else rank - 1
        return axis if self.perm is None else self.perm[axis]

    @property
    def pair_axis(self) -> int | None:
        """The weight's axis along which integer kernels add neighbours, if it is a single axis."""
        if self.is_conv:
            return None if self.shape[1] % 2 else 1
        return (
            None if self.channel_axis is None or self.node.is_op("ConvTranspose") else 1 - self.channel_axis
        )

    @property
    def is_depthwise(self) -> bool:
        return self.is_conv and self.shape[0] == self.groups > 1 and self.shape[1] == 1

    def to_matrices(self, weight: Array) -> Array:
        """A linear or Conv layer's weight as [group, inputs, outputs], to multiply the layer's rows by."""
        if self.is_conv:
            return weight.reshape(self.groups, len(weight) // self.groups, -1).swapaxes(1, 2)
        return (weight.T if self.channel_axis == 0 else weight)[None]

    def from_matrices(self, matrices: Array) -> Array:
        if self.is_conv:
            return matrices.swapaxes(1, 2).reshape(self.shape)
        return (matrices.swapaxes(1, 2) if self.channel_axis == 0 else matrices).squeeze(0)

    @property
    def bias(self) -> tuple[Node, int] | None:
        """The node and operand that add a constant to each output channel: its own, or an Add after it."""
        if self.node.optional_input(2) is not None:
            return (self.node, 2) if self._is_bias(self.node.input(2)) else None
        user = self.node.output.sole_user
        if self.is_linear and user is not None and user.is_op("Add"):
            return next(((user, index) for index in (0, 1) if self._is_bias(user.input(index))), None)
        return None

    def _is_bias(self, value: Value) -> bool:
        return value.const is not None and value.const.size in (1, *value.const.shape[-1:])


def layer_of(node: Node) -> Layer | None:
    if not node.is_op(*LAYER_OPS) or len(node.inputs) < 2:
        return None
    for index in (1, 0) if node.is_op("Gemm", "MatMul") else (1,):
        value, perm = node.input(index), None
        while (carrier := value.made_by("Cast", "Transpose")) is not None and _may_be_float(value):
            value = carrier.input(0)
            if carrier.is_op("Transpose"):
                step = carrier.attrs.get("perm") or range(value.rank or 0)[::-1]
                perm = tuple(step) if perm is None else tuple(step[axis] for axis in perm)
        if _is_float_constant(value) and node.input(1 - index).const is None:
            return Layer(node, index, value, perm)
    return None


def find_layers(model: Model) -> list[Layer]:
    """In running order, those of subgraphs last."""
    return [layer for node in model.graph.all_nodes() if (layer := layer_of(node)) is not None]


def find_lookups(model: Model) -> list[Node]:
    """The Gather nodes that read rows of an embedding table."""
    lookups = []
    for node in model.graph.all_nodes():
        if (
            node.is_op("Gather")
            and node.attrs.get("axis", 0) == 0
            and _is_float_constant(table := node.input(0))
        ):
            match table.shape:
                case (int(rows), int(width)) if rows >= _FEWEST_TABLE_ROWS and width >= _NARROWEST_TABLE:
                    lookups.append(node)
    return lookups


def _may_be_float(value: Value) -> bool:
    return value.dtype is None or is_float(value.dtype)


def _is_float_constant(value: Value) -> bool:
    return value.const is not None and value.const.size > 0 and _may_be_float(value)


def _read_once(value: Value) -> bool:
    reader = only_reader(value)
    return reader is not None and reader.inputs.count(value) == 1
