"""The order of an activation's axes."""

from collections.abc import Sequence

from graphq.passes.layout import shortcuts
from graphq.passes.layout.regions import PermuteRegions
from graphq.passes.layout.wrapping import CHANNELS_FIRST, WrapChannelsFirst
from graphq.passes.simplify.pairs import merge_transposes
from graphq.pipeline import Pass, Pipeline, Repeat, register
from graphq.rewrite import Rewrite

__all__ = ["cancel_transposes", "channels_last"]


@register
def cancel_transposes() -> Pass:
    """Compute in another order of the axes wherever that leaves fewer Transposes.

    Each connected region of elementwise operators, Concat, Split, Slice, Pad, Softmax, reductions and
    quantizers is moved as a whole, so Transposes cancel across branches and residual connections.
    """
    rules = Rewrite(merge_transposes, *shortcuts.RULES, name="merge-transposes")
    return Repeat([rules, PermuteRegions()], name="cancel-transposes")


@register
def channels_last(ops: Sequence[str] = CHANNELS_FIRST, domain: str = "nhwc") -> Pass:
    """Move convolutions, pools and what lies between them to channels-last (NHWC). The interface stays.

    Each of `ops` becomes the operator of its name in `domain`, whose first operand and result have their
    channels last. A local function defines it, so any runtime runs the result. `cancel-transposes` follows.
    """
    return Pipeline([WrapChannelsFirst(ops, domain), cancel_transposes()], name="channels-last")
