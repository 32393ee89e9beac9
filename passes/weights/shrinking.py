"""The modes that only shrink weights, as passes with no preparation and no check."""

from collections.abc import Collection
from dataclasses import dataclass

from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.layers import find_layers
from graphq.numerics import LOSSY
from graphq.passes.quantize.planning import apply_plan, upgrade_for
from graphq.pipeline import Pass, register
from graphq.protos import recipe_pb2
from graphq.protos.recipe_pb2 import Override, Recipe
from graphq.recipe import Settings, exact_pattern
from graphq.runtime.samples import read_samples
from graphq.schemes.float16 import convert_to_float16


@register
@dataclass
class Weights(Pass):
    """Store the weights of layers and embedding tables as int8, with a scale for each channel. Needs no data.

    Nodes named in `excluded` keep their weights; with `only`, so do all nodes but those named.
    `fold_at_load` writes Cast and Mul for DequantizeLinear, so that a runtime turns the weights back
    into floats as it loads the model: that runs as fast as before, and saves no memory.
    """

    excluded: Collection[str] = ()
    only: Collection[str] | None = None
    fold_at_load: bool = False
    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        recipe = Recipe(mode=Recipe.WEIGHTS, weights=recipe_pb2.Weights(fold_at_load=self.fold_at_load))
        if self.only is not None:
            recipe.layers.extend([Override(exclude=True), *_overrides(self.only, exclude=False)])
        recipe.layers.extend(_overrides(self.excluded, exclude=True))
        return _shrink(model, None, Settings(recipe))


@register
@dataclass
class Weights4(Pass):
    """Store the weights of Gemm, MatMul and embedding tables in 4-bit blocks, and other weights as int8.

    With `data` it applies AWQ and GPTQ, and keeps the most sensitive tensors, up to `eight_bit_share` of
    the elements, at 8 bits. The opset becomes at least 21. Nodes named in `excluded` keep their weights.
    """

    data: SampleSource | None = None
    excluded: Collection[str] = ()
    block_size: int = 32
    eight_bit_share: float = 0.125
    keeps = LOSSY

    def __post_init__(self) -> None:
        self._settings()  # refuses bad options at once

    def apply(self, model: Model) -> bool:
        return _shrink(model, self.data, self._settings())

    def _settings(self) -> Settings:
        recipe = Recipe(mode=Recipe.WEIGHTS4, eight_bit_share=self.eight_bit_share)
        recipe.weights.block_size = min(max(self.block_size, 0), 2**32 - 1)
        recipe.layers.extend(_overrides(self.excluded, exclude=True))
        return Settings(recipe)


@register
@dataclass
class Float16(Pass):
    """Store weights and compute in float16. Inputs and outputs keep their types.

    What would overflow or vanish stays float32: attention masks, tiny epsilons, powers and positions,
    and any value that comes near the limit on `data`, or else on generated inputs. Nodes named in
    `excluded` stay float32, with their weights.
    """

    data: SampleSource | None = None
    excluded: Collection[str] = ()
    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        before = model.graph.all_nodes()
        convert_to_float16(
            model, None if self.data is None else read_samples(self.data, model), self.excluded
        )
        return model.graph.all_nodes() != before


def _overrides(names: Collection[str], *, exclude: bool) -> list[Override]:
    return [Override(name=map(exact_pattern, names), exclude=exclude)] if names else []


def _shrink(model: Model, data: SampleSource | None, settings: Settings) -> bool:
    if model.format != "onnx" or not find_layers(model):
        return False
    changed = upgrade_for(model, settings)
    return apply_plan(model, data, settings) or changed
