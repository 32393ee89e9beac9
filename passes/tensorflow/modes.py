"""The three ways to rewrite a frozen graph."""

from graphq.formats.samples import SampleSource
from graphq.passes.tensorflow.calibration import FreezeRanges
from graphq.passes.tensorflow.cleanup import RequireFrozen, remove_training_nodes
from graphq.passes.tensorflow.fake_quant import (
    absorb_learned_ranges,
    drop_absorbed_fake_quant,
    fold_fake_quant_weights,
)
from graphq.passes.tensorflow.lowering import use_eightbit_kernels
from graphq.passes.tensorflow.measuring import RefineMeasuredRanges
from graphq.passes.tensorflow.parameters import FoldParameters
from graphq.passes.tensorflow.quantizers import InsertQuantizers, QuantizeInputs
from graphq.passes.tensorflow.ranges import UseFallbackRange
from graphq.passes.tensorflow.redundancy import remove_redundant_quantization
from graphq.passes.tensorflow.weights import RoundWeightsToBuckets, StoreWeightsAsCodes
from graphq.pipeline import Pass, Pipeline, register


@register
def eightbit(
    data: SampleSource | None = None,
    input_range: tuple[float, float] | None = None,
    fallback_range: tuple[float, float] | None = None,
    strip_redundant: bool = True,
    balance: bool = True,
) -> Pipeline:
    """Run a frozen GraphDef's layers on TensorFlow's eight-bit kernels.

    A 32-bit result comes back to eight bits on the first of these ranges: that of a FakeQuant which
    reads it, one calibrated on `data`, `fallback_range`, or one measured on every run. With
    `input_range`, the float inputs become 8-bit in that range. Without `strip_redundant`, every
    kernel's result goes through float. `balance` is as in eightbit-weights.
    """
    steps: list[Pass] = [
        RequireFrozen(),
        FoldParameters(),
        remove_training_nodes(),
        fold_fake_quant_weights(),
    ]
    if input_range is not None:
        steps.append(QuantizeInputs(input_range))
    steps += [InsertQuantizers(strip_redundant, balance), use_eightbit_kernels(), absorb_learned_ranges()]
    if strip_redundant:
        steps.append(remove_redundant_quantization())
    steps.append(drop_absorbed_fake_quant())
    if data is not None:
        steps.append(FreezeRanges(data))
    if fallback_range is not None:
        steps.append(UseFallbackRange(fallback_range))
    return Pipeline([*steps, RefineMeasuredRanges()], name="eightbit")


@register
def eightbit_weights(balance: bool = True) -> Pipeline:
    """Store a frozen GraphDef's float constants in eight bits, and compute in float.

    With `balance`, the few weights that lie nearest to a tie are rounded the other way, so that the
    errors of each output channel add up to nothing.
    """
    return Pipeline([RequireFrozen(), StoreWeightsAsCodes(balance)], name="eightbit-weights")


@register
def weights_rounded(bitdepth: int = 8) -> Pipeline:
    """Round a frozen GraphDef's float constants to 2^bitdepth values each, so that the file zips well."""
    return Pipeline([RequireFrozen(), RoundWeightsToBuckets(bitdepth)], name="weights-rounded")
