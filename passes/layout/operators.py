"""The operators that can work on permuted operands, and how their parameters then change."""

from typing import Any, NamedTuple

import numpy as np

from graphq.dialects import Trait, attribute, has_trait
from graphq.dialects.onnx import integers, operand_position
from graphq.ir import Node, Value
from graphq.passes.layout.permutations import Perm, permuted
from graphq.rewrite import Builder

_FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS = 13


class Movable(NamedTuple):
    """A node that gives the same values, permuted, when its data operands are permuted."""

    node: Node
    rank: int
    data: tuple[int, ...]
    """The positions of the operands to permute."""
    axes: tuple[int, ...] = ()
    """The axes that its parameter names."""
    parameter: str = ""

    @property
    def operands(self) -> list[Value]:
        return [self.node.input(index) for index in self.data]

    def result_perm(self, perm: Perm) -> Perm:
        """How the results are permuted. A reduction may have dropped some axes."""
        if attribute(self.node, "keepdims") != 0:
            return perm
        kept = [axis for axis in perm if axis not in self.axes]
        return tuple(map(sorted(kept).index, kept))

    def stage(self, b: Builder, perm: Perm) -> Node:
        """Stage the node on permuted operands."""
        node = self.node
        views = {value: permuted(b, value, perm) for value in dict.fromkeys(self.operands)}
        operands: list[Any] = [views[x] if x and i in self.data else x for i, x in enumerate(node.inputs)]
        if not self.parameter:
            return b.like(node, *operands)
        moved: Any = [perm.index(axis) for axis in self.axes]
        if self.parameter == "pads":
            pads = integers(node, "pads") or []
            moved = [pads[side + axis] for side in (0, self.rank) for axis in perm]
        attrs, position = dict(node.attrs), operand_position(node.op, b.opset, self.parameter)
        if position is None:
            attrs[self.parameter] = moved[0] if self.parameter == "axis" else moved
        else:
            operands += [None] * (position + 1 - len(operands))
            operands[position] = np.array(moved, node.input(1).dtype if node.is_op("Slice") else np.int64)
        return b.node(node.op, *operands, outputs=len(node.outputs), **attrs)


def movable(node: Node) -> Movable | None:
    if not node.inputs or not node.outputs or node.subgraphs or "broadcast" in node.attrs:
        return None
    is_elementwise = has_trait(node.op, Trait.ELEMENTWISE) and not has_trait(node.op, Trait.STATEFUL)
    if not is_elementwise and (node.op.domain or not _may_move(node)):
        return None
    rank = node.output.rank if is_elementwise else node.input(0).rank
    if rank is None or rank < 2:
        return None
    takes_many = (is_elementwise and not node.is_op("Clip")) or node.is_op("Concat")
    data = tuple(index for index, value in enumerate(node.inputs) if value) if takes_many else (0,)
    if any(node.input(index).rank is None for index in data):
        return None
    if is_elementwise:
        return Movable(node, rank, data)
    parameter, axes = _parameter(node, rank)
    return None if axes is None else Movable(node, rank, data, tuple(a % rank for a in axes), parameter)


def _may_move(node: Node) -> bool:
    if node.is_op("Hardmax", "LogSoftmax", "Softmax"):
        return node.graph.context.opsets.get("", 1) >= _FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS
    if node.is_op("DequantizeLinear", "QuantizeLinear"):
        return not node.attrs.get("block_size")
    return node.op.name.startswith("Reduce") or node.is_op(
        "ArgMax", "ArgMin", "Concat", "Pad", "Slice", "Split"
    )


def _parameter(node: Node, rank: int) -> tuple[str, list[int] | None]:
    """The parameter that depends on the order of the axes, and the axes it names: None if unknown."""
    if node.is_op("DequantizeLinear", "QuantizeLinear") and node.input(1).shape in ((), (1,)):
        return "", []
    if node.is_op("Pad"):
        if node.optional_input(3) is not None:
            return "axes", integers(node, "axes")
        return "pads", None if integers(node, "pads") is None else []
    if node.is_op("Slice"):
        count = len(node.attrs["starts"]) if "starts" in node.attrs else (node.input(1).shape or (None,))[0]
        return "axes", integers(node, "axes", range(count) if isinstance(count, int) else None)
    if node.op.name.startswith("Reduce"):
        return "axes", integers(node, "axes") or None
    axis = attribute(node, "axis")
    return "axis", None if axis is None else [axis]
