"""Smaller weights, for a model whose activations stay float."""

from graphq.passes.weights.shrinking import Float16, Weights, Weights4
from graphq.passes.weights.tying import TieTables

__all__ = ["Float16", "TieTables", "Weights", "Weights4"]
