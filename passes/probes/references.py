"""Float references: a float copy beside each quantized layer, which a probe compares it with."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from graphq.ir import Graph, Model, Node, Tensor, Value
from graphq.ir.cloning import clone_nodes, clone_value
from graphq.layers import LAYER_OPS
from graphq.numerics import QParams
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.probes.layers import (
    QuantizedLayer,
    activation_of,
    find_quantized_layers,
    finishing_nodes,
    is_hard_gate,
    tail_of,
)
from graphq.passes.probes.operands import Operand
from graphq.passes.probes.pairing import pair_layers
from graphq.passes.probes.ports import recorded_input_qparams
from graphq.passes.probes.rescaling import Rescaling
from graphq.pipeline import run_pass
from graphq.rewrite import Builder
from graphq.runtime.folding import derive
from graphq.schemes.activations import relevant_range

_MADE_BY = "insert-probes"


class ReferenceKind(StrEnum):
    """What a layer's result is compared with. Each of the first three has one more source of error."""

    EXACT = "exact"
    """The original weights, on the input before the layer's own quantizer."""
    LOCAL = "local"
    """The original weights, on the dequantized input."""
    SIMULATED = "simulated"
    """The dequantized weights on the dequantized input, with no integer kernel."""
    ACCUMULATED = "accumulated"
    """The same place in the float model."""


@dataclass
class Probe:
    """A layer, and for each kind of float reference, its result and the reference's in the same units."""

    layer: QuantizedLayer
    original: Node | None
    pairs: dict[ReferenceKind, tuple[Value, Value]] = field(default_factory=dict)
    own_inputs: dict[int, Value] = field(default_factory=dict)
    """By position, the floats that go into each quantizer which is no other layer's."""
    input_is_rescaled: bool = False

    @property
    def name(self) -> str:
        return (self.original or self.layer.node).label


def attach_references(
    model: Model, reference: Model | None, kinds: Collection[ReferenceKind]
) -> tuple[list[Probe], list[QuantizedLayer]]:
    """Edit `model`, whose names must be unique. Gives the probes, and the layers that have no original.

    Without the float model `reference`, the layers' own weights are used.
    """
    layers = find_quantized_layers(model)
    if reference is not None and ReferenceKind.ACCUMULATED in kinds:
        reference = reference.copy()
        run_pass(UpgradeOpset(model.opsets.get("", 1)), reference)
    pairs = {} if reference is None else pair_layers(layers, reference)
    unpaired = [x for x in layers if reference is not None and x.weight is not None and x not in pairs]
    results = {layer.result.quantized for layer in layers}
    rescaling, references = Rescaling(), []
    for layer in layers:  # decide before editing, since a reference adds a reader to the layer's inputs
        if layer not in unpaired:
            references.append(_LayerReferences(Probe(layer, pairs.get(layer)), rescaling, results))
    constants: dict[Tensor, Value] = {}
    grafted = _graft(reference, model, constants) if reference and ReferenceKind.ACCUMULATED in kinds else {}
    for each in references:
        each.attach(kinds, constants, grafted)
    return [each.probe for each in references], unpaired


