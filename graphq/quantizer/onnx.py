"""The whole job for an ONNX model, in whichever mode the recipe names."""

from collections.abc import Sequence

from graphq.calibrate import Statistics
from graphq.errors import InputError
from graphq.evaluate import Evaluator, Floor, split_samples
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.passes.qdq import IntegerIO
from graphq.pipeline import run_pass
from graphq.plan import Settings
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.build import Evidence
from graphq.quantizer.check import check, inlined, runs_fused
from graphq.quantizer.decisions import recipe_text
from graphq.quantizer.integer import IntegerJob
from graphq.quantizer.report import Report, Result
from graphq.quantizer.weight_only import shrink_weights
from graphq.runtime import Feed
from graphq.runtime.samples import read_samples


def quantize_onnx(
    original: Model,
    data: SampleSource | None,
    recipe: Recipe,
    *,
    floor: Floor,
    statistics: Statistics | None,
    provider: str | None,
) -> Result:
    mode = Recipe.Mode.Name(recipe.mode).lower()
    if recipe.mode == Recipe.STATIC and data is None and statistics is None:
        raise InputError("the static mode needs data or statistics to take its ranges from")
    if recipe.mode != Recipe.STATIC and (statistics is not None or recipe.integer_io):
        raise InputError(f"statistics and integer inputs belong to the static mode, not to {mode}")
    original.make_names_unique()
    samples = () if data is None else read_samples(data, original)
    calibrates = bool(samples) and statistics is None and recipe.mode in (Recipe.STATIC, Recipe.WEIGHTS4)
    every = recipe.hold_out_every if recipe.HasField("hold_out_every") else None
    split = split_samples(samples, every, calibrates=calibrates)
    calibration, held_out = split.calibration, split.is_held_out or not calibrates
    if calibrates:
        recipe.hold_out_every = split.hold_out_every
    if floor.needs_samples and not held_out:
        raise InputError(
            "a budget is confirmed on samples kept out of calibration, and there is none to keep out"
        )
    settings = Settings(recipe, original)
    reference, fused = inlined(original), not samples or runs_fused(settings.target)
    confirmation = Evaluator(reference, split.confirmation, floor, provider, fused)
    search = Evaluator(reference, split.search, floor, provider, fused)
    if recipe.integer_io and recipe.repair:
        recipe.float_outputs.extend(
            x for x in search.outputs_needing_floats() if x not in recipe.float_outputs
        )
        settings = Settings(recipe, original)
    if recipe.mode in (Recipe.STATIC, Recipe.DYNAMIC):
        job = IntegerJob(
            original, settings, Evidence(calibration, statistics, provider), calibration or samples
        )
        if recipe.repair:
            job.meet(search, confirmation)
        result = job.result(mode)
    else:
        result = _shrunk(original, calibration or samples, mode, settings)
    if calibration and not any(array.any() for feed in calibration for array in feed.values()):
        result.report.warnings.append("Every sample is all zeros, so real inputs will be far off the ranges.")
    if recipe.integer_io:
        result = _with_integer_interface(result)
    check(result, original, confirmation, held_out=held_out if statistics is None else None)
    return result


def _with_integer_interface(result: Result) -> Result:
    model, warnings = result.model.copy(), result.report.warnings
    changed = run_pass(IntegerIO(), model)
    interface = {value.name: value for value in model.graph.inputs} | model.graph.outputs_by_name()
    if not changed:
        warnings.append("No input or output could be made an integer.")
    elif floats := [name for name, x in interface.items() if x.dtype is not None and x.dtype.kind == "f"]:
        warnings.append(f"These inputs and outputs could not be made integers: {', '.join(floats)}.")
    return Result(model, result.report)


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
