"""What a debugger needs to do the quantizing itself."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from graphq.errors import InputError, suggest
from graphq.formats import ModelSource, load
from graphq.formats.samples import SampleSource
from graphq.ir import Model, Node
from graphq.layers import LAYER_OPS
from graphq.protos.recipe_pb2 import INT8, Recipe
from graphq.quantizer import BudgetError
from graphq.quantizer.job import quantize
from graphq.recipe import RecipeSource, exact_pattern, load_recipe
from graphq.runtime.samples import read_samples


@dataclass
class Converter:
    """A float model, the samples to calibrate it on, and a recipe."""

    model: ModelSource
    data: SampleSource | None = None
    recipe: RecipeSource = None


class Conversion:
    """A converter whose model and data have been read, so that it can quantize again and again."""

    def __init__(self, converter: Converter) -> None:
        if not isinstance(converter, Converter):
            raise InputError(
                f"the converter must be a graphq.debug.Converter, not a {type(converter).__name__}; "
                "make one from the float model and its samples: Converter(content, representative_dataset)"
            )
        self._recipe = load_recipe(converter.recipe)
        if converter.data is None:
            raise InputError("the converter needs calibration data")
        self._recipe.mode = self._recipe.mode if self._recipe.HasField("mode") else Recipe.STATIC
        if self._recipe.mode not in (Recipe.AUTO, Recipe.STATIC, Recipe.DYNAMIC):
            mode = Recipe.Mode.Name(self._recipe.mode)
            raise InputError(f"the converter's recipe must quantize activations, which mode {mode} does not")
        self.model = load(converter.model)
        self.model.make_names_unique()
        self._samples = read_samples(converter.data, self.model)

    def run(self, denied_ops: Collection[str], denied_nodes: Collection[str], integer_io: bool) -> Model:
        recipe = load_recipe(self._recipe)
        if integer_io and not recipe.activations.HasField("type"):
            recipe.activations.type = INT8
        if denied_ops:
            recipe.layers.add(op_type=denied_ops, exclude=True)
        if denied_nodes:
            recipe.layers.add(name=[exact_pattern(self._node(x).label) for x in denied_nodes], exclude=True)
        recipe.repair = recipe.HasField("repair") and recipe.repair  # by default, every layer is examined
        try:
            return quantize(self.model, self._samples, recipe=recipe, integer_io=integer_io).model
        except BudgetError as error:  # a model that misses the floor is what a debugger is for
            return error.closest.model

    def _node(self, name: str) -> Node:
        nodes = self.model.graph.all_nodes()
        known = {x.name: node for node in nodes for x in node.outputs} | {node.label: node for node in nodes}
        if name not in known:
            raise InputError(f"the model has no node or tensor named {name!r}{suggest(name, known)}")
        return next((node for node in _absorbing(known[name]) if node.is_op(*LAYER_OPS)), known[name])


def _absorbing(node: Node) -> Iterator[Node]:
    """The result of a layer is that of its activation, its batch normalization or its bias."""
    yield node
    while node.is_op("Add", "BatchNormalization", "Clip", "Relu"):
        makers = [x.producer for x in node.inputs if x and x.producer and x.const is None]
        if len(makers) != 1 or makers[0].output.sole_user is not node:
            return
        node = makers[0]
        yield node
