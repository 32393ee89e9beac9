"""Timing the result beside the float model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple

from graphq.evaluate import pin_draws
from graphq.evaluate.generated import likely_inputs
from graphq.evaluate.interface import recorded_interface
from graphq.evaluate.split import spread_over
from graphq.formats.samples.language import Language
from graphq.ir import Model
from graphq.progress import progress
from graphq.quantizer.check import runs_fused
from graphq.runtime import CannotRun, Feed
from graphq.runtime.timing import DecodingLatency, Latency, TimingCache, decoding_latency, latency
from graphq.targets import Target

_TIMED_SAMPLES = 3
_MAX_TIMED_BYTES, _MAX_UNASKED_BYTES = 2 << 30, 256 << 20
"""The largest float model that is timed, with samples and without. Both models are in memory at once."""

_SAME_RATIO = 1.02
"""Timing cannot tell a smaller difference from none."""

_MIN_LOSS_SECONDS = 15e-6
"""A smaller loss is not worth reporting."""


def timing_cache(target: Target) -> TimingCache | None:
    """The cache of measured times. None unless this machine runs a model as the target does."""
    is_here = not target.keeps_qdq and not target.spec.HasField("speeds") and runs_fused(target.spec)
    return TimingCache(target.format) if is_here or target.format == "tflite" else None


def measure_latency(
    original: Model, result: Model, samples: Sequence[Feed], cache: TimingCache
) -> Latency | None:
    """Time both models on a few samples, or else on generated inputs.

    It is remembered by the models' structure.
    """
    if original.weight_bytes > (_MAX_TIMED_BYTES if samples else _MAX_UNASKED_BYTES):
        return None
    with suppress(CannotRun):
        feeds = list(spread_over(samples, _TIMED_SAMPLES)) or likely_inputs(original, 1)
        shapes = [sorted((name, getattr(x, "shape", ())) for name, x in feed.items()) for feed in feeds]
        language = Language.of_decoder(original)
        tokens = feeds[0][language.ids.name].shape[1] - 1 if language and language.is_prompt(feeds[0]) else 0

        def measure() -> list[float]:
            found: list[Latency] = []
            pairs = [(feed, recorded_interface(result).encode(feed)) for feed in feeds]
            for model in progress([result], "Timing the result"):
                both = pin_draws(original), pin_draws(model)
                found += decoding_latency(*both, feeds[0]) if tokens else [latency(*both, pairs)]
            return [figure for each in found for figure in astuple(each)]

        before, after, ratio, *prompt = cache.get(
            repr((_structure(original), _structure(result), shapes, tokens)), measure
        )
        if prompt:
            return DecodingLatency(before, after, ratio, Latency(*prompt), tokens)
        return Latency(before, after, ratio)
    return None


def is_slower(found: Latency | None, min_seconds: float = _MIN_LOSS_SECONDS) -> bool:
    found = found.of_both() if isinstance(found, DecodingLatency) else found
    if found is None:
        return False
    return found.ratio > _SAME_RATIO and found.seconds - found.float_seconds > min_seconds


def _structure(model: Model) -> list[object]:
    """The operators, their attributes and their constants' shapes."""
    return [
        (x.op, [] if x.subgraphs else sorted(x.attrs.items()), [y and y.const for y in x.inputs])
        for x in model.graph.all_nodes()
    ]
