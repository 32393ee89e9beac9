"""Constant folding that does not make the file larger."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from graphq.ir import Graph, Model, Node, Tensor, Value
from graphq.numerics import ROUNDING
from graphq.passes.prepare.editing import is_only_reader, only_renames, splice
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder
from graphq.runtime.folding import can_evaluate, evaluate, result_bytes

_BYTES_OF_A_NODE = 256
"""About what a node and its names take in a file, and so what folding it may add in constants."""


@register
@dataclass
class FoldConstants(Pass):
    """Compute what does not depend on the inputs, unless storing it would make the file larger.

    So a Transpose of a weight is folded only if nothing else reads the weight, and a Tile or Expand
    only if its result is tiny. Constant nodes become stored constants, sizes that are fixed become
    numbers, and an If with a constant condition becomes its branch. Quantizers, random operators and
    unknown ones are never folded. `widen_floats` also folds a Cast of a 16-bit weight to float32.
    """

    widen_floats: bool = False
    keeps = ROUNDING

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        changed = False
        # Folding one reader of a constant can leave another, met earlier, as its last.
        while True:
            for value in model.graph.all_values():
                value.forget_type()  # earlier rewrites may have made more of it known
            if not self._fold_graph(model.graph):
                return changed
            changed = True

    def _fold_graph(self, graph: Graph) -> bool:
        changed, sizes = False, set[Value]()
        for node in graph.nodes:
            if node not in graph or not graph.is_used(node):
                continue
            if node.is_op("Shape", "Size") or not sizes.isdisjoint(node.inputs):
                sizes.update(value for value in node.outputs if value.type.elements is not None)
            if self._take_branch(node):
                changed = True
            elif node.subgraphs:
                changed |= any([self._fold_graph(subgraph) for subgraph in node.subgraphs])  # noqa: C419
            elif node.is_op("Identity") and node.input(0).const is not None:
                if not only_renames(node):
                    Builder(node, self.name).replace(node.outputs, [node.input(0)])
                    changed = True
            elif tensors := (node.outputs[0] in sizes and _fixed_sizes(node.output)) or self._results(node):
                builder = Builder(node, self.name)
                builder.replace(node.outputs, [builder.constant(tensor) for tensor in tensors])
                changed = True
        return changed

    def _take_branch(self, node: Node) -> bool:
        if not node.is_op("If") or (condition := node.input(0).const) is None or condition.size != 1:
            return False
        splice(node.attrs["then_branch" if condition.numpy().item() else "else_branch"], node, {}, self.name)
        return True

    def _results(self, node: Node) -> list[Tensor] | None:
        if node.is_op("Constant"):
            return None if node.output.const is None else [node.output.const]
        if not can_evaluate(node) or (size := result_bytes(node)) is None:
            return None
        dying = (value.const for value in set(node.inputs) if value and is_only_reader(node, value))
        freed = sum(tensor.nbytes for tensor in dying if tensor)
        if self.widen_floats and _widens_floats(node):
            freed *= 2
        return evaluate(node) if size <= freed + _BYTES_OF_A_NODE else None


def _fixed_sizes(value: Value) -> list[Tensor] | None:
    elements = value.type.elements or ()
    if not all(isinstance(element, int) for element in elements):
        return None
    return [Tensor(np.array(elements, value.dtype).reshape(-1 if value.rank else ()))]


def _widens_floats(node: Node) -> bool:
    is_narrow = node.is_op("Cast", "CastLike") and node.input(0).dtype in (np.float16, ml_dtypes.bfloat16)
    return is_narrow and node.output.dtype == np.float32
