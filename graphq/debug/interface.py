"""Feeding floats to, and reading floats from, a model whose inputs and outputs may be quantized."""

from collections.abc import Mapping

from graphq.dialects import Trait, has_trait
from graphq.dialects.qdq import qparams_of
from graphq.dialects.tflite import tensor_qparams
from graphq.evaluate.interface import Interface
from graphq.ir import Model, Node, Value
from graphq.numerics import QParams
from graphq.passes.probes.layers import find_quantized_layers
from graphq.passes.probes.operands import has_quantized_type
from graphq.passes.probes.ports import recorded_input_qparams


def find_interface(model: Model, reference: Model | None = None) -> Interface:
    """Found from the graph, whichever tool wrote it. An integer output of `reference` stays one."""
    inputs = [value for value in model.graph.inputs if has_quantized_type(value)]
    outputs = _integer_outputs(model)
    known_qparams = _known_qparams(model) if model.format != "graphdef" and (inputs or outputs) else {}
    kept = _integer_outputs(reference) if reference else ()
    return Interface(
        {x.name: qparams for x in inputs if (qparams := _qparams_downstream(x, known_qparams))},
        {
            name: qparams
            for name, x in outputs.items()
            if name not in kept and (qparams := _qparams_upstream(x, known_qparams))
        },
    )


def _integer_outputs(model: Model) -> dict[str, Value]:
    return {name: x for name, x in model.graph.outputs_by_name().items() if has_quantized_type(x)}


def _known_qparams(model: Model) -> dict[Value, QParams | None]:
    if model.format == "tflite":
        return {value: tensor_qparams(value) for value in (*model.graph.inputs, *model.graph.outputs)}
    operands = (x for layer in find_quantized_layers(model) for x in (*layer.inputs, layer.result))
    known_qparams: dict[Value, QParams | None] = {**recorded_input_qparams(model)}
    known_qparams |= {operand.value: operand.qparams for operand in operands if operand.scale is not None}
    for node in model.graph.nodes:
        if node.is_op("QuantizeLinear", "DequantizeLinear"):
            known_qparams[node.output if node.is_op("QuantizeLinear") else node.input(0)] = qparams_of(node)
    return known_qparams


def _qparams_downstream(value: Value, known_qparams: Mapping[Value, QParams | None]) -> QParams | None:
    while value not in known_qparams and (mover := next(filter(_keeps_qparams, value.users), None)):
        value = mover.output
    return known_qparams.get(value)


def _qparams_upstream(value: Value, known_qparams: Mapping[Value, QParams | None]) -> QParams | None:
    while value not in known_qparams and value.producer and _keeps_qparams(value.producer):
        value = value.producer.input(0)
    return known_qparams.get(value)


def _keeps_qparams(node: Node) -> bool:
    moves = has_trait(node.op, Trait.MOVES_DATA) or node.is_op("Clip", "Concat", "MaxPool", "Pad")
    return moves and node.input(0).const is None
