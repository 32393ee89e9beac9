"""Which layers the planner decides on, in which groups, and why the others stay as they are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.errors import InputError, suggest
from graphq.ir import Model, Node, Value
from graphq.ir.types import is_float
from graphq.layers import LAYER_OPS, Layer, Linear, Lookup, layer_of
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.recipe import Settings
from graphq.schemes import Group, Reason, Scheme, schemes

_LARGE_CONSTANT = 4096
_FEW_CHANNELS = 1 / 16
_STEPS_OFF_AN_NPU = 1000
"""A float layer may split the graph there, so any number of others get 16 bits first."""


class Selection(NamedTuple):
    groups: list[Group]
    skipped: dict[str, Reason]
    """Every other layer, and every other reader of a large constant."""

    @property
    def layers(self) -> list[Layer]:
        return [layer for group in self.groups for layer in group.layers]


def select_layers(model: Model, settings: Settings) -> Selection:
    """Layers whose weight is an integer already are in neither part: what they have is respected."""
    layers, skipped, weights = [], {}, set[Value]()
    for node in model.graph.all_nodes():
        if (layer := layer_of(node)) is not None:
            weights.update(view.stored for view in layer.weights)
            if reason := _skip_reason(layer, settings):
                skipped[node.label] = reason
            else:
                layers.append(layer)
        elif node.is_op(*LAYER_OPS) and not has_integer_weight(node):
            overridable = any(x is not None and x.default is not None for x in node.inputs[:2])
            skipped[node.label] = Reason.OVERRIDABLE if overridable else Reason.NO_WEIGHT
    for value in model.graph.all_values():
        tensor = value.const or value.default
        if tensor and tensor.size >= _LARGE_CONSTANT and is_float(tensor.dtype) and value not in weights:
            for user in (x for x in value.users if value in x.inputs[: 1 if _is_quantizer(x) else None]):
                skipped.setdefault(user.label, Reason.UNKNOWN if value.const else Reason.OVERRIDABLE)
    return Selection(list(_groups(layers, settings)), skipped)


def allowed_schemes(nodes: Sequence[Node], settings: Settings) -> dict[Scheme, int]:
    """The schemes that the nodes may get, each with its number of fallback steps."""
    known, mode = schemes(settings.target.format), settings.mode
    if name := settings.shared_by(nodes).scheme:
        if name not in known:
            raise InputError(
                f"the recipe's scheme {name!r} is not one of {', '.join(known)}{suggest(name, known)}"
            )
        return {known[name]: 0}
    if mode == "auto" and any(map(settings.asks_for_activations, nodes)):
        mode = "static"
    allowed = {x: x.steps[mode] for x in known.values() if mode in x.steps and _suits(x, settings)}
    return allowed | {known["float"]: _STEPS_OFF_AN_NPU} if settings.target.is_npu else allowed


def schemes_in_play(settings: Settings) -> list[Scheme]:
    """All the schemes of the mode, and any others that the recipe pins."""
    pinned = {override.scheme for override in settings.recipe.layers}
    known = schemes(settings.target.format).values()
    return [x for x in known if (settings.mode in x.steps and _suits(x, settings)) or x.name in pinned]


def computes_in_integers(settings: Settings) -> bool:
    return any(scheme.computes_in_integers for scheme in schemes_in_play(settings))


def has_integer_weight(node: Node) -> bool:
    """Whether the weight comes from stored integers, by DequantizeLinear or by a Cast and a scale."""
    return node.is_op(*LAYER_OPS) and any(_is_decoded(value) for value in node.inputs[:2] if value)


def dequantizer_of(value: Value) -> Node | None:
    """The DequantizeLinear whose result this value is, perhaps rearranged."""
    return _origin(value).made_by("DequantizeLinear")


def _suits(scheme: Scheme, settings: Settings) -> bool:
    return scheme.name == "float" or scheme.for_npu == settings.target.is_npu


def _is_quantizer(node: Node) -> bool:
    return node.is_op("QuantizeLinear", "DequantizeLinear")


def _is_decoded(value: Value) -> bool:
    while node := _origin(value).made_by("Cast", "DequantizeLinear", "Mul", "Sub", "Sum"):
        value = node.input(0)
    return _origin(value).const is not None and not is_float(_origin(value).dtype)


def _origin(value: Value) -> Value:
    while (node := value.producer) and (has_trait(node.op, Trait.MOVES_DATA) or node.is_op("MaxPool")):
        value = node.input(0)
    return value


def _skip_reason(layer: Layer, settings: Settings) -> Reason | None:
    if settings[layer.node].exclude:
        return Reason.EXCLUDED
    if _is_side_product(layer):
        return Reason.SMALL
    for array in (view.numpy() for view in layer.weights):
        peak = np.maximum(-array.min(), array.max())
        if isinstance(layer, Lookup) and not peak < MASK_MAGNITUDE:
            return Reason.MASK
        if not np.isfinite(peak):
            return Reason.NOT_FINITE
    return None


def _is_side_product(layer: Layer) -> bool:
    """Whether it multiplies a few chosen channels and adds the result on, as for outlier decomposition."""
    choice, user = layer.input.made_by("Gather"), layer.node.output.sole_user
    if not isinstance(layer, Linear) or layer.bias or choice is None or choice.attrs.get("axis") != -1:
        return False
    width = (choice.input(0).shape or [None])[-1]
    is_few = layer.window.channels <= (_FEW_CHANNELS * width if isinstance(width, int) else 1 / _FEW_CHANNELS)
    return is_few and user is not None and user.is_op("Add")


def _groups(layers: Sequence[Layer], settings: Settings) -> Iterator[Group]:
    """A shared input matters only where it may be quantized."""
    shares_inputs = computes_in_integers(settings)
    sets: nx.utils.UnionFind[object] = nx.utils.UnionFind()
    for layer in layers:
        sets.union(layer, *(view.stored for view in layer.weights))
        if shares_inputs and not isinstance(layer, Lookup):
            sets.union(layer, (layer.input, layer.node.graph, type(layer), settings[layer.node].scheme))
    members: dict[object, list[Layer]] = {}
    for layer in layers:
        members.setdefault(sets[layer], []).append(layer)
    return (Group(tuple(found)) for found in members.values())
