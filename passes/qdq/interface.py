"""A quantized model that takes and returns the codes themselves."""

import json
from dataclasses import dataclass
from typing import Any

import onnx

from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE, qparams_of
from graphq.evaluate.interface import METADATA_KEY
from graphq.ir import Graph, Model, Node, Op, Value
from graphq.numerics import LOSSY, QParams
from graphq.pipeline import Pass, register

_METADATA_VERSION = 1

_READS_ONLY_THE_SHAPE = ("Shape", "Size")


@register
@dataclass
class IntegerIO(Pass):
    """Give a quantized model integer inputs and outputs, under the names that they have.

    An input changes if it is read only through quantizers of one grid, and an output if a
    DequantizeLinear gives it. Their grids go into the model's metadata, as JSON under `graphq.integer_io`.
    """

    name = "integer-io"
    keeps = LOSSY  # no value changes, but the old and the new interface cannot be compared

    inputs: bool = True
    outputs: bool = True

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        graph = model.graph
        taken = {x: grid for x in graph.inputs if self.inputs and (grid := _input_grid(x))}
        given = {x: grid for x in graph.outputs if self.outputs and (grid := _grid(x.producer, DEQUANTIZE))}
        if not taken and not given:
            return False
        ports = {
            port.name: given[x] for x, port in zip(graph.outputs, graph.ports, strict=True) if x in given
        }
        _record(model, inputs={x.name: grid for x, grid in taken.items()}, outputs=ports)
        _return_codes(graph, given)
        for value, grid in taken.items():
            _take_codes(value, grid)
        return True


def _grid(node: Node | None, op: Op) -> QParams | None:
    grid = qparams_of(node) if node is not None and node.op == op else None
    return grid if grid is not None and grid.per_tensor else None


def _quantizers(value: Value) -> list[Node]:
    return [node for node in value.users if not node.is_op(*_READS_ONLY_THE_SHAPE)]


def _input_grid(value: Value) -> QParams | None:
    grids = {_grid(node, QUANTIZE) for node in _quantizers(value)}
    return grids.pop() if len(grids) == 1 and not value.is_output and value.default is None else None


def _take_codes(value: Value, grid: QParams) -> None:
    value.declared = value.declared._replace(dtype=grid.dtype)
    value.forget_type()
    for node in _quantizers(value):
        value.graph.replace(node.output, value)
        value.graph.sweep([node.output], lambda unused: True)


def _return_codes(graph: Graph, grids: dict[Value, QParams]) -> None:
    values, ports = list(graph.outputs), list(graph.ports)
    for index, (value, port) in enumerate(zip(graph.outputs, graph.ports, strict=True)):
        if value in grids and value.producer is not None:
            values[index] = value.producer.input(0)
            ports[index] = port._replace(declared=port.declared._replace(dtype=grids[value].dtype))
    graph.set_outputs(values, ports)
    graph.sweep(grids, lambda unused: True)


def _record(model: Model, **sides: dict[str, QParams]) -> None:
    source = onnx.ModelProto()  # copies of a model share their source
    if model.source is not None:
        source.CopyFrom(model.source)
    metadata = {entry.key: entry.value for entry in source.metadata_props}
    record: dict[str, Any] = {"version": _METADATA_VERSION, **json.loads(metadata.get(METADATA_KEY, "{}"))}
    for side, grids in sides.items():
        record.setdefault(side, {}).update(
            (name, {"dtype": grid.dtype.name, "scale": float(grid.scale), "zero_point": int(grid.zero_point)})
            for name, grid in grids.items()
        )
    onnx.helper.set_model_props(source, {**metadata, METADATA_KEY: json.dumps(record)})
    model.source = source
