"""The stages of a job on an ONNX or TensorFlow Lite model: prepare, observe, plan, emit, lower and check."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from graphq.calibrate import Statistics
from graphq.calibrate.collection import observe
from graphq.calibrate.observations import Observations
from graphq.errors import InputError
from graphq.evaluate import Evaluator, Floor, Split, split_samples
from graphq.evaluate.generated import likely_inputs
from graphq.evaluate.split import feedback_of
from graphq.formats.samples import SampleSource, Step
from graphq.formats.samples.language import Language
from graphq.ir import Model
from graphq.layers import Linear
from graphq.passes.qdq import IntegerIO
from graphq.passes.quantize import split_transposed_convolutions, unfold_convolutions
from graphq.passes.quantize.planning import upgrade_for
from graphq.pipeline import Pass, PassManager, run_pass
from graphq.plan import Emitter, Plan, Planner
from graphq.plan.costs import EstimatedCosts, MeasuredCosts
from graphq.plan.equalization import equalize
from graphq.plan.observing import calibrates, watch_for
from graphq.plan.selection import computes_in_integers, select_layers
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.check import check, inlined, runs_fused
from graphq.quantizer.decoders import fuse_decoder, fuses
from graphq.quantizer.describing import describe
from graphq.quantizer.fallback import Fallback
from graphq.quantizer.int8_cache import Int8Cache
from graphq.quantizer.preparation import prepared
from graphq.quantizer.report import Result
from graphq.quantizer.speed import is_slower, measure_latency, timing_cache
from graphq.quantizer.tuning import choose_tuning, tuned
from graphq.recipe import Settings, load_recipe
from graphq.runtime import Feed
from graphq.runtime.decoding import with_steps
from graphq.runtime.padding import without_padding
from graphq.runtime.samples import read_samples
from graphq.runtime.timing import BUSY_MINUTES, Latency, TimingCache
from graphq.schemes import Candidate, Context

_MARGINS = (1.1, 1.4, 2, 100)
"""How much faster than float a kernel must seem. Each next one is tried if the whole model is slower."""

_TRACING_SAMPLES = 4


class Outcome(NamedTuple):
    plan: Plan
    model: Model
    latency: Latency | None


def run_stages(
    original: Model,
    data: SampleSource | None,
    recipe: Recipe,
    *,
    floor: Floor,
    statistics: Statistics | None,
    provider: str | None,
    client: Any = None,
    job_type: "type[Job] | None" = None,
) -> Result:
    original.make_names_unique()
    settings = Settings(recipe, original)
    if recipe.int8_cache and not (settings.target.has_contrib and fuses(original, settings)):
        raise InputError("an int8 cache needs a decoder with a cache, and --target onnxruntime-contrib")
    if statistics is not None and fuses(original, settings):
        settings.recipe.fuse = False  # statistics are of the values of the unfused model
    samples: Sequence[Feed] = () if data is None else read_samples(data, original)
    if computes_in_integers(settings):
        samples = without_padding(original, samples)
    # Statistics are of the layers as they are.
    rewrites = [] if statistics is not None else _convolution_rewrites(original, settings, bool(samples))
    split = _split(samples, settings, floor, statistics)
    as_they_are, job_type = _without_rewrites(settings, original), job_type or Job
    job = job_type(original, settings, split, floor, provider, rewrites)
    job.observe(statistics, client)
    outcome = job.plan()
    if as_they_are and is_slower(outcome.latency, 0):
        other = job_type(original, as_they_are, split, floor, provider, ())
        if other.layer_forms != job.layer_forms:
            other.observe(statistics, client)
            job, outcome = other, other.plan()
    return job.finish(*outcome)


def _without_rewrites(settings: Settings, original: Model) -> Settings | None:
    """The settings that keep each layer's operator. None if the user may rely on an integer kernel."""
    recipe = load_recipe(settings.recipe)
    is_pinned = any(x.scheme or x.HasField("activations") for x in recipe.layers)
    if settings.mode != "auto" or is_pinned or any(map(recipe.HasField, ("activations", "rewrite_layers"))):
        return None
    recipe.rewrite_layers = False
    return Settings(recipe, original)


