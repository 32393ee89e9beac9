"""`quantize`: choose the mode, run it, and check what it gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TypeAlias

from graphq.calibrate import Statistics, load_statistics
from graphq.calibrate.fingerprint import fingerprint
from graphq.errors import InputError
from graphq.files import PathLike
from graphq.formats import ModelSource, load
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.passes.qdq import IntegerIO
from graphq.pipeline import run_pass
from graphq.plan import RecipeSource
from graphq.plan.recipe import load_recipe
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.budget import Budget, BudgetError
from graphq.quantizer.graphdef import quantize_graphdef
from graphq.quantizer.judge import Judge
from graphq.quantizer.onnx import quantize_onnx
from graphq.quantizer.report import Result
from graphq.runtime.blame import blaming_invalid_model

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
    input_range: tuple[float, float] | None = None,
    fallback_range: tuple[float, float] | None = None,
) -> Result:
    """A quantized copy of the model, checked against the original, and a report.

    The mode is `static` with `data` or `stats`, and `dynamic` without. `mode` and `target` take
    precedence over the recipe's. `min_sqnr` in dB, or a `metric` that scores a model (higher is
    better) with the `max_drop` allowed, is a budget: layers stay in float until it is met, or else
    a `BudgetError` is raised. `outputs`, `input_range` and `fallback_range` are for a GraphDef.
    """
    original = load(model, outputs=outputs)
    if min_sqnr is not None and data is None:
        raise InputError("an SQNR is measured on samples; give some data")
    with blaming_invalid_model(original):
        budget = Budget.of(original, min_sqnr, metric, max_drop)
        if original.format == "graphdef":
            _refuse(
                "a GraphDef",
                target=target,
                recipe=recipe,
                stats=stats,
                provider=provider,
                integer_io=integer_io,
            )
            result, judge = quantize_graphdef(
                original, data, mode=mode, input_range=input_range, fallback_range=fallback_range
            )
            _hold_to(budget, result, judge)
            return result
        _refuse("an ONNX model", input_range=input_range, fallback_range=fallback_range)
        if provider is not None:
            from graphq.runtime.onnxruntime import check_provider

            check_provider(provider)
        wanted = _recipe(recipe, mode, target, integer_io, calibrated=data is not None or stats is not None)
        statistics = _statistics(stats, original)
        result, judge = quantize_onnx(
            original, data, wanted, budget=budget, statistics=statistics, provider=provider
        )
        _hold_to(budget, result, judge)
        if wanted.integer_io:  # last, as the result can then no longer be compared
            _make_interface_integer(result)
        return result


def _make_interface_integer(result: Result) -> None:
    graph, warnings = result.model.graph, result.report.warnings
    if not run_pass(IntegerIO(), result.model):
        warnings.append("No input or output could be made an integer.")
        return
    interface = {value.name: value for value in graph.inputs} | graph.outputs_by_name()
    if floats := [name for name, x in interface.items() if x.dtype is not None and x.dtype.kind == "f"]:
        warnings.append(f"These inputs and outputs could not be made integers: {', '.join(floats)}.")


def _refuse(kind: str, **options: object) -> None:
    for name, given in options.items():
        if given is not None and given is not False:
            raise InputError(f"{name.replace('_', '-')} does not apply to {kind}")


def _hold_to(budget: Budget | None, result: Result, judge: Judge | None) -> None:
    if budget and budget.min_sqnr is not None and result.report.comparison is None:
        raise BudgetError(f"the budget cannot be confirmed; the result was {result.report.check}", result)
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
        recipe.MergeFrom(Recipe(mode=mode.upper()))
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
