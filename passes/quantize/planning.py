"""What the passes that run the planner share. They go by estimated times, and so never by a clock."""

from graphq.calibrate.collection import observe
from graphq.calibrate.observations import Observations
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.quantize.normal_form import normalize_layers
from graphq.pipeline import run_pass
from graphq.plan import Emitter, Plan, Planner
from graphq.plan.npu import NpuEmitter
from graphq.plan.observing import watch_for
from graphq.plan.selection import schemes_in_play, select_layers
from graphq.protos.recipe_pb2 import Recipe
from graphq.recipe import Settings
from graphq.runtime.padding import without_padding
from graphq.runtime.samples import read_samples
from graphq.schemes import Context


def upgrade_for(model: Model, settings: Settings) -> bool:
    """Raise the opset to what the schemes in play need, and give every node and value a name of its own."""
    changed = run_pass(UpgradeOpset(max(x.opset(model, settings) for x in schemes_in_play(settings))), model)
    model.make_names_unique()
    return changed


def normalize_for_static(model: Model, recipe: Recipe) -> tuple[Settings, bool]:
    """Ready the model for the static mode. Returns that mode's settings, and whether the model changed."""
    recipe.mode = Recipe.STATIC
    settings = Settings(recipe)
    changed = upgrade_for(model, settings) | run_pass(normalize_layers(), model)
    model.make_names_unique()
    return settings, changed


def apply_plan(model: Model, data: SampleSource | None, settings: Settings) -> bool:
    """Quantize the model by the mode's first plan, and say whether that changed it."""
    plan, emitter = plan_model(model, data, settings)
    if plan.quantized:
        emitter.emit(plan.candidates, model)
    return bool(plan.quantized)


def plan_model(model: Model, data: SampleSource | None, settings: Settings) -> tuple[Plan, Emitter]:
    """The mode's first plan: with no check, nothing falls back."""
    selection = select_layers(model, settings)
    samples = () if data is None else without_padding(model, read_samples(data, model))
    watch = watch_for(model, selection.layers, settings, len(samples))
    context = Context(settings, observe(model, samples, watch) if samples else Observations(), samples)
    planner = Planner(model, selection.groups, context)
    emitter_type = NpuEmitter if settings.target.is_npu else Emitter
    return planner.first_plan(), emitter_type(model, context)
