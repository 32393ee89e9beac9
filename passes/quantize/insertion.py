"""The pass that quantizes."""

from dataclasses import dataclass

from graphq.calibrate.layers import find_layers, find_lookups
from graphq.calibrate.statistics import Statistics
from graphq.errors import InputError, suggest
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.numerics import LOSSY
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.quantize.editor import Editor
from graphq.passes.quantize.normal_form import normalize_layers
from graphq.pipeline import Pass, register, run_pass
from graphq.plan import Plan, RecipeSource, Settings, calibrated_plan, make_plan
from graphq.plan.selection import dequantizer_of
from graphq.protos.recipe_pb2 import Target
from graphq.runtime.samples import read_samples


@register
@dataclass
class InsertQuantizers(Pass):
    """Store weights and embeddings as integers, and quantize what the layers read.

    Carries out `plan`, or else makes one from `recipe` and the samples in `data`, with ranges that
    minimize error, compensated rounding and bias correction. Without data, matrix products find
    their inputs' ranges as they run.
    """

    data: SampleSource | None = None
    recipe: RecipeSource = None
    plan: Plan | None = None
    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        changed = False
        if (plan := self.plan) is None:
            settings = Settings(self.recipe)
            changed |= run_pass(UpgradeOpset(settings.opset), model) | run_pass(normalize_layers(), model)
            model.make_names_unique()
            if self.data is None:
                plan = make_plan(model, settings, Statistics())
            else:
                plan = calibrated_plan(model, read_samples(self.data, model), settings)
        self._carry_out(plan, model)
        return changed or bool(plan.layers or plan.lookups or plan.results)

    def _carry_out(self, plan: Plan, model: Model) -> None:
        values, layers, lookups = model.values(), find_layers(model), find_lookups(model)
        known = {*values, *(layer.name for layer in layers), *(node.label for node in lookups)}
        for name in (x for x in (*plan.results, *plan.layers, *plan.lookups) if x not in known):
            raise InputError(f"the plan names {name!r}, which the model lacks{suggest(name, known)}")
        editor = Editor(plan.target, self.name)
        for name, grid in plan.results.items():
            editor.quantize_result(values[name], grid)
        for layer in layers:
            if layer.name in plan.layers:
                editor.quantize_layer(layer, plan.layers[layer.name])
            elif plan.target.operators != Target.QDQ and dequantizer_of(layer.node.input(0)):
                editor.keep_float(layer.node)
        for node in lookups:
            if node.label in plan.lookups:
                editor.quantize_lookup(node, plan.lookups[node.label])
