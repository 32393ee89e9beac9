"""`quantize`: choose the mode, run it, and check what it gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from threadpoolctl import threadpool_limits

from graphq.calibrate import Statistics, load_statistics
from graphq.calibrate.fingerprint import fingerprint
from graphq.errors import InputError
from graphq.evaluate.floor import Floor, output_names
from graphq.files import PathLike
from graphq.formats import ModelSource, load
from graphq.formats.samples import SampleSource
from graphq.formats.samples.recipes import merge_preprocessing
from graphq.ir import Model
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.graphdef import quantize_graphdef
from graphq.quantizer.npu import NpuJob, fit_to_npu
from graphq.quantizer.report import Result
from graphq.quantizer.stages import run_stages
from graphq.quantizer.tflite import LiteJob, fit_to_litert, require_floats, require_lite_mode
from graphq.recipe import DEFAULT_TARGET, RecipeSource, load_recipe
from graphq.runtime.blame import blaming_invalid_model
from graphq.runtime.releases import oldest_onnxruntime
from graphq.targets import load_target
from graphq.targets.litert import LiteRT

StatisticsSource: TypeAlias = Statistics | PathLike | Iterable[PathLike]

_MIN_THREADED_BYTES = 1 << 30
"""A smaller model's matrices keep BLAS threads mostly spinning, which doubles the CPU time."""


def quantize(
    model: ModelSource,
    data: SampleSource | None = None,
    *,
    mode: str | None = None,
    target: PathLike | None = None,
    recipe: RecipeSource = None,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    ignore_outputs: Iterable[str] | str = (),
    metric: Callable[[Model], float] | None = None,
    max_drop: float | None = None,
    stats: StatisticsSource | None = None,
    provider: str | None = None,
    client: Any = None,
    integer_io: bool = False,
    int8_cache: bool = False,
    outputs: Iterable[str] | str | None = None,
    input_range: tuple[float, float] | None = None,
    fallback_range: tuple[float, float] | None = None,
) -> Result:
    """A quantized copy of the model, checked against the original, and a report.

    The default mode, `auto`, gives each layer the fastest scheme that is accurate enough. `mode` and `target`
    take precedence over the recipe's. With `client`, a Dask client or a scheduler's address, calibration
    runs on that cluster. Every output must meet a floor, which `min_sqnr` (in dB) and
    `min_agreement` (a share) replace, and from which `ignore_outputs` are exempt. A `metric` that scores
    a model (higher is better) with the `max_drop` allowed adds to it. Layers fall back until it is met,
    or else a `BudgetError` is raised. `outputs`, `input_range` and `fallback_range` are for a GraphDef.
    """
    original = load(model, outputs=outputs)
    floor = Floor(min_sqnr, min_agreement, output_names(ignore_outputs), metric, max_drop)
    if floor.needs_samples and data is None:
        raise InputError(
            f"an {'agreement' if min_sqnr is None else 'SQNR'} is measured on samples; give some data"
        )
    threads = 1 if original.weight_bytes < _MIN_THREADED_BYTES else None
    with blaming_invalid_model(original), threadpool_limits(threads, "blas"):
        if original.format == "graphdef":
            _refuse(
                "a GraphDef",
                target=target,
                recipe=recipe,
                stats=stats,
                provider=provider,
                scheduler=client,
                integer_io=integer_io,
                int8_cache=int8_cache,
            )
            return quantize_graphdef(
                original, data, floor, mode=mode, input_range=input_range, fallback_range=fallback_range
            )
        is_lite = original.format == "tflite"
        kind = "a TensorFlow Lite model" if is_lite else "an ONNX model"
        _refuse(kind, input_range=input_range, fallback_range=fallback_range)
        if is_lite:
            _refuse(kind, stats=stats, provider=provider, scheduler=client)
            require_floats(original)
            require_lite_mode(mode)
            target = target or load_recipe(recipe).target or LiteRT.name
        if provider is not None:
            from graphq.runtime.onnxruntime import check_provider

            check_provider(provider)
        wanted = _recipe(recipe, mode, target, integer_io, calibrated=data is not None or stats is not None)
        if (back_end := load_target(wanted.target or DEFAULT_TARGET)).format != original.format:
            raise InputError(f"the target {back_end.name} does not run {kind}")
        if back_end.is_npu:
            fit_to_npu(wanted, has_samples=data is not None, has_statistics=stats is not None)
        if is_lite:
            fit_to_litert(wanted)
        if int8_cache:
            wanted.int8_cache = True
        if stats is not None and wanted.mode not in (Recipe.AUTO, Recipe.STATIC):
            raise InputError("statistics belong to the auto and static modes")
        statistics = _statistics(stats, original)
        if floor != Floor():
            wanted.repair = True
        if data is not None:
            floor, data = _merge_floors(floor, wanted), merge_preprocessing(data, original, wanted)
        floor = floor.for_mode(Recipe.Mode.Name(wanted.mode).lower())
        result = run_stages(
            original,
            data,
            wanted,
            floor=floor,
            statistics=statistics,
            provider=provider,
            client=client,
            job_type=LiteJob if is_lite else NpuJob if back_end.is_npu else None,
        )
        if needed := oldest_onnxruntime(result.model):
            result.report.oldest_onnxruntime, result.report.oldest_onnxruntime_reason = needed
        return result


def _merge_floors(floor: Floor, recipe: Recipe) -> Floor:
    """Write the caller's floor into the recipe, so that it is saved, and return the floor of both."""
    recipe.MergeFrom(Recipe(min_sqnr=floor.min_sqnr, min_agreement=floor.min_agreement))
    recipe.ignore_outputs.extend(sorted(floor.ignored - {*recipe.ignore_outputs}))
    given = {name: getattr(recipe, name) for name in ("min_sqnr", "min_agreement") if recipe.HasField(name)}
    return replace(floor, ignored=frozenset(recipe.ignore_outputs), **given)


def _refuse(kind: str, **options: object) -> None:
    for name, given in options.items():
        if given is not None and given is not False:
            raise InputError(f"{name.replace('_', '-')} does not apply to {kind}")


def _recipe(
    source: RecipeSource, mode: str | None, target: PathLike | None, integer_io: bool, *, calibrated: bool
) -> Recipe:
    recipe = load_recipe(source)
    modes = [name.lower() for name in Recipe.Mode.keys()]  # noqa: SIM118
    if mode is not None and mode not in modes:
        raise InputError(f"the modes for an ONNX model are {', '.join(modes)}, not {mode!r}")
    if mode is not None:
        recipe.MergeFrom(Recipe(mode=mode.upper()))
    if target is not None:
        recipe.target = os.fspath(target)
    if integer_io:
        recipe.integer_io = True
    if not recipe.HasField("mode"):
        needs_integers = recipe.integer_io or not load_target(recipe.target or DEFAULT_TARGET).knows_its_speed
        in_integers = Recipe.STATIC if calibrated else Recipe.DYNAMIC
        recipe.mode = in_integers if needs_integers or recipe.version == 1 else Recipe.AUTO
    if recipe.mode == Recipe.STATIC and not calibrated:
        raise InputError("the static mode needs data or statistics to take its ranges from")
    if recipe.integer_io and recipe.mode != Recipe.STATIC:
        raise InputError(
            "integer inputs and outputs belong to the static mode, which needs data or statistics"
        )
    return recipe


def _statistics(source: StatisticsSource | None, model: Model) -> Statistics | None:
    if source is None:
        return None
    if not isinstance(source, Statistics):
        return load_statistics(source, model)
    if source.fingerprint and source.fingerprint != fingerprint(model):
        raise InputError("the statistics were collected on another model")
    return source