def _convolution_rewrites(model: Model, settings: Settings, has_samples: bool) -> list[Pass]:
    """The passes that lead to faster integer kernels in this mode.

    The static one keeps its integer regions.
    """
    target, rewrites = settings.target, list[Pass]()
    if target.keeps_qdq:
        return rewrites
    transposed = [node for node in model.graph.all_nodes() if node.is_op("ConvTranspose")]
    is_named = any("ConvTranspose" in override.op_type for override in settings.recipe.layers)
    is_free = transposed and not is_named and not any(settings[node].exclude for node in transposed)
    if is_free and has_samples and settings.mode in ("auto", "static") and "Conv" in target.spec.layer_ops:
        rewrites.append(split_transposed_convolutions())
    if settings.mode != "static" and "MatMul" in target.spec.layer_ops:
        rewrites.append(unfold_convolutions())
    return rewrites


def _split(samples: Sequence[Feed], settings: Settings, floor: Floor, statistics: Statistics | None) -> Split:
    recipe, will_calibrate = settings.recipe, bool(samples) and statistics is None and calibrates(settings)
    every = recipe.hold_out_every if recipe.HasField("hold_out_every") else None
    split = split_samples(samples, every, calibrates=will_calibrate)
    if will_calibrate:
        recipe.hold_out_every = split.hold_out_every
    if floor.needs_samples and will_calibrate and not split.is_held_out:
        raise InputError("no sample is kept out of calibration to confirm the floor on")
    return split


