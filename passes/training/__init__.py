"""Quantization-aware training: inserting fake quantization, and exporting what it has learned."""

from graphq.formats.samples import SampleSource
from graphq.passes.training.config import ConfigSource, read_config, read_overrides
from graphq.passes.training.insertion import InsertFakeQuant
from graphq.passes.training.overrides import OverrideRanges
from graphq.passes.training.variables import FreezeVariables, LearnedRange, learned_ranges
from graphq.pipeline import Pass, Pipeline, register

__all__ = [
    "FreezeVariables",
    "InsertFakeQuant",
    "LearnedRange",
    "apply_rewriter_config",
    "learned_ranges",
    "read_config",
    "read_overrides",
]


@register
def apply_rewriter_config(
    config: ConfigSource = "quantization {}",
    overrides: ConfigSource | None = None,
    training: bool = True,
    data: SampleSource | None = None,
) -> Pass:
    """Insert fake quantization as a `graph_rewriter` config says, after the fixed ranges of `overrides`.

    `config` may be a whole pipeline file. The delays apply only in `training`. See insert-fake-quant.
    """
    settings = read_config(config)
    steps: list[Pass] = [] if overrides is None else [OverrideRanges(read_overrides(overrides), training)]
    insertion = InsertFakeQuant(
        training=training,
        weight_bits=settings.weight_bits,
        activation_bits=settings.activation_bits,
        symmetric=settings.symmetric,
        delay=settings.delay if training else 0,
        data=data,
        freeze_bn_delay=settings.delay if training else None,
    )
    return Pipeline([*steps, insertion], name="apply-rewriter-config")
