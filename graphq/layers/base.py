"""What the quantizer knows of a node with stored weights, whatever its operator."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from graphq.ir import Array, Model, Node, Tensor, Value
from graphq.ir.types import is_float
from graphq.numerics import QParams
from graphq.plugins import import_plugins
from graphq.rewrite import Builder
from graphq.rewrite.guards import only_reader


@dataclass(frozen=True, eq=False)
class WeightView:
    """A float constant as one operand of a node sees it, perhaps through Casts and Transposes."""

    operand: Value
    index: int
    stored: Value
    """The constant, which other layers may share."""
    tensor: Tensor
    perm: tuple[int, ...] | None
    """Turns the constant into the operand."""
    channel_axis: int
    """The operand's axis of output channels."""

    @classmethod
    def at(cls, node: Node, index: int, channel_axis: int) -> WeightView | None:
        if (operand := node.optional_input(index)) is None:
            return None
        value, perm = operand, None
        while (carrier := value.made_by("Cast", "Transpose")) is not None and _may_be_float(value):
            value = carrier.input(0)
            if carrier.is_op("Transpose"):
                step = carrier.attrs.get("perm") or range(value.rank or 0)[::-1]
                perm = tuple(step) if perm is None else tuple(step[axis] for axis in perm)
        tensor = value.const
        if tensor is None or not (tensor.size and tensor.shape and _may_be_float(value)):
            return None
        return cls(operand, index, value, tensor, perm, channel_axis % len(tensor.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the operand."""
        shape = self.tensor.shape
        return shape if self.perm is None else tuple(shape[axis] for axis in self.perm)

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis]

    @property
    def stored_channel_axis(self) -> int:
        return self.channel_axis if self.perm is None else self.perm[self.channel_axis]

    @property
    def is_private(self) -> bool:
        """Whether nothing else reads the weight, so that changing it does not store it twice."""
        value = self.operand
        while (reader := only_reader(value)) is not None and reader.inputs.count(value) == 1:
            if value is self.stored or value.producer is None:
                return True
            value = value.producer.input(0)
        return False

    def numpy(self) -> Array:
        """The operand in float32. This decodes the tensor."""
        return self.as_operand(self.tensor.numpy().astype(np.float32, copy=False))

    def as_operand(self, stored: Array) -> Array:
        """An array that is laid out like the constant, laid out like the operand."""
        return stored if self.perm is None else stored.transpose(self.perm)

    def as_stored(self, operand: Array) -> Array:
        """An array that is laid out like the operand, laid out like the constant."""
        return operand if self.perm is None else operand.transpose(np.argsort(self.perm))


class Window(NamedTuple):
    """How a layer cuts a value into the rows that it multiplies. Layers that do so alike share rows."""

    value: str
    channels: int
    kernel: tuple[int, ...] | None = None
    """None if the channels are last, and a row is one position. Otherwise a row is a patch."""
    dilations: tuple[int, ...] = ()
    channels_last: bool = False
    """Whether a value that is cut into patches has its channels last. If not, they are second."""

    @property
    def channel_axis(self) -> int:
        return -1 if self.kernel is None or self.channels_last else 1


@dataclass(frozen=True, eq=False)
class Layer:
    """A node with stored weights. A subclass names its operators, and says where the weights are.

    That is enough for every scheme that only stores weights. A layer with one weight also runs between
    quantizers, on a target whose `layer_ops` has its operator.
    """

    node: Node
    weights: tuple[WeightView, ...]

    ops: ClassVar[tuple[str, ...]] = ()
    """Each as NAME, or DOMAIN.NAME."""
    weight_axes: ClassVar[Mapping[int, int]] = {}
    """The position of each weight among the operands, with its axis of output channels."""
    bias_index: ClassVar[int] = 2
    """The position of its own bias among the operands."""

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        """The node as a layer, if it has a stored weight."""
        views = [WeightView.at(node, index, axis) for index, axis in cls.weight_axes.items()]
        return cls(node, weights) if (weights := tuple(filter(None, views))) else None

    @property
    def name(self) -> str:
        return self.node.label

    @property
    def weight(self) -> WeightView:
        """The first."""
        return self.weights[0]

    @property
    def input_index(self) -> int:
        return 0 if self.weight.index else 1

    @property
    def input(self) -> Value:
        return self.node.input(self.input_index)

    @property
    def bias(self) -> tuple[Node, int] | None:
        """The node and operand that add a constant to each output channel."""
        return None

    @property
    def has_channel_scales(self) -> bool:
        """Whether integer kernels take a scale for each of its output channels."""
        return True

    @property
    def pair_axis(self) -> int | None:
        """The weight's axis along which integer kernels add neighbours. None if any two may meet."""
        return None

    @property
    def can_saturate(self) -> bool:
        """Whether x86 kernels without VNNI add its products in 16 bits."""
        return True

    @property
    def window(self) -> Window | None:
        """How the layer reads its input.

        None unless the result is rows of the input times `to_matrices` of the weight.
        """
        return None

    @property
    def input_axis(self) -> int | None:
        """The first weight's axis that meets the input's features, if there is just one."""
        return None

    def standard_form(self, b: Builder) -> Value | None:
        """Its result by a Conv, Gemm or MatMul with the weight on the right, which integer kernels take."""
        return None

    @property
    def has_contrib_kernel(self) -> bool:
        """Whether a com.microsoft operator runs the whole layer in integers."""
        return False

    def contrib_kernel(self, b: Builder, weights: Sequence[tuple[Array, QParams]]) -> Node:
        """Stage that operator, given each weight's quantized values."""
        raise NotImplementedError

    def to_matrices(self, weight: Array) -> Array:
        """The first weight as [group, inputs, channels]."""
        return np.moveaxis(weight, self.weight.channel_axis, -1).reshape(1, -1, self.weight.channels)

    def from_matrices(self, matrices: Array) -> Array:
        shape, axis = self.weight.shape, self.weight.channel_axis
        return np.moveaxis(matrices.reshape(*shape[:axis], *shape[axis + 1 :], -1), -1, axis)

    def positions(self, input_shape: tuple[int, ...]) -> float:
        """How often one run multiplies by each element of the weight."""
        features = self.weight.shape[self.input_axis] if self.input_axis is not None else input_shape[-1:]
        return math.prod(input_shape) / max(int(np.prod(features)), 1)


_Kind = TypeVar("_Kind", bound=type[Layer])
_kinds: dict[str, type[Layer]] = {}


def register_layer(kind: _Kind) -> _Kind:
    """Decorate a subclass of `Layer`, so that the quantizer finds the weights of its operators."""
    _kinds.update(dict.fromkeys(kind.ops, kind))
    return kind


def layer_of(node: Node) -> Layer | None:
    kind = _kinds.get(str(node.op))
    return None if kind is None else kind.match(node)


def find_layers(model: Model) -> list[Layer]:
    """The model's layers in running order, those of subgraphs last."""
    import_plugins()
    return [layer for node in model.graph.all_nodes() if (layer := layer_of(node)) is not None]


def is_vector(value: Value | None) -> bool:
    """Whether it is a constant that varies along its last axis at most."""
    return value is not None and (x := value.const) is not None and x.size in (1, *x.shape[-1:])


def _may_be_float(value: Value) -> bool:
    return value.dtype is None or is_float(value.dtype)
