"""Smaller weights, for a model whose activations stay float."""

from graphq.passes.weights.float16 import Float16
from graphq.passes.weights.integers import Weights, Weights4
from graphq.passes.weights.tying import TieTables

__all__ = ["Float16", "TieTables", "Weights", "Weights4"]
