"""Float references beside the quantized operators of a TensorFlow Lite model, from whichever converter."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from graphq.dialects import standard_name
from graphq.dialects.tflite import CUSTOM, DEQUANTIZE, OPAQUE, QUANTIZE, set_qparams, tensor_qparams
from graphq.ir import Array, Model, Node, Op, Tensor, Value
from graphq.layers import Lookup, layer_of
from graphq.layers.editing import scaled_inputs
from graphq.passes.probes.layers import QuantizedLayer
from graphq.passes.probes.operands import Operand
from graphq.passes.probes.pairing import likeness
from graphq.passes.probes.references import Probe, ReferenceKind

NUMERIC_VERIFY = Op(CUSTOM, "NumericVerify")
"""Gives its first operand, dequantized, less its second."""

_CONVERSIONS = QUANTIZE, DEQUANTIZE
_MIN_LIKENESS = 0.9
_SAME_FACTOR = 0.02


def is_made_by_graphq(model: Model) -> bool:
    return any("/quantized" in value.name for value in model.graph.constants)


def is_quantized(node: Node) -> bool:
    """Whether it computes a quantized result, or reads a quantized weight."""
    if node.op in (*_CONVERSIONS, OPAQUE, NUMERIC_VERIFY) or not node.outputs:
        return False
    stored = (x for value in node.dependencies if (x := _behind(value)).const is not None)
    return bool(tensor_qparams(node.output)) or any(
        tensor_qparams(x) or x.dtype == np.float16 for x in stored
    )


class LiteReferences:
    """Edits `model`. Without the float model `reference`, the operators' own weights are used."""

    def __init__(self, model: Model, reference: Model | None) -> None:
        self._graph, self._nodes = model.graph, list(filter(is_quantized, model.graph.nodes))
        self._originals = {} if reference is None else _pair(model, reference)
        self._has_reference, self._may_be_equalized = reference is not None, is_made_by_graphq(model)
        self._decoded: dict[Value, Value] = {}
        self._in_float: dict[Value, Value] = {}
        self.factors: dict[Value, Array] = {}
        """For each value that equalization has rescaled, its channels over the float model's."""

    @property
    def unpaired(self) -> list[Node]:
        weighted = (x for x in self._nodes if any(_weights(x)))
        return [x for x in weighted if self._has_reference and x not in self._originals]

    def attach(self, kinds: Collection[ReferenceKind]) -> list[Probe]:
        """Add a float reference of each kind to every layer. An ACCUMULATED one reads those before it."""
        probes, measured = [], set(self._nodes).difference(self.unpaired)
        for node in self._graph.nodes:
            constants = self._original_constants(node)
            if node not in measured:
                continue
            operands = tuple(None if x is None else _operand(_stored_or_own(x)) for x in node.inputs)
            layer = QuantizedLayer(node, standard_name(node.op), node.attrs, operands, _operand(node.output))
            probe = Probe(layer, self._originals.get(node))
            for index, x in enumerate(node.inputs):
                if x and x.producer and x.producer.op == QUANTIZE:  # of floats, or to another scale
                    probe.own_inputs[index] = self._floats(x.producer.input(0))
            for kind in kinds:
                probe.pairs[kind] = self._floats(node.output), self._float_reference(probe, kind, constants)
            probes.append(probe)
        return probes

    def _float_reference(self, probe: Probe, kind: ReferenceKind, constants: dict[int, Array]) -> Value:
        node = probe.layer.node

        def operand(index: int, value: Value) -> Value:
            if index in constants and kind != ReferenceKind.SIMULATED:
                return self._graph.constant(constants[index], f"{value.name}/original")
            if kind == ReferenceKind.ACCUMULATED and _behind(value).const is None:
                return self._in_float.get(_behind(value)) or self._floats(_behind(value))
            return (probe.own_inputs.get(index) if kind == ReferenceKind.EXACT else None) or self._floats(
                value
            )

        inputs = [x and operand(index, x) for index, x in enumerate(node.inputs)]
        attrs = {name: x for name, x in node.attrs.items() if name != "quantized_bias_type"}
        float_reference = self._graph.add(node.op, inputs, attrs, len(node.outputs))
        for new, old in zip(float_reference.outputs, node.outputs, strict=True):
            new.declared = old.type
            if tensor_qparams(old):
                set_qparams(new, None, old.shape)
            if kind == ReferenceKind.ACCUMULATED:
                self._in_float[old] = new
        return float_reference.output

    def _floats(self, value: Value) -> Value:
        if value not in self._decoded and (qparams := tensor_qparams(value)):
            if value.const is not None:
                self._decoded[value] = self._graph.constant(qparams.dequantize(value.numpy()), value.name)
            else:
                self._decoded[value] = self._graph.add(DEQUANTIZE, [value]).output
        return self._decoded.get(value, value)

    def _original_constants(self, node: Node) -> dict[int, Array]:
        """The original's constants by position, in this model's units.

        This also works out the factors of the node's result.
        """
        original = self._originals.get(node)
        pairs = enumerate(zip(node.inputs, original.inputs if original else (), strict=False))
        constants = {
            index: array
            for index, (own, theirs) in pairs
            if own and theirs and theirs.dtype == np.float32 and own.shape == theirs.shape
            if _behind(own).const is not None and (array := _contents(theirs)) is not None
        }
        factor = next((self.factors[x] for x in node.dependencies if x in self.factors), None)
        layer = layer_of(original) if original and self._may_be_equalized else None
        if layer and layer.window and not isinstance(layer, Lookup) and 1 in constants:
            weight = constants[1] if factor is None else scaled_inputs(layer, constants[1], 1 / factor)
            axes = tuple(axis for axis in range(weight.ndim) if axis != layer.weight.channel_axis)
            power = np.square(weight).sum(axes, keepdims=True)
            overlap = (weight * _contents(node.input(1))).sum(axes, keepdims=True)
            fitted = np.divide(overlap, power, out=np.ones_like(power), where=overlap > 0)
            factor = fitted.ravel() if np.median(np.abs(fitted - 1)) > _SAME_FACTOR else None
            constants[1] = weight if factor is None else weight * fitted
            if factor is not None and 2 in constants:
                constants[2] = constants[2] * factor
        if factor is not None and node.outputs and (node.output.shape or ())[-1:] == factor.shape:
            self.factors[node.output] = factor
        return constants


