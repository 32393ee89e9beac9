"""Permuting whole regions of a graph, where that leaves fewer Transposes at their borders."""

from collections.abc import Iterator, Sequence

from networkx.utils import UnionFind

from graphq.ir import Graph, Model, Node, Value
from graphq.numerics import ROUNDING
from graphq.passes.layout.operators import Movable, movable
from graphq.passes.layout.permutations import (
    Perm,
    inverse,
    is_free,
    is_identity,
    keeps_order,
    merge_into_readers,
    perm_of,
)
from graphq.pipeline import Pass
from graphq.rewrite import Builder
from graphq.rewrite.editing import prune


class PermuteRegions(Pass):
    """Give each region the order of axes that saves the most Transposes, if any does."""

    keeps = ROUNDING  # a reduction adds in another order

    def apply(self, model: Model) -> bool:
        if model.format != "onnx" or not any(node.is_op("Transpose") for node in model.graph.all_nodes()):
            return False
        changed = prune(model.graph)  # a dead reader would keep the old form of a node alive
        for graph in list(model.graph.graphs()):
            for members in _regions(graph):
                region = _Region(members)
                perm = max(region.candidates(), key=region.saving, default=None)
                if perm is not None and region.saving(perm) > 0:
                    self._permute(members, perm)
                    changed = True
        return changed

    def _permute(self, members: Sequence[Movable], perm: Perm) -> None:
        """Put each node between Transposes. Those between two members cancel as the second is made."""
        for member in members:
            b = Builder(member.node, self.name)
            back, results = inverse(member.result_perm(perm)), member.stage(b, perm).outputs
            new = [x if is_identity(back) else b.Transpose(x, perm=list(back)) for x in results]
            b.replace(member.node.outputs, new)
            for value in new:
                merge_into_readers(value, self.name)


def _regions(graph: Graph) -> list[list[Movable]]:
    """Movable nodes of one rank that feed one another or share an operand, each list in running order."""
    members = list(filter(None, map(movable, graph.nodes)))
    sets: UnionFind[Node | Value] = UnionFind()
    for member in members:
        values = [*member.operands, *member.node.outputs]
        sets.union(member.node, *(x for x in values if x.rank == member.rank and x.const is None))
    regions: dict[Node | Value, list[Movable]] = {}
    for member in members:
        regions.setdefault(sets[member.node], []).append(member)
    return list(regions.values())


class _Region:
    def __init__(self, members: Sequence[Movable]) -> None:
        self._rank = members[0].rank
        self._nodes = {member.node for member in members}
        self._results = {value: member for member in members for value in member.node.outputs}
        operands = dict.fromkeys(value for member in members for value in member.operands)
        self._operands = [x for x in operands if x not in self._results or x.rank != self._rank]

    def candidates(self) -> list[Perm]:
        """The permutations that would cancel a Transpose at the border."""
        entering = (inverse(perm) for x in self._operands if (perm := perm_of(x.producer)))
        leaving = (perm for x in self._results for node in x.users if (perm := perm_of(node)))
        return [perm for perm in dict.fromkeys([*entering, *leaving]) if len(perm) == self._rank]

    def saving(self, perm: Perm) -> int:
        """How many fewer Transposes the graph has once the region is permuted."""
        saved = 0
        for value in self._operands:
            is_left_unread = not value.is_output and not any(self._outside_readers(value))
            saved += bool(value.made_by("Transpose") and is_left_unread) - (not is_free(value, perm))
        for value, member in self._results.items():
            if not is_identity(moved := member.result_perm(perm)):
                passed = ("Flatten", "Reshape", "Squeeze") if keeps_order(value.shape, moved) else ()
                readers = {perm_of(x) for x in self._outside_readers(value) if not x.is_op(*passed)}
                saved += (moved in readers) - (None in readers or value.is_output)
        return saved

    def _outside_readers(self, value: Value) -> Iterator[Node]:
        """A Shape does not count, since it can read past a Transpose."""
        is_inner = value.rank == self._rank
        return (x for x in value.users if not (is_inner and x in self._nodes) and not x.is_op("Shape"))
