"""The float optimizer: rules that leave fewer nodes, one family a module."""

from graphq.passes.prepare import FoldConstants, Inline, MergeCommonSubexpressions, RemoveDeadCode, batch_norm
from graphq.passes.simplify import fusion, layers, no_ops, normalization, pairs, reshapes, scaling, sizes
from graphq.pipeline import Pass, Pipeline, Repeat, register
from graphq.rewrite import Rewrite

__all__ = ["optimize", "simplify"]

_FAMILIES = (no_ops, pairs, reshapes, sizes, fusion, normalization, batch_norm, scaling, layers)


@register
def simplify() -> Pass:
    """Apply the optimizer's rules alone, without folding constants or merging duplicates."""
    return Rewrite(*(rule for family in _FAMILIES for rule in family.RULES), name="simplify")


@register
def optimize() -> Pass:
    """Leave the fewest nodes that give the same outputs, up to float rounding. The default of `graphq opt`.

    Inlines functions and removes dead code, then folds constants, merges duplicates and applies the
    rules of `simplify` until nothing changes. The opset, the interface and any quantizers stay as they
    are, so an operator is fused only if the model's opset has it; run `upgrade-opset` first for more.
    """
    rounds = Repeat([FoldConstants(), MergeCommonSubexpressions(weights=False), simplify()], name="settle")
    return Pipeline([Inline(), RemoveDeadCode(), MergeCommonSubexpressions(), rounds], name="optimize")
