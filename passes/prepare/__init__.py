"""What a model goes through before anything else is done to it."""

from graphq.passes.prepare.batch_norm import fold_batch_norm
from graphq.passes.prepare.constants import FoldConstants
from graphq.passes.prepare.dead_code import RemoveDeadCode
from graphq.passes.prepare.downgrade import DowngradeOpset
from graphq.passes.prepare.duplicates import MergeCommonSubexpressions
from graphq.passes.prepare.inlining import Inline
from graphq.passes.prepare.opsets import UpgradeOpset
from graphq.pipeline import Pass, Pipeline, Repeat, register

__all__ = [
    "DowngradeOpset",
    "FoldConstants",
    "Inline",
    "MergeCommonSubexpressions",
    "RemoveDeadCode",
    "UpgradeOpset",
    "fold_batch_norm",
    "prepare",
]


@register
def prepare(opset: int = 13) -> Pass:
    """Make a model ready to be quantized, with each weight a stored constant that its layer reads directly.

    Inlines functions, removes dead code and duplicates, folds constants and batch normalization, and
    upgrades to `opset` if the model's is lower. Per-channel quantization needs 13, and ONNX
    Runtime cannot quantize in 28, which therefore becomes 27.
    """
    folding = [
        FoldConstants(widen_floats=True),
        MergeCommonSubexpressions(weights=False),
        fold_batch_norm(),
    ]
    return Pipeline(
        [
            Inline(),
            RemoveDeadCode(),
            UpgradeOpset(opset),
            DowngradeOpset(),
            MergeCommonSubexpressions(),
            Repeat(folding, name="fold"),
        ],
        name="prepare",
    )
