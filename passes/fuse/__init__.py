"""Transformer blocks as the single operators of opset 23. Each pass normalizes, then matches one form."""

import warnings
from collections.abc import Sequence

from graphq.ir import Model
from graphq.passes.fuse import attention, heads, layouts, rotary, scores
from graphq.passes.prepare import FoldConstants, MergeCommonSubexpressions
from graphq.passes.simplify import no_ops, pairs, reshapes, scaling
from graphq.pipeline import Pass, Pipeline, Repeat, register
from graphq.rewrite import Rewrite, Rule

__all__ = ["fuse_attention", "fuse_rotary"]

_OPSET = 23
_CLEANUP = (
    no_ops.drop_reshape_to_own_shape,
    pairs.merge_transposes,
    reshapes.drop_reshape_and_back,
    reshapes.merge_reshapes,
    scaling.merge_scales,
)


class _Fusion(Pipeline):
    """Stages of rules, each run to its end. A model with none of the `operators` is left alone."""

    def __init__(self, name: str, operators: Sequence[str], **stages: Sequence[Rule]) -> None:
        # Merging lets all blocks share what the rules build for each, such as a mask.
        tidying = [FoldConstants(), MergeCommonSubexpressions(weights=False)]
        rounds = (
            Repeat([Rewrite(*rules, *_CLEANUP, name=f"{stage}-rules"), *tidying], name=stage)
            for stage, rules in stages.items()
        )
        super().__init__(rounds, name=name)
        self._operators = operators

    def apply(self, model: Model) -> bool:
        if not any(node.is_op(*self._operators) for node in model.graph.all_nodes()):
            return False
        if (opset := model.opsets.get("", 1)) < _OPSET:
            remedy = f"run upgrade-opset(version={_OPSET}) first"
            warnings.warn(f"{self.name} does nothing in opset {opset}; {remedy}", stacklevel=1)
            return False
        return super().apply(model)


@register
def fuse_attention() -> Pass:
    """Replace scaled dot-product attention with the Attention operator of opset 23.

    The operator takes over the scale, masks and biases, a soft cap, grouped heads, a key/value cache, and
    the splitting of heads. Run `upgrade-opset(version=23)` and `optimize` first. A block stays as it is if
    something else reads its scores or weights.
    """
    return _Fusion(
        "fuse-attention",
        ("Softmax", "Attention"),
        measure=(layouts.measure_scores_by_operands,),
        fuse=(*layouts.RULES, *scores.RULES, attention.fuse_attention),
        absorb=heads.CACHE_RULES,
        merge=heads.SPLIT_RULES,
    )


@register
def fuse_rotary() -> Pass:
    """Replace rotary position embeddings with the RotaryEmbedding operator of opset 23.

    Halves or neighbours may be paired, and part of each head may be left unrotated. Run
    `upgrade-opset(version=23)` and `optimize` first.
    """
    return _Fusion(
        "fuse-rotary",
        ("Concat", "RotaryEmbedding"),
        fuse=rotary.RULES,
        merge=(rotary.rotate_before_splitting, *heads.SPLIT_RULES),
    )