class Job:
    """The stages for an ONNX model. Subclasses change a few of them, for TensorFlow Lite and for NPUs."""

    emitter_type = Emitter

    def __init__(
        self,
        original: Model,
        settings: Settings,
        split: Split,
        floor: Floor,
        provider: str | None,
        rewrites: Sequence[Pass],
    ) -> None:
        self._original, self._settings, self._split = original, settings, split
        self._floor, self._provider, self._reference = floor, provider, inlined(original)
        self._samples = split.calibration or split.search
        self._search, self._confirmation = (
            self._evaluator(x, floor) for x in (split.search, split.confirmation)
        )
        if (recipe := settings.recipe).integer_io and recipe.repair:
            uneven = self._search.outputs_needing_floats()
            recipe.float_outputs.extend([name for name in uneven if name not in recipe.float_outputs])
        self._rewrites, self._timings = rewrites, timing_cache(settings.target)
        self._model = self._prepare()
        unfused = self._model
        if fuses(self._model, settings):
            self._model = fuse_decoder(self._model, settings.names)
        settings.require_matches(unfused, self._model)
        upgrade_for(self._model, settings)
        self._selection = select_layers(self._model, settings)
        self._cache = Int8Cache(self._model, self._samples, provider) if recipe.int8_cache else None

    @property
    def layer_forms(self) -> list[object]:
        """Each layer's operator and the layout of its weight."""
        return [(x.node.op, x.weight.index, x.weight.shape) for x in self._selection.layers]

    def observe(self, statistics: Statistics | None, client: Any) -> None:
        model, settings, samples = self._model, self._settings, self._split.calibration
        observations, self._equalized = Observations(statistics or Statistics()), list[str]()
        self._has_statistics = statistics is not None
        if samples:
            options = {"provider": self._provider, "client": client}
            if settings.mode in ("auto", "static"):
                self._equalized = equalize(model, self._selection.layers, samples, settings, **options)
            if self._equalized:
                self._selection = select_layers(model, settings)
            watch = watch_for(model, self._selection.layers, settings, len(samples))
            observations = observe(model, with_steps(model, samples), watch, **options)
        decoder = Language.of_decoder(model) if self._samples else None
        decoder = decoder if decoder and decoder.is_prompt(self._samples[0]) else None
        self._context = Context(settings, observations, self._samples, decoder=decoder)
        self._emitter = self.emitter_type(model, self._context)

    def plan(self) -> Outcome:
        settings, cache = self._settings, self._timings
        costs = self._costs(cache) if cache and settings.mode == "auto" else None
        planner = Planner(
            self._model, self._selection.groups, self._context, costs, self._floor, self._provider
        )
        fallback = Fallback(planner, self._build, self._search, self._confirmation, self._tracer)
        is_timed = self._is_timed(planner, costs)
        if cache and costs and is_timed and self._may_tune:
            settings.recipe.tuning = choose_tuning(
                self._build(planner.first_plan().candidates),
                partial(measure_latency, samples=self._samples, cache=cache),
            )
        for margin in _MARGINS:
            planner.time.margin = margin
            plan = fallback.best_plan() if settings.recipe.repair else planner.first_plan()
            model = fallback.build(plan.candidates)
            latency = (
                measure_latency(self._original, model, self._samples, cache) if cache and is_timed else None
            )
            if not (costs and is_slower(latency, 0) and planner.could_run_in_float(plan)):
                break
        may_stay_float = self._floor.is_default and settings.recipe.repair and not self._changes_interface
        misses_floor = may_stay_float and self._confirmation.compare(model).is_too_inexact
        if misses_floor and not (last := planner.in_float()).quantized:
            return Outcome(last, self._original, None)
        return Outcome(plan, model, latency)

    def finish(self, plan: Plan, model: Model, latency: Latency | None) -> Result:
        settings, calibration = self._settings, self._split.calibration
        report = describe(self._model, self._selection, plan, self._emitter, settings, self._equalized)
        report.latency = latency
        if settings.mode == "weights4" and is_slower(latency):
            report.notes.append("4-bit weights are slower than float here. The default mode aims at speed.")
        if self._timings and self._timings.was_busy and settings.mode == "auto":
            report.notes.append(f"The machine was busy, so these timings expire in {BUSY_MINUTES} minutes.")
        if self._samples and isinstance(self._samples[0], Step):
            pairs = ", ".join(f"{name} as {x}" for name, x in (feedback_of(self._samples) or {}).items())
            report.notes.append(f"The samples ran as streams, feeding back {pairs}.")
        if calibration and not any(array.any() for feed in calibration for array in feed.values()):
            report.warnings.append("Every sample is all zeros, so real inputs will be far off the ranges.")
        if settings.recipe.integer_io:
            interface = {x.name: x for x in model.graph.inputs} | model.graph.outputs_by_name()
            if floats := [
                name for name, x in interface.items() if x.dtype is not None and x.dtype.kind == "f"
            ]:
                report.warnings.append(
                    f"These inputs and outputs could not be made integers: {', '.join(floats)}."
                )
        result = Result(model if report.layers or self._changes_interface else self._original, report)
        held_out = None if self._has_statistics else self._split.is_held_out or not calibration
        check(result, self._original, self._confirmation, held_out=held_out)
        return result

    @property
    def _changes_interface(self) -> bool:
        return self._settings.recipe.integer_io or self._settings.recipe.int8_cache

    @property
    def _may_tune(self) -> bool:
        """The fusions are for products over tokens. A decoder has had its own already."""
        is_open = self._model.format == "onnx" and not self._settings.recipe.HasField("tuning")
        has_tokens = any(isinstance(x, Linear) and (x.input.rank or 0) > 2 for x in self._selection.layers)
        return is_open and has_tokens and bool(self._samples) and self._context.decoder is None

    def _prepare(self) -> Model:
        return prepared(
            self._original,
            self._settings,
            for_integers=computes_in_integers(self._settings),
            rewrites=self._rewrites,
        )

    def _costs(self, cache: TimingCache) -> EstimatedCosts:
        return MeasuredCosts(self._settings, cache)

    def _is_timed(self, planner: Planner, costs: EstimatedCosts | None) -> bool:
        return planner.has_choices and bool(costs or self._samples) and self._settings.mode != "float16"

    def _build(self, candidates: Sequence[Candidate]) -> Model:
        integer_io = self._settings.recipe.integer_io
        model = self._emitter.emit(candidates, self._model.copy())
        PassManager(self._settings.target.lowering(integer_io=integer_io)).apply(model)
        if self._cache:
            self._cache.apply(model)
        if integer_io:
            run_pass(IntegerIO(), model)
        return tuned(model, self._settings.recipe.tuning)

    def _evaluator(self, samples: Sequence[Feed], floor: Floor, **options: int) -> Evaluator:
        fused = not samples or self._original.format == "tflite" or runs_fused(self._settings.target.spec)
        return Evaluator(self._reference, samples, floor, self._provider, fused, **options)

    def _tracer(self) -> Evaluator:
        """The evaluator for tracing an error to its layers: few samples, and not the user's metric."""
        samples = self._samples or likely_inputs(self._original, _TRACING_SAMPLES)
        return self._evaluator(
            samples, replace(self._floor, metric=None, max_drop=None), max_samples=_TRACING_SAMPLES
        )
