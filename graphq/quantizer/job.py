"""`quantize`: choose the mode, run it, and check what it gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from graphq.calibrate import Statistics, load_statistics
from graphq.calibrate.fingerprint import fingerprint
from graphq.errors import InputError
from graphq.files import PathLike
from graphq.formats import ModelSource, load
from graphq.formats.samples import SampleSource, read_samples
from graphq.ir import Model
from graphq.passes.qdq import IntegerIO
from graphq.pipeline import run_pass
from graphq.plan import RecipeSource, Settings
from graphq.plan.recipe import load_recipe
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.budget import Budget, BudgetError
from graphq.quantizer.build import Evidence
from graphq.quantizer.holding_out import split_samples
from graphq.quantizer.integer import IntegerJob
from graphq.quantizer.judge import Judge
from graphq.quantizer.report import Result
from graphq.quantizer.verdict import check
from graphq.runtime import Feed

StatisticsSource: TypeAlias = Statistics | PathLike | Iterable[PathLike]


def quantize(
    model: ModelSource,
    data: SampleSource | None = None,
    *,
    mode: str | None = None,
    target: PathLike | None = None,
    recipe: RecipeSource = None,
    min_sqnr: float | None = None,
    metric: Callable[[Model], float] | None = None,
    max_drop: float | None = None,
    stats: StatisticsSource | None = None,
    provider: str | None = None,
    integer_io: bool = False,
    outputs: Iterable[str] | str | None = None,
) -> Result:
    """A quantized copy of the model, checked against the original, and a report.

    The mode is `static` with `data` or `stats`, and `dynamic` without. `mode` and `target` take
    precedence over the recipe's. `min_sqnr` in dB, or a `metric` that scores a model (higher is
    better) with the `max_drop` allowed, is a budget: layers stay in float until it is met, or else
    a `BudgetError` is raised. `outputs` names the output nodes of a GraphDef.
    """
    original = load(model, outputs=outputs)
    if min_sqnr is not None and data is None:
        raise InputError("an SQNR is measured on samples; give some data")
    if provider is not None:
        from graphq.runtime.onnxruntime import check_provider

        check_provider(provider)
    budget = Budget.of(original, min_sqnr, metric, max_drop)
    if original.format == "graphdef":
        raise InputError("GraphDef")
    wanted = _recipe(recipe, mode, target, integer_io, calibrated=data is not None or stats is not None)
    statistics = _statistics(stats, original)
    result, judge = _quantize_onnx(original, data, wanted, budget, statistics, provider)
    _hold_to(budget, result, judge)
    if wanted.integer_io and not run_pass(IntegerIO(), result.model):
        result.report.warnings.append("No input or output could be made an integer.")
    return result


def _quantize_onnx(
    original: Model,
    data: SampleSource | None,
    recipe: Recipe,
    budget: Budget | None,
    statistics: Statistics | None,
    provider: str | None,
) -> tuple[Result, Judge | None]:
    mode = Recipe.Mode.Name(recipe.mode).lower()
    if recipe.mode == Recipe.STATIC and data is None and statistics is None:
        raise InputError("the static mode needs data or statistics to take its ranges from")
    if recipe.mode != Recipe.STATIC and (statistics is not None or recipe.integer_io):
        raise InputError(f"statistics and integer inputs belong to the static mode, not to {mode}")
    original.make_names_unique()
    samples = () if data is None else read_samples(data, original)
    calibration: Sequence[Feed] = ()
    held_out: Sequence[Feed] = samples
    if samples and statistics is None and recipe.mode in (Recipe.STATIC, Recipe.WEIGHTS4):
        calibration, held_out = split_samples(
            samples, recipe, must_hold_out=bool(budget and budget.min_sqnr is not None)
        )
    settings = Settings(recipe, original)
    judge = None
    if samples:
        judge = Judge(original, held_out or samples, fused=settings.target.saturates, provider=provider)
    if recipe.mode in (Recipe.STATIC, Recipe.DYNAMIC):
        job = IntegerJob(
            original, settings, Evidence(calibration, statistics, provider), judge, calibration or samples
        )
        if budget:
            job.meet(budget)
        else:
            job.repair()
        result = job.result(mode)
    else:
        raise InputError("weights")
    if recipe.mode == Recipe.DYNAMIC and data is None:
        result.report.notes.append("Without data the mode is dynamic: ranges are found as the model runs.")
    check(result, original, judge, held_out=bool(held_out))
    return result, judge


def _hold_to(budget: Budget | None, result: Result, judge: Judge | None) -> None:
    if budget and (shortfall := budget.shortfall(result.model, judge)):
        layers = len(result.report.layers)
        closest = (
            f"The closest result has {shortfall}, with {layers} layer{'' if layers == 1 else 's'} quantized"
        )
        raise BudgetError(f"the budget cannot be met. {closest}", result)


def _recipe(
    source: RecipeSource, mode: str | None, target: PathLike | None, integer_io: bool, *, calibrated: bool
) -> Recipe:
    recipe = load_recipe(source)
    modes = [name.lower() for name in Recipe.Mode.keys()]  # noqa: SIM118
    if mode is not None and mode not in modes:
        raise InputError(f"the modes for an ONNX model are {', '.join(modes)}, not {mode!r}")
    if mode is not None:
        recipe.mode = Recipe.Mode.Value(mode.upper())
    elif not recipe.HasField("mode"):
        recipe.mode = Recipe.STATIC if calibrated else Recipe.DYNAMIC
    if target is not None:
        recipe.target = os.fspath(target)
    if integer_io:
        recipe.integer_io = True
    return recipe


def _statistics(source: StatisticsSource | None, model: Model) -> Statistics | None:
    if source is None:
        return None
    if not isinstance(source, Statistics):
        return load_statistics(source, model)
    if source.fingerprint and source.fingerprint != fingerprint(model):
        raise InputError("the statistics were collected on another model")
    return source
