"""Quantizers around every operator, for an NPU.

An operator follows the layer that last gave it an operand: it gets that layer's width, or stays in float
with it. So the planner still chooses only for groups, and each choice answers for its operators' error.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphq.dialects.masks import is_additive_mask
from graphq.evaluate.disturbance import Disturbance
from graphq.ir import Model, Node, Value
from graphq.ir.types import is_float
from graphq.layers import Layer, find_layers
from graphq.numerics import QParams
from graphq.plan.emitter import Emitter
from graphq.plan.npu_rules import (
    constant_qparams,
    data_operands,
    dtype_of,
    keeps_scale,
    operand_type,
    value_qparams,
)
from graphq.plan.selection import dequantizer_of, select_layers
from graphq.protos.recipe_pb2 import Type
from graphq.rewrite import Builder
from graphq.rewrite.editing import set_operand
from graphq.schemes import Candidate, Context
from graphq.schemes.base import Probe
from graphq.schemes.npu import NpuScheme, is_plain_operator
from graphq.schemes.ranges import after_activation, own_qparams
from graphq.schemes.survey import Survey, on_input

_NAME = "insert-quantizers"


class Placement(NamedTuple):
    results: dict[str, QParams]
    operands: dict[tuple[str, int], QParams]
    """By node and position: constants, and values that come as floats or in another width."""


def data_operators(model: Model) -> list[Node]:
    """The nodes that read or give floats which depend on the inputs' values, not only on their shapes."""
    varying, nodes = set(model.graph.inputs), []
    for node in model.graph.nodes:
        if not node.is_op("Shape", "Size") and not varying.isdisjoint(node.dependencies):
            varying.update(node.outputs)
            is_conversion = node.is_op("Cast", "DequantizeLinear", "Identity", "QuantizeLinear")
            if not is_conversion and any(is_float(x.dtype) for x in (*node.dependencies, *node.outputs)):
                nodes.append(node)
    return nodes


def quantizable_values(model: Model) -> list[Value]:
    values = (x for node in data_operators(model) for x in (*data_operands(node).values(), *node.outputs))
    return [x for x in values if x.name and x.dtype == np.float32 and x.const is None]


def _range_source(value: Value) -> Value:
    """A result needs no more range than the Relu or Clip after it lets through."""
    user = value.sole_user
    reshaped = user.output if user is not None and user.is_op("Reshape") else value
    return value if after_activation(reshaped) is reshaped else after_activation(reshaped)


