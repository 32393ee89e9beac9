"""Each region that a back end takes becomes a local function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphq.errors import InputError
from graphq.formats.onnx.messages import canonical_domain
from graphq.ir import Graph, Model, Node, Op
from graphq.numerics import EXACT
from graphq.passes.partition.regions import find_stages, node_test
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder
from graphq.rewrite.editing import prune
from graphq.rewrite.outlining import outline, unused_ops

_STEM = "Region"


@register
@dataclass
class Partition(Pass):
    """Group the nodes that a back end takes into the largest acyclic regions, each a local function.

    `takes` lists operators, as in `[Conv, Relu, "acme.*"]`; in Python it may be a test of a node. The
    functions are `Region`, `Region_1` and so on, in `domain`. A region of fewer than `min_nodes` is left.
    """

    takes: Sequence[str] | Callable[[Node], bool] = ()
    domain: str = "backend"
    min_nodes: int = 1
    keeps = EXACT

    def apply(self, model: Model) -> bool:
        accepts = node_test(self.takes)
        if not canonical_domain(self.domain) or model.format != "onnx":
            raise InputError("regions become functions only in an ONNX model, and in a domain of your own")

        def is_taken(node: Node) -> bool:
            is_region = node.op.domain == self.domain and node.op.name.partition("_")[0] == _STEM
            return not is_region and accepts(node)

        changed, pending = prune(model.graph), [model.graph]
        while pending:
            graph = pending.pop()
            changed |= self._outline_regions(graph, is_taken)
            pending += [subgraph for node in graph.nodes for subgraph in node.subgraphs]
        return changed

    def _outline_regions(self, graph: Graph, takes: Callable[[Node], bool]) -> bool:
        regions = [stage for stage in find_stages(graph, takes, self.min_nodes) if stage.taken]
        functions = graph.context.functions
        names = unused_ops(Op(self.domain, _STEM), functions)
        for nodes, results, _ in regions:
            function, operands = outline(nodes, results, next(names))
            functions.append(function)
            b = Builder(nodes[-1], self.name, nodes)
            call = b.node(function.op, *operands, outputs=len(results))
            b.replace(results, call.outputs)
            call.name = graph.context.fresh_name(function.op.name)
        return bool(regions)
