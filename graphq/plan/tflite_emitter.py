"""Carrying out a plan on a TensorFlow Lite model, where quantized values have no operators around them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from graphq.dialects.tflite import DEQUANTIZE, DOMAIN, QUANTIZE, set_qparams, tensor_qparams
from graphq.ir import Graph, Model, Node, Op, Port, Value
from graphq.layers import Layer, find_layers
from graphq.numerics import QParams
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.plan.emitter import Emitter
from graphq.plan.tflite_regions import floats, integer_nodes, quantized_values
from graphq.protos.recipe_pb2 import Recipe
from graphq.rewrite import Builder
from graphq.schemes import Candidate, Group
from graphq.schemes.ranges import is_mask
from graphq.targets.litert import fixed_qparams, keeps_scale


class LiteEmitter(Emitter):
    def tensors(self, candidates: Iterable[Candidate]) -> dict[str, QParams]:
        """Each value's calibrated parameters, unless a kernel fixes them or shares them with another."""
        layers, settings = _in_regions(candidates), self._context.settings
        values = (x for x in quantized_values(self._model, layers, settings) if not is_mask(x, self._context))
        found = {x: qparams for x in values if (qparams := self._result_qparams(x))}
        nodes = [x for x in integer_nodes(self._model, layers, settings) if _has_ranges(x, found)]
        is_free = set(self._model.graph.inputs)
        for node in nodes:
            operands, results = _float_operands(node), floats(node.outputs)
            if not results:
                continue
            if fixed := fixed_qparams(node, found[results[0]].dtype):
                found[results[0]] = fixed
            elif not keeps_scale(node):
                is_free.update(results)
            elif len(operands) == 1 and operands[0] in found:
                found |= dict.fromkeys(results, found[operands[0]])
            else:  # as for a concatenation: what only it reads is made with its parameters at once
                found |= {x: found[results[0]] for x in operands if x in is_free and x.sole_user is node}
        return {value.name: qparams for value, qparams in found.items()}

    def emit(self, candidates: Sequence[Candidate], model: Model) -> Model:
        tensors, fitted = self.tensors(candidates), self._fit(candidates)
        planned = integer_nodes(self._model, _in_regions(candidates), self._context.settings)
        layers = {layer.name: layer for layer in find_layers(model)}
        for candidate in candidates:
            group = Group(tuple(layers[layer.name] for layer in candidate.group.layers))
            candidate.scheme.emit(group, fitted[candidate], self._context)
        for node in model.graph.nodes:
            if node.is_op("ADD", "SUB", domain=DOMAIN) and _is_int16(tensors.get(node.output.name)):
                _allow_any_scales(node)
        values, nodes = model.values(), {node.label: node for node in model.graph.nodes}
        lowering = _Lowering(model.graph, {values[name]: qparams for name, qparams in tensors.items()})
        lowering.run([nodes[node.label] for node in planned], self._context.settings.recipe)
        return model


def _in_regions(candidates: Iterable[Candidate]) -> list[Layer]:
    return [
        layer for each in candidates if each.in_region for layers in each.group.by_input for layer in layers
    ]


def _is_int16(qparams: QParams | None) -> bool:
    return qparams is not None and qparams.dtype == np.int16


def _allow_any_scales(node: Node) -> None:
    """By default, 16-bit scales that happen to be near powers of two select a kernel that may refuse them."""
    b, attrs = Builder(node, "static"), {**node.attrs, "pot_scale_int16": False}
    b.replace([node.output], [b[DOMAIN].node(node.op.name, *node.inputs, **attrs).output])


def _float_operands(node: Node) -> list[Value]:
    return [x for x in node.dependencies if x.dtype == np.float32]


def _has_ranges(node: Node, qparams: Mapping[Value, QParams]) -> bool:
    """An operator stays in float if it meets a mask, or a value that no sample has reached."""
    constants = (x.numpy() for x in _float_operands(node) if x.const is not None)
    is_finite = all(np.abs(x).max(initial=0) < MASK_MAGNITUDE for x in constants)
    return is_finite and all(x in qparams for x in floats((*node.inputs, *node.outputs)))


class _Lowering:
    """Each quantized result first gets a DEQUANTIZE. Readers that take integers then read past it."""

    def __init__(self, graph: Graph, qparams: dict[Value, QParams]) -> None:
        self._graph, self._qparams = graph, qparams
        self._quantized: dict[tuple[Value, QParams], Value] = {}

    def run(self, nodes: Sequence[Node], recipe: Recipe) -> None:
        graph = self._graph
        for value in graph.inputs if recipe.integer_io else ():
            if value in self._qparams:
                self._make_integer(value)
        for node in nodes:
            if _has_ranges(node, self._qparams):
                self._lower(node)
        if recipe.integer_io:
            outputs = [
                self._read(x, self._qparams[x])
                if x in self._qparams and name not in recipe.float_outputs
                else x
                for name, x in graph.outputs_by_name().items()
            ]
            graph.return_values(
                outputs, (Port(port.name, x.type) for port, x in zip(graph.ports, outputs, strict=True))
            )
        graph.sweep(
            [node.output for node in graph.nodes if node.op == DEQUANTIZE], lambda x: x.op == DEQUANTIZE
        )

    def _lower(self, node: Node) -> None:
        before, results = node.inputs, floats(node.outputs)
        planned = [self._qparams[x] for x in (*results, *floats(before))]
        shared = planned[0] if keeps_scale(node) else None

        def operand(x: Value | None) -> Value | None:
            if x is None or x.dtype != np.float32:
                return x
            if x.const is None:
                return self._read(x, shared or self._qparams[x])
            array, dtype = x.numpy(), planned[0].dtype
            own = QParams.from_range(
                array.min(initial=0), array.max(initial=0), dtype, symmetric=dtype != np.int8
            )
            return self._read(x, shared or own)

        self._graph.rewire(node, list(map(operand, before)), node.controls)
        for value in results:
            self._make_integer(value)
        self._graph.sweep(before, lambda _: False)

    def _make_integer(self, value: Value) -> None:
        decoded = self._convert(DEQUANTIZE, value, None)
        self._qparams[decoded] = self._qparams[value]
        if value.is_output and value.producer:  # the output keeps the name
            decoded.relabel(value.name)
            value.relabel(self._graph.context.fresh_name(f"{value.name}/quantized"))
        self._graph.redirect(value, decoded, [*filter(None, [decoded.producer])])
        set_qparams(value, self._qparams.pop(value))

    def _read(self, value: Value, qparams: QParams) -> Value:
        """The float value, as integers with these parameters."""
        if value.producer is not None and value.producer.op == DEQUANTIZE:
            source = value.producer.input(0)
            if tensor_qparams(source) == qparams:
                return source
            value = source if source.const is None and tensor_qparams(source) else value
        if (value, qparams) not in self._quantized:
            if value.const is None:
                made = self._convert(QUANTIZE, value, qparams)
            else:
                made = set_qparams(self._graph.constant(qparams.quantize(value.numpy()), value.name), qparams)
            self._quantized[value, qparams] = made
        return self._quantized[value, qparams]

    def _convert(self, op: Op, value: Value, qparams: QParams | None) -> Value:
        name = self._graph.context.fresh_name(f"{value.name}/{op.name.lower()}d")
        result = set_qparams(Value(self._graph, name), qparams, value.shape)
        return self._graph.insert(Node(self._graph, op, (value,), {}, (result,), name)).output
