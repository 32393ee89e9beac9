"""Thin fronts that carry the names of the tools that graphq replaces."""
