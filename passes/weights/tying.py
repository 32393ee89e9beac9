"""Exporters store a language model's table twice: once to look up, and transposed for its last layer."""

from dataclasses import dataclass

import numpy as np

from graphq.ir import Model, Value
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
        layers = find_layers(model)
        tables = dict.fromkeys(layer.weight.stored for layer in layers if isinstance(layer, Lookup))
        changed = False
        for weight in dict.fromkeys(layer.weight.stored for layer in layers if isinstance(layer, Product)):
            if weight in tables or weight.is_output:
                continue
            if table := next((table for table in tables if _is_transpose(weight, table)), None):
                b = Builder(weight.users[0], self.name)
                b.replace([weight], [b.Transpose(table, perm=[1, 0])])
                changed = True
        return changed


def _is_transpose(weight: Value, table: Value) -> bool:
    in_scope = table.graph is weight.graph or table.graph.owner is None
    if not in_scope or weight.dtype != table.dtype or weight.shape != (table.shape or ())[::-1]:
        return False
    first, second = weight.numpy().T, table.numpy()
    return np.array_equal(first[0], second[0]) and np.array_equal(first, second)
