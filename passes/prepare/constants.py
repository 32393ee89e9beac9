"""Constant folding that does not make the file larger."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from graphq.ir import Graph, Model, Node, Tensor, Value
from graphq.numerics import ROUNDING
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder
from graphq.rewrite.editing import SizeTracker, only_renames, splice
from graphq.rewrite.guards import only_reader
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
        while self._fold_graph(model.graph):
            changed = True
        return changed

    def _fold_graph(self, graph: Graph) -> bool:
        changed, sizes = False, SizeTracker()
        for node in graph.nodes:
            if node in graph and graph.is_used(node):
                changed |= self._fold_node(node, sizes.computes_sizes(node))
        return changed

    def _fold_node(self, node: Node, computes_sizes: bool) -> bool:
        if node.is_op("If") and (condition := node.input(0).const) is not None and condition.size == 1:
            splice(
                node.attrs["then_branch" if condition.numpy().item() else "else_branch"], node, {}, self.name
            )
            return True
        if node.subgraphs:
            return sum(map(self._fold_graph, node.subgraphs)) > 0
        if node.is_op("Identity"):
            if node.input(0).const is None or only_renames(node):
                return False
            Builder(node, self.name).replace(node.outputs, [node.input(0)])
            return True
        repaired = node.is_op("Range") and _give_scalars(node)
        tensors = (computes_sizes and _fixed_sizes(node.output)) or self._results(node)
        if tensors:
            b = Builder(node, self.name)
            b.replace(node.outputs, [b.constant(tensor) for tensor in tensors])
        return repaired or bool(tensors)

    def _results(self, node: Node) -> list[Tensor] | None:
        if node.is_op("Constant"):
            return None if node.output.const is None else [node.output.const]
        if not can_evaluate(node) or (size := result_bytes(node)) is None:
            return None
        dying = (value.const for value in set(node.inputs) if value and only_reader(value) is node)
        freed = sum(tensor.nbytes for tensor in dying if tensor)
        if self.widen_floats and _widens_floats(node):
            freed *= 2
        if size > freed + _BYTES_OF_A_NODE:
            return None
        return _fixed_sizes(node.output) or evaluate(node)


def _give_scalars(node: Node) -> bool:
    """ONNX Runtime lets a Range read a vector of one number, until that vector becomes a constant."""
    vectors = {index: x for index, x in enumerate(node.inputs) if x and x.const and x.const.shape == (1,)}
    for index, vector in vectors.items():
        node.graph.set_input(node, index, node.graph.constant(vector.numpy().reshape(()), vector.name))
    node.graph.sweep(vectors.values(), lambda _: True)
    return bool(vectors)


def _fixed_sizes(value: Value) -> list[Tensor] | None:
    elements = value.type.elements
    if elements is None or not all(isinstance(element, int) for element in elements):
        return None
    return [Tensor(np.array(elements, value.dtype).reshape(-1 if value.rank else ()))]


def _widens_floats(node: Node) -> bool:
    is_narrow = node.is_op("Cast", "CastLike") and node.input(0).dtype in (np.float16, ml_dtypes.bfloat16)
    return is_narrow and node.output.dtype == np.float32
