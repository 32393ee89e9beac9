"""The whole job for an ONNX model, in whichever mode the recipe names."""

from collections.abc import Sequence

from graphq.calibrate import Statistics
from graphq.errors import InputError
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.plan import Settings
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.budget import Budget
from graphq.quantizer.build import Evidence
from graphq.quantizer.decisions import recipe_text
from graphq.quantizer.holding_out import split_samples
from graphq.quantizer.integer import IntegerJob
from graphq.quantizer.judge import Judge
from graphq.quantizer.report import Report, Result
from graphq.quantizer.verdict import check
from graphq.quantizer.weight_only import shrink_weights
from graphq.runtime import Feed
from graphq.runtime.samples import read_samples


def quantize_onnx(
    original: Model,
    data: SampleSource | None,
    recipe: Recipe,
    *,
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
        must_hold_out = budget is not None and budget.min_sqnr is not None
        calibration, held_out = split_samples(samples, recipe, must_hold_out=must_hold_out)
    settings = Settings(recipe, original)
    fused = settings.target.saturates
    judge = Judge(original, held_out or samples, fused=fused, provider=provider) if samples else None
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
        result = _shrunk(original, calibration or samples, mode, settings)
    if calibration and not any(array.any() for feed in calibration for array in feed.values()):
        result.report.warnings.append("Every sample is all zeros, so real inputs will be far off the ranges.")
    check(result, original, judge, held_out=bool(held_out) if statistics is None else None)
    return result, judge


def _shrunk(original: Model, samples: Sequence[Feed], mode: str, settings: Settings) -> Result:
    recipe = settings.recipe
    if any(part.HasField(x) for part in (recipe, *recipe.layers) for x in ("activations", "weights")):
        raise InputError(f"of a recipe's settings, the {mode} mode takes only exclusions")
    settings.require_matches(original)
    excluded = {node.label for node in original.graph.all_nodes() if settings[node].exclude}
    result = Result(original.copy(), Report(mode, recipe=recipe_text(recipe)))
    if recipe.target:
        result.report.notes.append(f"The {mode} mode is the same for every target.")
    for weight in shrink_weights(result.model, samples, mode=mode, excluded=excluded):
        if weight.changed:
            result.report.layers |= dict.fromkeys(
                weight.layers,
                (f"{weight.storage} weight" + (f" [{weight.reason}]" if weight.reason else ""),),
            )
        else:
            result.report.float_layers |= dict.fromkeys(weight.layers, weight.reason)
    return result
