"""Dividing a model into models that a host and a back end run in turn."""

from typing import NamedTuple

from graphq.errors import InputError
from graphq.formats import ModelSource, load
from graphq.ir import Graph, Model, Op, Type, Value
from graphq.passes.edit.interface import interface_types, port_for
from graphq.passes.partition.regions import Stage, Takes, find_stages, node_test
from graphq.passes.prepare import RemoveDeadCode
from graphq.rewrite.outlining import extract


class Part(NamedTuple):
    model: Model
    taken: bool
    """Whether the back end runs it."""


def split(model: ModelSource, takes: Takes, *, min_nodes: int = 1) -> list[Part]:
    """The largest acyclic regions that a back end takes, and what lies between them, each as a model.

    They come in running order. Each holds its own weights, and each of its inputs has the name of an input
    of the whole model or of an earlier part's output.
    """
    model = load(model)
    if model.format != "onnx":
        raise InputError("only an ONNX model can be split")
    RemoveDeadCode().apply(model)
    _name_outputs_after_ports(model)
    stages = find_stages(model.graph, node_test(takes), min_nodes)
    types = interface_types(model, [x for stage in stages for x in stage.results if x.users])
    return [Part(_as_model(model, stage, types, index), stage.taken) for index, stage in enumerate(stages)]


def _name_outputs_after_ports(model: Model) -> None:
    """Have a node of its own compute each output under its port's name, which no other value then has."""
    graph = model.graph
    model.make_names_unique()
    outputs = graph.outputs_by_name()
    for value in graph.all_values():
        if outputs.get(value.name, value) is not value:
            value.relabel(graph.context.fresh_name(value.name))
    for name, value in outputs.items():
        if value.name != name or value.const is not None:
            if value.name == name:
                value.relabel(graph.context.fresh_name(name))
            outputs[name] = _computed_once(graph, value, name, outputs)
    graph.set_outputs([outputs[port.name] for port in graph.ports], graph.ports)


def _computed_once(graph: Graph, value: Value, name: str, outputs: dict[str, Value]) -> Value:
    if value.producer is None or value.const is not None or outputs.get(value.name) is value:
        value = graph.add(Op("", "Identity"), [value]).output
    value.relabel(name)
    return value


def _as_model(whole: Model, stage: Stage, types: dict[Value, Type], index: int) -> Model:
    graph, operands = extract(stage.nodes, stage.results, f"{whole.graph.name}_{index}", lambda _: True)
    ports = dict(zip(whole.graph.outputs, whole.graph.ports, strict=True))
    for fed, value in zip(graph.inputs, operands, strict=True):
        fed.declared = types.get(value) or value.declared
    graph.ports = tuple(ports.get(x) or port_for(x, x.name, types[x]) for x in stage.results)
    part = Model(graph, "onnx", whole.functions, whole.source)
    RemoveDeadCode().apply(part)  # which drops the functions that it does not call
    for function in part.functions:
        for domain in function.graph.context.opsets.keys() & whole.opsets.keys():
            part.opsets.setdefault(domain, whole.opsets[domain])
    return part.copy()