def _operand(value: Value) -> Operand:
    if (qparams := tensor_qparams(value)) is None:
        return Operand(value)
    return Operand(
        value, qparams.scale, Value(value.graph, "", const=Tensor(qparams.zero_point)), qparams.axis
    )


def _behind(value: Value) -> Value:
    while value.producer is not None and value.producer.op in _CONVERSIONS:
        value = value.producer.input(0)
    return value


def _stored_or_own(value: Value) -> Value:
    return value if _behind(value).const is None else _behind(value)


def _contents(value: Value) -> Array | None:
    """The floats of a stored operand."""
    if (stored := _behind(value)).const is None:
        return None
    qparams = tensor_qparams(stored)
    return stored.numpy().astype(np.float32) if qparams is None else qparams.dequantize(stored.numpy())


def _weights(node: Node) -> Iterator[Value]:
    return (x for x in node.dependencies if (_behind(x).rank or 0) > 1 and _behind(x).const is not None)


def _pair(model: Model, reference: Model) -> dict[Node, Node]:
    """Each operator's original: by what it reads, its name and its weights. Converters keep the order."""
    same = dict(zip(model.graph.inputs, reference.graph.inputs, strict=False))
    same |= {x: y for x in model.graph.inputs for y in reference.graph.inputs if x.name == y.name}
    free: dict[Op, list[Node]] = {}
    for node in reference.graph.nodes:
        free.setdefault(node.op, []).append(node)
    pairs = {}
    for node in (x for x in model.graph.nodes if x.op not in _CONVERSIONS and x.outputs):
        reads = {same.get(_behind(x)) for x in node.dependencies} - {None}
        scores = {
            x: _score(node, x, reads) for x in free.get(node.op, ()) if x.output.shape == node.output.shape
        }
        if (best := max(scores, key=scores.__getitem__, default=None)) and scores[best] > 0:
            pairs[node] = best
            free[node.op].remove(best)
            same |= dict(zip(node.outputs, best.outputs, strict=False))
    return pairs


def _score(node: Node, original: Node, reads: Collection[Value | None]) -> float:
    score: float = float(node.output.name == original.output.name)
    score += bool(reads) and set(reads) <= set(map(_behind, original.dependencies))
    for own, theirs in zip(_weights(node), _weights(original), strict=False):
        if own.shape != theirs.shape:
            return 0
        first, second = _contents(own), _contents(theirs)
        assert first is not None and second is not None
        alike = likeness(first, second) if first.size else 0
        score += alike if score or alike >= _MIN_LIKENESS else 0
    return score
