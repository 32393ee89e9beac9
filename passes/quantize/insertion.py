"""The pass that quantizes."""

from dataclasses import dataclass

from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.numerics import LOSSY
from graphq.passes.quantize.planning import apply_plan, normalize_for_static
from graphq.pipeline import Pass, register
from graphq.protos.recipe_pb2 import Activations
from graphq.recipe import RecipeSource, load_recipe


@register
@dataclass
class InsertQuantizers(Pass):
    """Store weights and embeddings as integers, and quantize what the layers read.

    It follows `recipe`, with ranges of least error, GPTQ and bias correction from the samples in `data`.
    Without data, matrix products find their inputs' ranges as they run. It leaves the layers' inputs
    as they are: run move-outliers and scale-tokens first.
    """

    data: SampleSource | None = None
    recipe: RecipeSource = None
    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        recipe = load_recipe(self.recipe)
        recipe.layers.add(
            activations=Activations(granularity="PER_TENSOR", move_outliers=False, centre=False)
        )
        settings, changed = normalize_for_static(model, recipe)
        return apply_plan(model, self.data, settings) or changed