class Followers:
    """For each layer, the operators that run at its width."""

    def __init__(self, model: Model, layers: Iterable[Node], context: Context) -> None:
        self._context, nodes = context, data_operators(model)
        self._order = {node: index for index, node in enumerate(nodes)}
        owners = {node: node for node in layers if node in self._order}
        for node in nodes:
            makers = [owners[x.producer] for x in data_operands(node).values() if x.producer in owners]
            if makers:
                owners.setdefault(node, max(makers, key=self._order.__getitem__))
        # These make a mask from flags, exactly. Noise there would be multiplied by the mask's huge number.
        self._masking = {x for x in nodes if x not in owners and any(map(is_additive_mask, x.outputs))}
        for node in reversed(nodes):  # what comes before every layer goes with the first that reads it
            if readers := [owners[x] for value in node.outputs for x in value.users if x in owners]:
                owners.setdefault(node, min(readers, key=self._order.__getitem__))
        self._members: dict[Node, list[Node]] = {}
        for node in nodes:
            owner = owners.get(node) or next(iter(owners.values()), node)
            is_able = is_plain_operator(node, context.settings) and not context.settings[node].exclude
            if owner is node or is_able:
                self._members.setdefault(owner, []).append(node)
        self._known: dict[tuple[Value, Type], QParams | None] = {}

    def placement(self, candidates: Iterable[Candidate]) -> Placement:
        types = {node: stored for x in candidates for node, stored in self.types(x).items()}
        placement = Placement({}, {})
        for node in sorted(types, key=self._order.__getitem__):
            self._place(node, types[node], placement)
        return placement

    def with_operators(self, candidate: Candidate) -> Candidate:
        """The candidate with its operators' cost, and with noise of the sizes that its quantizers add."""
        if not isinstance(candidate.scheme, NpuScheme):
            return candidate
        results, operands = self.placement([candidate])
        nodes, noises = self.types(candidate), list(self._weight_noises(candidate))
        for node in (x for x in nodes if x not in self._masking):
            for index, value in data_operands(node).items():
                is_exact = value.producer in self._masking or (value.const and value.const.size == 1)
                if (read := operands.get((node.label, index))) and read.dtype != np.int32 and not is_exact:
                    noises.append(
                        Disturbance(value.name, float(read.scale) / 2, [node.label], keeps_zeros=True)
                    )
            for value in () if keeps_scale(node) else node.outputs:
                if value.name in results and _range_source(value) is value:
                    noises.append(
                        Disturbance(value.name, float(results[value.name].scale) / 2, keeps_zeros=True)
                    )
        shapes = self._context.observations.statistics.shapes
        sizes = [math.prod(shapes.get(name, ())) for name in results]
        return replace(candidate, extra_operators=sizes, probe=Probe(noises, candidate.local_error))

    def _weight_noises(self, candidate: Candidate) -> Iterator[Disturbance]:
        """The weights' rounding error as noise on the input, which spares a copy of the weight."""
        error = candidate.options
        for shared in Survey(candidate.group, self._context).inputs:
            if not is_plain_operator(shared.layers[0].node, self._context.settings):
                if shared.rows and shared.gain:
                    yield on_input(shared, math.sqrt(3 * error / shared.gain))
                else:
                    results = (layer.node.output.name for layer in shared.layers)
                    yield from (Disturbance(name, math.sqrt(3 * error), relative=True) for name in results)

    def types(self, candidate: Candidate) -> dict[Node, Type]:
        if not isinstance(scheme := candidate.scheme, NpuScheme):
            return {}
        nodes = (x for layer in candidate.group.layers for x in self._members.get(layer.node, ()))
        return {x: scheme.activation_type(self._context.settings[x].activations) for x in nodes}

    def _place(self, node: Node, stored: Type, placement: Placement) -> None:
        """A node with an operand or a result that has no range is left as it is."""
        is_plain, read = is_plain_operator(node, self._context.settings), dict[int, QParams | None]()
        changed = set()
        for index, value in data_operands(node).items():
            wanted = operand_type(node, index, stored)
            given = placement.results.get(value.name) or own_qparams(value)
            if (decoder := value.made_by("DequantizeLinear")) and decoder.input(0).const is not None:
                read[index] = given
            elif not is_plain and index:
                continue  # the scheme quantizes a layer's weight and bias
            elif given is not None and given.dtype == dtype_of(wanted):
                read[index] = given
            else:
                is_constant = value.const is not None
                read[index] = (
                    constant_qparams(node, index, wanted, read)
                    if is_constant
                    else self._qparams(value, wanted)
                )
                changed.add(index)
        results = {
            x.name: read.get(0) if keeps_scale(node) else self._qparams(_range_source(x), stored)
            for x in node.outputs
            if x.name and x.dtype == np.float32 and not self._stays_float(x)
        }
        if all(read[index] for index in changed) and all(results.values()):
            placement.operands.update({(node.label, i): x for i in sorted(changed) if (x := read[i])})
            placement.results.update({name: x for name, x in results.items() if x})

    def _stays_float(self, value: Value) -> bool:
        """The model's own quantizer follows it, or the recipe wants this output in float."""
        outputs = value.graph.outputs_by_name() if value.is_output else {}
        is_kept = any(outputs.get(name) is value for name in self._context.settings.recipe.float_outputs)
        return is_kept or any(user.is_op("QuantizeLinear") for user in value.users)

    def _qparams(self, value: Value, stored: Type) -> QParams | None:
        if (value, stored) not in self._known:
            self._known[value, stored] = value_qparams(value, stored, self._context)
        return self._known[value, stored]


class NpuEmitter(Emitter):
    def __init__(self, model: Model, context: Context) -> None:
        super().__init__(model, context)
        layers = select_layers(model, context.settings).layers
        self._followers = Followers(model, (layer.node for layer in layers), context)

    def tensors(self, candidates: Iterable[Candidate]) -> dict[str, QParams]:
        return self._followers.placement(candidates).results

    def operators(self, candidates: Iterable[Candidate]) -> dict[str, Candidate]:
        """The nodes that each candidate quantizes, by name."""
        return {node.label: x for x in candidates for node in self._followers.types(x)}

    def emit(self, candidates: Sequence[Candidate], model: Model) -> Model:
        operands = self._followers.placement(candidates).operands
        super().emit(candidates, model)
        nodes = {node.label: node for node in model.graph.nodes}
        for (label, index), qparams in operands.items():
            node, b = nodes[label], Builder(nodes[label], _NAME)
            if not is_plain_operator(node, self._context.settings):
                continue  # its scheme has quantized what it reads
            if (value := node.input(index)).const is None:
                values = b.Q(value, qparams)
            else:
                values = b.constant(qparams.quantize(value.numpy()), hint=f"{value.name}/quantized")
            set_operand(b, node, index, b.DQ(values, qparams))
        for layer in find_layers(model):
            if not is_plain_operator(layer.node, self._context.settings) and dequantizer_of(layer.input):
                _keep_float(layer)
        return model


def _keep_float(layer: Layer) -> None:
    """ONNX Runtime quantizes a float weight behind a quantizer. It does not see through Max(x, x)."""
    b = Builder(layer.node, _NAME)
    set_operand(b, layer.node, layer.input_index, b.Max(layer.input, layer.input))
