"""A graphq plug-in: one rule, and the pass that the entry point in pyproject.toml names."""

from graphq.ir import Value
from graphq.rewrite import ROUNDING, Builder, Rewrite, op, rule, v


@rule(op.Pow(v.x.dtype("float32", "float64"), 2), keeps=ROUNDING)
def square_by_multiplying(b: Builder, x: Value) -> Value:
    """x ** 2 = x * x"""
    return b.Mul(x, x)


def expand_powers() -> Rewrite:
    """Turn squares into products, for runtimes whose Pow is slow."""
    return Rewrite(square_by_multiplying)
