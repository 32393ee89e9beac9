"""Floats in and out of a model whose inputs and outputs may be codes."""

from collections.abc import Mapping

from graphq.dialects import Trait, has_trait
from graphq.dialects.qdq import qparams_of
from graphq.dialects.tflite import tensor_qparams
from graphq.evaluate.interface import Interface
from graphq.ir import Model, Node, Value
from graphq.numerics import QParams
from graphq.passes.probes.layers import find_quantized_layers
from graphq.passes.probes.operands import is_codes
from graphq.passes.probes.ports import recorded_input_grids


def find_interface(model: Model, reference: Model | None = None) -> Interface:
    """Found from the graph, whichever tool wrote it. An integer output of `reference` stays one."""
    inputs = [value for value in model.graph.inputs if is_codes(value)]
    outputs = _integer_outputs(model)
    grids = _grids(model) if model.format != "graphdef" and (inputs or outputs) else {}
    kept = _integer_outputs(reference) if reference else ()
    return Interface(
        {x.name: grid for x in inputs if (grid := _grid_downstream(x, grids))},
        {
            name: grid
            for name, x in outputs.items()
            if name not in kept and (grid := _grid_upstream(x, grids))
        },
    )


def _integer_outputs(model: Model) -> dict[str, Value]:
    return {name: x for name, x in model.graph.outputs_by_name().items() if is_codes(x)}


def _grids(model: Model) -> dict[Value, QParams | None]:
    if model.format == "tflite":
        return {value: tensor_qparams(value) for value in (*model.graph.inputs, *model.graph.outputs)}
    operands = (x for layer in find_quantized_layers(model) for x in (*layer.inputs, layer.result))
    grids: dict[Value, QParams | None] = {**recorded_input_grids(model)}
    grids |= {operand.value: operand.grid for operand in operands if operand.scale is not None}
    for node in model.graph.nodes:
        if node.is_op("QuantizeLinear", "DequantizeLinear"):
            grids[node.output if node.is_op("QuantizeLinear") else node.input(0)] = qparams_of(node)
    return grids


def _grid_downstream(value: Value, grids: Mapping[Value, QParams | None]) -> QParams | None:
    while value not in grids and (mover := next(filter(_passes_codes_on, value.users), None)):
        value = mover.output
    return grids.get(value)


def _grid_upstream(value: Value, grids: Mapping[Value, QParams | None]) -> QParams | None:
    while value not in grids and value.producer and _passes_codes_on(value.producer):
        value = value.producer.input(0)
    return grids.get(value)


def _passes_codes_on(node: Node) -> bool:
    moves = has_trait(node.op, Trait.MOVES_DATA) or node.is_op("Clip", "Concat", "MaxPool", "Pad")
    return moves and node.input(0).const is None
