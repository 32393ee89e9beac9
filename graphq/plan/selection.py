"""Which layers get quantized, and why the others do not."""

from typing import NamedTuple

from graphq.calibrate.layers import LAYER_OPS, Layer, layer_of
from graphq.dialects import Trait, has_trait
from graphq.ir import Model, Node, Value
from graphq.plan.recipe import Settings

EXCLUDED = "the recipe excludes it"
BYPASS = "it carries outlier channels round an integer layer"
NO_KERNEL = "the target has no integer kernel for it"
NO_RANGE = "it needs a calibrated range, and has none"
OVERRIDABLE = "its weight is also an input, which callers may replace; export it as a plain initializer"
NO_WEIGHT = "it has no stored weight"


class Selection(NamedTuple):
    layers: list[Layer]
    floats: dict[str, str]
    """Each layer that stays in float, with the reason."""


def select_layers(model: Model, settings: Settings) -> Selection:
    """Layers whose weight is an integer already are in neither list: what they have is respected."""
    selection = Selection([], {})
    for node in model.graph.all_nodes():
        if not node.is_op(*LAYER_OPS) or has_integer_weight(node):
            continue
        layer = layer_of(node)
        if layer is None:
            overridable = any(x is not None and x.default is not None for x in node.inputs[:2])
            selection.floats[node.label] = OVERRIDABLE if overridable else NO_WEIGHT
        elif reason := _reason_to_stay_float(layer, settings):
            selection.floats[node.label] = reason
        else:
            selection.layers.append(layer)
    return selection


def has_integer_weight(node: Node) -> bool:
    dequantizers = (dequantizer_of(value) for value in node.inputs[:2] if value is not None)
    return node.is_op(*LAYER_OPS) and any(x and _origin(x.input(0)).const is not None for x in dequantizers)


def is_bypass(layer: Layer) -> bool:
    """Whether the layer multiplies a few chosen channels, whose result is then added to another."""
    choice, user = layer.input.made_by("Gather"), layer.node.output.sole_user
    if choice is None or choice.attrs.get("axis") != -1 or choice.input(1).const is None:
        return False
    return user is not None and user.is_op("Add") and layer.bias is None and layer.node.is_op("MatMul")


def dequantizer_of(value: Value) -> Node | None:
    """The DequantizeLinear whose result this value is, perhaps rearranged."""
    return _origin(value).made_by("DequantizeLinear")


def _origin(value: Value) -> Value:
    while (node := value.producer) and (has_trait(node.op, Trait.MOVES_DATA) or node.is_op("MaxPool")):
        value = node.input(0)
    return value


def _reason_to_stay_float(layer: Layer, settings: Settings) -> str | None:
    node = layer.node
    if settings[node].exclude:
        return EXCLUDED
    if is_bypass(layer):
        return BYPASS
    if node.op.name not in settings.target.layer_ops:
        return NO_KERNEL
    if node.input(layer.weight_index).dtype != "float32":
        return f"it computes in {node.input(layer.weight_index).dtype}"
    if node.optional_input(2) is not None and layer.bias is None:
        return "its bias is not a stored vector"
    return None