class _LayerReferences:
    def __init__(self, probe: Probe, rescaling: Rescaling, results: Collection[Value | None]) -> None:
        self.probe, self._layer = probe, probe.layer
        self._b = Builder(probe.layer.node, _MADE_BY)
        layer, original = probe.layer, probe.original
        self._originals = rescaling.originals(layer, original) if original else None
        probe.input_is_rescaled = bool(self._originals and self._originals.input_is_rescaled)
        self._result_scale = rescaling.result_scale(layer)
        has_bias = layer.added_bias or layer.finishing or (layer.op in LAYER_OPS and len(layer.operands) > 2)
        self._end = None if layer.result.quantized else _finished(layer.result.value)
        self._float_end = original.output if original else None
        if self._float_end and (self._end or (has_bias and layer.op != "Conv")):
            self._float_end = _finished(self._float_end)
        complete = self._float_end if self._end in (None, layer.result.value) else None
        self._activation = layer.activation or (activation_of(complete) if complete else None)
        self._relevant = _relevant_range(layer, self._float_end)
        for index, x in enumerate(layer.operands):
            if x and x.stored is None and x.quantizer and x.quantized not in results:
                probe.own_inputs[index] = self._before_quantizer(index, x, x.quantizer)

    def attach(
        self, kinds: Collection[ReferenceKind], shared: dict[Tensor, Value], grafted: dict[Value, Value]
    ) -> None:
        b, layer = self._b, self._layer
        result = layer.result.floats(b)
        actual = result if layer.activation else self._activated(result)
        for kind in sorted(kinds, key=lambda kind: kind != ReferenceKind.LOCAL):
            if kind == ReferenceKind.ACCUMULATED:
                pair = self._accumulated(actual, grafted)
            elif (
                kind == ReferenceKind.SIMULATED
                and layer.op == "Gather"
                and layer.weight
                and not layer.weight.quantized
            ):
                pair = actual, actual
            elif ReferenceKind.LOCAL in self.probe.pairs and self._is_local(kind):
                pair = self.probe.pairs[ReferenceKind.LOCAL]
            else:
                pair = actual, self._float_reference(kind, shared)
            if pair is not None:
                b.commit(*pair)
                self.probe.pairs[kind] = pair

    def _is_local(self, kind: ReferenceKind) -> bool:
        """Whether this kind of reference would repeat the local one."""
        if kind == ReferenceKind.EXACT:
            return not self.probe.own_inputs
        return not any(x and x.stored is not None and x.is_quantized for x in self._layer.operands)

    def _float_reference(self, kind: ReferenceKind, shared: dict[Tensor, Value]) -> Value:
        b, layer = self._b, self._layer
        operands = [x and self._operand(index, x, kind, shared) for index, x in enumerate(layer.operands)]
        result = b.node(layer.op, *operands, outputs=len(layer.node.outputs), **layer.attrs).output
        if layer.added_bias is not None:
            result = b.Add(result, self._operand(2, layer.added_bias, kind, shared))
        for node in layer.finishing:
            own = node.input(0) if node.input(0).producer in (layer.node, *tail_of(layer)) else node.input(1)
            result = b.like(node, *(result if x is own else x for x in node.inputs)).output
        return self._activated(result)

    def _operand(
        self, index: int, operand: Operand, kind: ReferenceKind, shared: dict[Tensor, Value]
    ) -> Value:
        b = self._b
        if kind == ReferenceKind.EXACT and index in self.probe.own_inputs:
            return self.probe.own_inputs[index]
        if operand.stored is not None and kind != ReferenceKind.SIMULATED:
            if (tensor := self._original_constant(index, operand)) is not None:
                if tensor not in shared or shared[tensor].graph not in (b.graph, *_enclosing(b.root)):
                    shared[tensor] = b.graph.constant(tensor, f"{self.probe.name}/original")
                return shared[tensor]
            if operand.quantizer is not None:
                return operand.quantizer.input(0)
        floats = operand.floats(b)
        if (decoder := floats.made_by("DequantizeLinear")) and not any(
            x.quantized for x in self._layer.inputs
        ):
            # The runtime makes a weight-only kernel only of a weight that nothing else reads.
            copies = (b.graph.constant(x.const, x.name) if x and x.const else x for x in decoder.inputs)
            floats = b.like(decoder, *copies).output
        # The runtime would fuse the copy into an integer kernel, but it does not see through a Sum.
        return b.Sum(floats) if operand.is_quantized and self._layer.op in LAYER_OPS else floats

    def _original_constant(self, index: int, operand: Operand) -> Tensor | None:
        layer, original, shape = self._layer, self.probe.original, operand.shape
        floats = operand.float_dtype
        if self._originals is None:
            source = original.optional_input(index) if original and operand.is_quantized else None
            return source.const if source and (layer.op == "Gather" or source.shape == shape) else None
        weight, bias = self._originals.weight, self._originals.bias
        if index == layer.weight_index:
            return (
                weight if floats in (None, weight.dtype) else derive(floats, weight.shape, np.asarray, weight)
            )
        own = operand.numpy()
        return (
            None
            if bias is None or own is None or own.size != bias.size
            else Tensor(bias.reshape(own.shape), floats)
        )

    def _activated(self, value: Value) -> Value:
        if self._relevant is not None:
            return self._b.Min(self._b.Max(value, self._relevant[0]), self._relevant[1])
        return value if self._activation is None else self._clamped(value, self._activation)

    def _clamped(self, value: Value, like: Node) -> Value:
        return self._b.node(like.op, value, *(x and x.const for x in like.inputs[1:]), **like.attrs).output

    def _before_quantizer(self, index: int, operand: Operand, quantizer: Node) -> Value:
        """A quantizer may have taken over the work of an activation, which is then no error."""
        source = self.probe.original.optional_input(index) if self.probe.original else None
        clamp, qparams = source.made_by("Relu", "Clip") if source else None, operand.qparams
        if clamp is None or qparams is None or any(x and x.const is None for x in clamp.inputs[1:]):
            return quantizer.input(0)
        least = clamp.optional_input(1)
        floor = 0 if clamp.is_op("Relu") else least.numpy() if least else -np.inf
        absorbed = np.all(qparams.bounds[0] >= floor - qparams.scale)
        return self._clamped(quantizer.input(0), clamp) if absorbed else quantizer.input(0)

    def _accumulated(self, actual: Value, grafted: dict[Value, Value]) -> tuple[Value, Value] | None:
        if self._float_end is None or (expected := grafted.get(self._float_end)) is None:
            return None
        if self._result_scale is not None:
            expected = self._b.Mul(expected, self._result_scale)
        actual = actual if self._end in (None, self._layer.result.value) else self._end
        return actual, self._activated(expected)


