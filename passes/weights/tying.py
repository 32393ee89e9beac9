"""Exporters store a language model's table twice: once to look up, and transposed for its last layer."""

from dataclasses import dataclass

import numpy as np

from graphq.ir import Model, Node, Value
from graphq.layers import Lookup, Product, find_layers
from graphq.numerics import EXACT
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder


@register
@dataclass
class TieTables(Pass):
    """Replace a weight that is the transpose of an embedding table with a Transpose of that table."""

    keeps = EXACT

    def apply(self, model: Model) -> bool:
        changed = self._store_transposed_tables(model)
        layers = find_layers(model)
        tables = dict.fromkeys(layer.weight.stored for layer in layers if isinstance(layer, Lookup))
        for weight in dict.fromkeys(layer.weight.stored for layer in layers if isinstance(layer, Product)):
            if weight in tables or weight.is_output:
                continue
            if table := next((table for table in tables if _is_transpose(weight, table)), None):
                b = Builder(weight.users[0], self.name)
                b.replace([weight], [b.Transpose(table, perm=[1, 0])])
                changed = True
        return changed

    def _store_transposed_tables(self, model: Model) -> bool:
        """GenAI stores the last layer's weight, and looks up its Transpose. A lookup needs stored rows."""
        weights = dict.fromkeys(x.weight.stored for x in find_layers(model) if isinstance(x, Product))
        transposes = [node for x in weights if not x.is_output for node in x.users if _gives_table(node)]
        for node in transposes:
            b = Builder(node, self.name)
            b.replace([node.output], [b.constant(np.ascontiguousarray(node.input(0).numpy().T))])
        return bool(transposes)


def _gives_table(node: Node) -> bool:
    if not node.is_op("Transpose") or list(node.attrs.get("perm", [1, 0])) != [1, 0] or node.output.rank != 2:
        return False
    lookups = (x for x in node.output.users if x.is_op("Gather") and x.attrs.get("axis", 0) == 0)
    return any(x.input(0) is node.output for x in lookups)


def _is_transpose(weight: Value, table: Value) -> bool:
    in_scope = table.graph is weight.graph or table.graph.owner is None
    if not in_scope or weight.dtype != table.dtype or weight.shape != (table.shape or ())[::-1]:
        return False
    first, second = weight.numpy().T, table.numpy()
    return np.array_equal(first[0], second[0]) and np.array_equal(first, second)
