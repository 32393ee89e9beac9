"""Rewrites that aim at a faster model instead of a smaller graph."""

from graphq.passes.speed.hoisting import HoistSlices
from graphq.passes.speed.products import MergeProducts

__all__ = ["HoistSlices", "MergeProducts"]
