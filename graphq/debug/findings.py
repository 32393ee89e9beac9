"""Why a quantized model is wrong, and why it is not faster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from graphq.debug.advice import Advice, advise
from graphq.debug.causes import Cause, find_causes
from graphq.debug.layers import LayerFinding, survey_layers
from graphq.debug.meters import TensorMeter
from graphq.debug.reference import float_form, require_debuggable
from graphq.debug.schemes import treatment_of
from graphq.debug.tflite import survey_tflite
from graphq.debug.timing import compare_timed
from graphq.errors import InputError
from graphq.evaluate import Comparison
from graphq.formats import ModelSource, load
from graphq.formats.samples import SampleSource
from graphq.formats.samples.recipes import preprocessing_text
from graphq.formats.tflite import with_interface_of
from graphq.ir import Model
from graphq.quantizer.speed import is_slower
from graphq.quantizer.tflite import require_floats
from graphq.runtime import Feed
from graphq.runtime.blame import blaming_invalid_model
from graphq.runtime.samples import read_samples
from graphq.runtime.timing import Latency
from graphq.targets import load_target

_MIN_LAYER_SAMPLES = 4
_MAX_LAYER_SAMPLES = 16
_SAMPLES_FOR_EACH_LAYER_SAMPLE = 16
"""The float references cost several float runs a sample, and a layer's figures settle within a few."""

_LARGE_MODEL_BYTES = 256 << 20
"""Its layers are slow to measure, and so wide that each sample gives many values."""


@dataclass(frozen=True)
class Findings:
    comparison: Comparison | None
    """The outputs' errors on all samples. None, like the latency, if there were none."""
    latency: Latency | None
    layers: tuple[LayerFinding, ...]
    """In running order."""
    layer_samples: int
    unpaired: tuple[str, ...]
    """The quantized nodes for which no original was found. They have no figures."""
    causes: tuple[Cause, ...]
    _tensors: dict[str, list[TensorMeter]] = field(repr=False, compare=False)
    _advise: Callable[[], Advice] = field(repr=False, compare=False)
    _preprocessing: str = field(default="", repr=False)

    @property
    def ranked(self) -> list[LayerFinding]:
        """The layers with the most error of their own first."""
        return sorted(self.layers, key=lambda x: float("inf") if x.own_sqnr_db is None else x.own_sqnr_db)

    @property
    def needs_advice(self) -> bool:
        """Whether there is a known cause, or the model misses the floor, or it is slower than float."""
        return bool(self.causes or (self.comparison and self.comparison.shortfall) or is_slower(self.latency))

    @cached_property
    def advice(self) -> Advice:
        """The first use quantizes the float model on the samples, unless no advice is needed."""
        return self._advise() if self.needs_advice else Advice()

    @property
    def recipe(self) -> str:
        """The advice, as a recipe with which to quantize the float model."""
        return self.advice.recipe + self._preprocessing


def diagnose(
    float_model: ModelSource,
    quantized: ModelSource,
    data: SampleSource | None = None,
    *,
    layer_samples: int | None = None,
    provider: str | None = None,
    target: str | None = None,
) -> Findings:
    """Measure a quantized model, from any tool, against its original, and name the causes of its error.

    The outputs are compared on all samples, and the layers on `layer_samples` of them, spread evenly:
    by default one in sixteen, but from 4 (2 in a large model) to 16. Without data, only kernels and
    structure are examined. `target` is the one for which the advice is planned.
    """
    original, model = load(float_model), load(quantized)
    require_debuggable(original, model)
    if original.format == "tflite":
        require_floats(original)
    if layer_samples is not None and layer_samples < 1:
        raise InputError(f"the layers need at least one sample, not {layer_samples}")
    if target is not None:
        load_target(target)  # a misspelled one is refused before the long work
    samples = () if data is None else read_samples(data, original)
    comparison, latency = compare_timed(original, model, samples, provider) if samples else (None, None)
    chosen = _spread(samples, layer_samples or _usual_count(len(samples), original))
    with blaming_invalid_model(float_model), blaming_invalid_model(quantized):
        reference = float_form(original, model)
        if model.format == "tflite":
            survey = survey_tflite(reference, with_interface_of(model, reference), chosen)
        else:
            survey = survey_layers(reference, model, chosen, provider)
    treatments = {x.probe.name: found for x in survey.meters if (found := treatment_of(x.probe))}
    return Findings(
        comparison,
        latency,
        tuple(survey.layers),
        len(chosen),
        tuple(survey.unpaired),
        tuple(find_causes(survey, reference)),
        {meter.probe.name: meter.tensors for meter in survey.meters},
        partial(advise, original, model, treatments, samples, target, provider),
        "" if data is None else preprocessing_text(data, original),
    )


def _usual_count(samples: int, model: Model) -> int:
    fewest = _MIN_LAYER_SAMPLES // 2 if model.weight_bytes > _LARGE_MODEL_BYTES else _MIN_LAYER_SAMPLES
    return min(max(samples // _SAMPLES_FOR_EACH_LAYER_SAMPLE, fewest), _MAX_LAYER_SAMPLES)


def _spread(samples: Sequence[Feed], count: int) -> Sequence[Feed]:
    return samples[:: max(len(samples) // count, 1)][:count]
