"""One generator for each operator: it asks a `Site` for fitting operands, and sets attributes."""

from graphq.ir import Op
from graphq.testing.generators import elementwise, layers, movement, quantization, reductions, shapes, tf
from graphq.testing.site import GENERATORS, Generator

__all__ = ["elementwise", "generator_for", "layers", "movement", "quantization", "reductions", "shapes", "tf"]


def generator_for(op: Op) -> Generator:
    """An operator that nobody has described is tried as an elementwise one."""
    return GENERATORS.get(op, elementwise.broadcasting)