def _relevant_range(layer: QuantizedLayer, original: Value | None) -> tuple[float, float] | None:
    """Clipping a result is no error where the next activation is flat, or where it makes a hard gate."""
    if layer.result.quantized is None or layer.activation:
        return None
    if is_hard_gate(layer.node):
        return 0.0, 1.0
    bounds = (-np.inf, np.inf) if original is None else relevant_range(original)
    return bounds if np.isfinite(bounds).any() else None


def _finished(value: Value) -> Value:
    nodes = finishing_nodes(value)
    return nodes[-1].output if nodes else value


def _enclosing(node: Node) -> list[Graph]:
    graphs = []
    while (owner := node.graph.owner) is not None:
        graphs.append(owner.graph)
        node = owner
    return graphs


def _graft(reference: Model, model: Model, constants: dict[Tensor, Value]) -> dict[Value, Value]:
    """Copy the float model into the quantized one, on the same inputs. Gives the copy of each value."""
    graph, source = model.graph, reference.graph
    inputs = {value.name: value for value in graph.inputs}
    copies: dict[Value, Value] = {}
    input_qparams = recorded_input_qparams(model)
    for value in source.inputs:
        if value.name in inputs:
            copies[value] = _as_floats(inputs[value.name], value, input_qparams.get(inputs[value.name]))
        elif value.default is not None:
            copies[value] = graph.constant(value.default, value.name)
        else:
            return {}
    for value in source.constants:
        assert value.const is not None
        copies[value] = constants[value.const] = clone_value(value, graph)
        copies[value].name = graph.context.fresh_name(f"float/{value.name}")
        graph.declare(copies[value])
    for node in clone_nodes(source.nodes, graph, copies):
        named: list[Node | Value] = [node, *node.outputs]
        for subgraph in node.subgraphs:
            named += [*subgraph.all_nodes(), *subgraph.all_values()]
        for item in named:
            item.name = item.name and graph.context.fresh_name(f"float/{item.name}")
    # A model that ONNX Runtime has saved holds the names that it will give again as it inlines an operator.
    for value in [x for x in graph.all_values() if x.name.startswith("_inlfunc_") and not x.is_output]:
        value.name = graph.context.fresh_name(value.name.removeprefix("_"))
    for domain, version in reference.opsets.items():
        model.opsets.setdefault(domain, version)
    return copies


def _as_floats(given: Value, expected: Value, qparams: QParams | None) -> Value:
    if given.dtype != expected.dtype and qparams is not None and given.users:
        b = Builder(next(x for x in given.graph.nodes if given in x.dependencies), _MADE_BY)
        b.commit(floats := b.DQ(given, qparams))
        return floats
    decoded = (user.output for user in given.users if user.is_op("DequantizeLinear"))
    return given if given.dtype == expected.dtype else next(decoded, given)
