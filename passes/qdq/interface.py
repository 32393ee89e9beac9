"""A quantized model that takes and returns integers."""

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

    An input changes if it is read only through quantizers with equal qparams, and an output if a
    DequantizeLinear gives it. Their qparams go into the metadata, as JSON under `graphq.integer_io`.
    """

    name = "integer-io"
    keeps = LOSSY  # no value changes, but the old and the new interface cannot be compared

    inputs: bool = True
    outputs: bool = True

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        graph = model.graph
        taken = {x: qparams for x in graph.inputs if self.inputs and (qparams := _input_qparams(x))}
        given = {
            x: qparams
            for x in graph.outputs
            if self.outputs and (qparams := _qparams(x.producer, DEQUANTIZE))
        }
        if not taken and not given:
            return False
        ports = {
            port.name: given[x] for x, port in zip(graph.outputs, graph.ports, strict=True) if x in given
        }
        _record(model, inputs={x.name: qparams for x, qparams in taken.items()}, outputs=ports)
        _return_integers(graph, given)
        for value, qparams in taken.items():
            _take_integers(value, qparams)
        return True


def _qparams(node: Node | None, op: Op) -> QParams | None:
    qparams = qparams_of(node) if node is not None and node.op == op else None
    return qparams if qparams is not None and qparams.per_tensor else None


def _quantizers(value: Value) -> list[Node]:
    return [node for node in value.users if not node.is_op(*_READS_ONLY_THE_SHAPE)]


def _input_qparams(value: Value) -> QParams | None:
    all_qparams = {_qparams(node, QUANTIZE) for node in _quantizers(value)}
    return (
        all_qparams.pop() if len(all_qparams) == 1 and not value.is_output and value.default is None else None
    )


def _take_integers(value: Value, qparams: QParams) -> None:
    value.declared = value.declared._replace(dtype=qparams.dtype)
    value.forget_type()
    for node in _quantizers(value):
        value.graph.replace(node.output, value)
        value.graph.sweep([node.output], lambda unused: True)


def _return_integers(graph: Graph, all_qparams: dict[Value, QParams]) -> None:
    values, ports = list(graph.outputs), list(graph.ports)
    for index, (value, port) in enumerate(zip(graph.outputs, graph.ports, strict=True)):
        if value in all_qparams and value.producer is not None:
            values[index] = value.producer.input(0)
            ports[index] = port._replace(declared=port.declared._replace(dtype=all_qparams[value].dtype))
    graph.set_outputs(values, ports)
    graph.sweep(all_qparams, lambda unused: True)


def _record(model: Model, **sides: dict[str, QParams]) -> None:
    source = onnx.ModelProto()  # copies of a model share their source
    if model.source is not None:
        source.CopyFrom(model.source)
    metadata = {entry.key: entry.value for entry in source.metadata_props}
    record: dict[str, Any] = {"version": _METADATA_VERSION, **json.loads(metadata.get(METADATA_KEY, "{}"))}
    for side, all_qparams in sides.items():
        record.setdefault(side, {}).update(
            (
                name,
                {
                    "dtype": qparams.dtype.name,
                    "scale": float(qparams.scale),
                    "zero_point": int(qparams.zero_point),
                },
            )
            for name, qparams in all_qparams.items()
        )
    onnx.helper.set_model_props(source, {**metadata, METADATA_KEY: json.dumps(record)})
    model.source = source
