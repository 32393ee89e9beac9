"""Computing only the rows that are read."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from graphq.dialects import attribute
from graphq.dialects.onnx import integers
from graphq.formats.onnx.inference.symbols import TO_THE_END
from graphq.ir import Model, Node, Value
from graphq.numerics import ROUNDING
from graphq.passes.speed.rows import Sources, sources_along
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder
from graphq.rewrite.editing import stage


class _Cut(NamedTuple):
    """x[start:end] along one axis."""

    axis: int
    start: int
    end: int
    drops_axis: bool = False


class _Member(NamedTuple):
    axis: int
    sources: Sources


@register
@dataclass
class HoistSlices(Pass):
    """Move a Slice, or a Gather of one position, ahead of the operators that treat each row on its own.

    A classifier that reads one token then computes only that token in its last block, from the query
    projection on. It crosses elementwise operators, normalizations, softmax, matrix products and changes
    of layout, and stops at any value that something else reads in full. Run `optimize` first, because
    a leftover Shape node is such a reader.
    """

    keeps = ROUNDING

    def apply(self, model: Model) -> bool:
        changed = False
        for node in reversed(model.graph.all_nodes()):
            if node in node.graph and (cut := _cut_made_by(node)) and node.graph.is_used(node):
                region = _region(node, cut.axis)
                if not all(member.is_op("Reshape", "Transpose") for member in region):
                    self._hoist(node, cut, region)
                    changed = True
        return changed

    def _hoist(self, root: Node, cut: _Cut, region: dict[Node, _Member]) -> None:
        b = Builder(root, self.name, [root, *region])
        narrowed: dict[Node, Node] = {}

        @cache
        def narrow(value: Value, axis: int) -> Value:
            if value.producer in narrowed:
                return narrowed[value.producer].output
            return stage(b, "Slice", value, starts=[cut.start], ends=[cut.end], axes=[axis]).output

        for node, (axis, sources) in reversed(region.items()):
            operands = list(node.inputs)
            for index, own_axis in sources.items():
                operands[index] = narrow(node.input(index), own_axis)
            if node.is_op("Reshape"):
                target = [0] * (axis + 1) + list(node.output.shape or ())[axis + 1 :]
                narrowed[node] = stage(b, "Reshape", narrow(node.input(0), axis), shape=target)
            else:
                narrowed[node] = b.like(node, *operands)
        result = narrow(root.input(0), cut.axis)
        if cut.drops_axis:
            result = stage(b, "Squeeze", result, axes=[cut.axis]).output
        b.replace(root.outputs, [result])
        for old, new in narrowed.items():
            new.name = old.name or new.name


def _cut_made_by(node: Node) -> _Cut | None:
    """The cut that a node makes.

    None unless the node keeps at most half of an axis, or a fixed number of rows of one that varies.
    """
    cut = _gathered(node) if node.is_op("Gather") else _sliced(node) if node.is_op("Slice") else None
    if cut is None or not (shape := node.input(0).shape):
        return None
    size = shape[cut.axis]
    if isinstance(size, int):
        pays = 0 < 2 * len(range(size)[cut.start : cut.end]) <= size
    else:
        pays = cut.start < 0 or 0 <= cut.end < TO_THE_END
    return cut._replace(axis=cut.axis % len(shape)) if pays else None


def _gathered(node: Node) -> _Cut | None:
    indices = node.input(1).const
    if indices is None or indices.shape not in ((), (1,)):
        return None
    index = indices.numpy().item()
    return _Cut(attribute(node, "axis"), index, index + 1 or 2**63 - 1, drops_axis=not indices.shape)


def _sliced(node: Node) -> _Cut | None:
    starts, ends, axes = integers(node, "starts"), integers(node, "ends"), integers(node, "axes", [0])
    if not (starts and ends and axes) or len(starts) > 1 or integers(node, "steps", [1]) != [1]:
        return None
    return _Cut(axes[0], starts[0], ends[0])


def _region(root: Node, axis: int) -> dict[Node, _Member]:
    """The nodes of which only the cut is needed, each before those that feed it."""
    members = {root: _Member(axis, {0: axis})}
    pending = [root.input(0)]
    while pending:
        value = pending.pop()
        node = value.producer
        if node is None or node in members or node.graph is not root.graph or value.index or value.is_output:
            continue
        # A value with several readers comes up again as each of them joins.
        wanted = {
            members[user].sources.get(index) if user in members else None
            for user in value.users
            for index, operand in enumerate(user.inputs if user in members else [value])
            if operand is value
        }
        own_axis = wanted.pop()
        if not wanted and own_axis is not None and (sources := sources_along(node, own_axis)):
            members[node] = _Member(own_axis, sources)
            pending += map(node.input, sources)
    del members[root]
    return members
