"""Each of these passes carries out one part of what the static mode would do."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from graphq.algorithms.smoothquant import InputTransform
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.layers import Layer
from graphq.layers.editing import edit_weight, scaled_inputs
from graphq.passes.quantize.planning import normalize_for_static, plan_model
from graphq.pipeline import Pass, register
from graphq.plan.equalization import equalize
from graphq.plan.selection import select_layers
from graphq.recipe import RecipeSource, Settings, load_recipe
from graphq.runtime.samples import read_samples
from graphq.schemes.integer import IntegerScheme
from graphq.schemes.transforms import scale_tokens, smooth_input


@dataclass
class _Transform(Pass):
    data: SampleSource | None = None
    recipe: RecipeSource = None

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        settings, changed = normalize_for_static(model, load_recipe(self.recipe))
        return self._transform(model, settings) or changed

    @abstractmethod
    def _transform(self, model: Model, settings: Settings) -> bool: ...

    def _planned(self, model: Model, settings: Settings) -> Iterator[tuple[Sequence[Layer], InputTransform]]:
        for candidate in plan_model(model, self.data, settings)[0].candidates:
            if isinstance(candidate.scheme, IntegerScheme):
                yield from (
                    (layers, candidate.options[layers[0].name]) for layers in candidate.group.by_input
                )


@register
class EqualizeChannels(_Transform):
    """Even out the channels between convolutions (cross-layer equalization), where `data` shows that it pays.

    The convolutions that make a channel divide by a scale, and those that read it multiply by it.
    It passes through Relu, pools and residual additions, and adds no operator.
    """

    def _transform(self, model: Model, settings: Settings) -> bool:
        layers = select_layers(model, settings).layers
        return self.data is not None and bool(
            equalize(model, layers, read_samples(self.data, model), settings)
        )


@register
class MoveOutliers(_Transform):
    """Move outlier channels into matrix products' weights (SmoothQuant), where `data` shows that it pays.

    xW = ((x - shift) / scale)(scale * W) + shift W. The alpha is searched for each layer. The input's
    side is folded into a normalization that makes it, if nothing else reads that. The few channels that
    are extreme in both input and weight go round the product in float, as in LLM.int8. With
    scale-tokens, it keeps within the recipe's max_overhead.
    """

    def _transform(self, model: Model, settings: Settings) -> bool:
        planned = [
            (layers, transform) for layers, transform in self._planned(model, settings) if transform.smooths
        ]
        for layers, transform in planned:
            smooth_input(layers, transform, self.name)
            if (scale := transform.weight_scale) is not None:
                for layer in layers:
                    edit_weight(layer, partial(scaled_inputs, layer, scale=scale), self.name)
        return bool(planned)


@register
class ScaleTokens(_Transform):
    """Quantize by token: divide each row of a product's input by its maximum, and multiply the result back.

    One range then serves loud and quiet tokens alike, whatever else is in the batch. With `data` it
    is done where a few tokens dominate; without, everywhere, and the inputs need no calibration.
    With move-outliers, what it chooses keeps within the recipe's max_overhead.
    """

    def _transform(self, model: Model, settings: Settings) -> bool:
        planned = [(layers, x.tokens) for layers, x in self._planned(model, settings) if x.tokens]
        for layers, tokens in planned:
            scale_tokens(layers, tokens, self.name)
        return bool(planned)
