"""Reading a model's inner values while it runs.

ONNX gives no access to a value inside a subgraph, so each one is flattened and handed outwards,
one enclosing node at a time, until it is an output of the model.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphq.errors import InputError, suggest
from graphq.ir import Array, Graph, Model, Node, Op, Port, Tensor, Type, Value
from graphq.ir.cloning import clone_nodes, clone_value
from graphq.runtime.session import Feed, Session, open_session

_Taps: TypeAlias = dict[str, Value]
"""For each name asked for, the value that carries its contents in some graph."""

_FIRST_OPSET_WITH_UNBATCHED_SCAN = 9
_FIRST_OPSET_WITH_SEQUENCES_IN_LOOPS = 13


def open_taps(
    model: Model,
    names: Iterable[str],
    *,
    provider: str | None = None,
    optimize: bool = False,
    threads: int = 0,
) -> Session:
    """A session whose `run` gives the named values, and takes the same feeds as the model.

    A value inside an If, a Loop or a Scan comes as one flat vector of all its executions, in float32
    if its type is unknown. The vector is empty if the value was never computed, or lies in the
    subgraph of another operator. Names must be unique: see `Model.make_names_unique`.
    """
    tapped = model.copy()
    wanted = _find(tapped, names)
    reachable = {name: x for name, x in wanted.items() if x.graph.is_main or model.format != "tflite"}
    taps = _hand_outwards(tapped.graph, reachable)
    if values := list(dict.fromkeys(taps.values())):
        results = list(tapped.graph.outputs)
        ports = [_untyped_port(x) if model.format == "onnx" else Port(x.name) for x in values]
        tapped.graph.set_outputs(values, ports)
        tapped.graph.sweep(results)  # the runtime would compute them all the same
    session = open_session(tapped, provider=provider, optimize=optimize, threads=threads)
    return _TapSession(session, {name: taps[name].name if name in taps else None for name in wanted})


class _TapSession:
    def __init__(self, session: Session, outputs: Mapping[str, str | None]) -> None:
        self._session, self._outputs = session, outputs

    def run(self, feed: Feed) -> dict[str, Array]:
        results = self._session.run(feed)
        return {
            name: np.empty(0, np.float32) if output is None else results[output]
            for name, output in self._outputs.items()
        }


def _find(model: Model, names: Iterable[str]) -> _Taps:
    known = model.graph.outputs_by_name() | model.values()
    try:
        return {name: known[name] for name in names}
    except KeyError as error:
        raise InputError(f"the model has no value named {error}{suggest(error.args[0], known)}") from None


def _hand_outwards(main: Graph, wanted: _Taps) -> _Taps:
    graphs = list(main.graphs())
    taps: dict[Graph, _Taps] = {graph: {} for graph in graphs}
    for name, value in wanted.items():
        taps[value.graph][name] = value if value.graph is main else _flattened(value)
    for graph in reversed(graphs):
        for node in graph.nodes:
            if not any(taps[subgraph] for subgraph in node.subgraphs):
                continue
            if node.is_op("If"):
                taps[graph] |= _out_of_branches(node, taps)
            elif node.is_op("Loop"):
                taps[graph] |= _out_of_loop(node, taps[node.attrs["body"]])
            elif node.is_op("Scan") and graph.context.opsets[""] >= _FIRST_OPSET_WITH_UNBATCHED_SCAN:
                taps[graph] |= _out_of_loop(*_loop_beside(node, taps[node.attrs["body"]]))
    return taps[main]


def _flattened(value: Value) -> Value:
    graph, dtype = value.graph, value.dtype
    if dtype is None:
        value, dtype = _add(graph, "Cast", value, to=onnx.TensorProto.FLOAT), np.dtype(np.float32)
    flat = _add(graph, "Reshape", value, graph.constant(np.array([-1], np.int64)))
    flat.declared = Type(dtype, (None,))
    return flat


def _out_of_branches(node: Node, taps: Mapping[Graph, _Taps]) -> _Taps:
    """The branch that does not compute a value returns an empty vector in its place."""
    outer: _Taps = {}
    for branch in node.subgraphs:
        for name, flat in taps[branch].items():
            for other in node.subgraphs:
                result = flat if other is branch else _add(other, "Identity", _empty(other, flat))
                other.add_output(result, Port(result.name, flat.declared))
            outer[name] = _insert_result(node, len(node.outputs), flat.declared)
    return outer


def _out_of_loop(loop: Node, taps: _Taps) -> _Taps:
    """Make values in a loop's body visible outside it.

    Each value is carried from one iteration to the next, since a scan output cannot vary in size.
    """
    graph, body = loop.graph, loop.attrs["body"]
    # Appending to a vector copies it, which takes quadratic time; appending to a sequence does not.
    as_sequence = graph.context.opsets[""] >= _FIRST_OPSET_WITH_SEQUENCES_IN_LOOPS
    outer: _Taps = {}
    for name, flat in taps.items():
        position = len(body.inputs) - 2
        before = body.add_input(graph.context.fresh_name("gathered"))
        before.source, start = onnx.ValueInfoProto(), _empty(graph, flat)
        if as_sequence:
            start, after = _add(graph, "SequenceConstruct", start), _add(body, "SequenceInsert", before, flat)
        else:
            before.declared, after = flat.declared, _add(body, "Concat", before, flat, axis=0)
        outputs, ports = list(body.outputs), list(body.ports)
        outputs.insert(1 + position, after)
        ports.insert(1 + position, _untyped_port(after))
        body.set_outputs(outputs, ports)
        graph.set_input(loop, 2 + position, start)
        gathered = _insert_result(loop, position, Type())
        outer[name] = _add(graph, "ConcatFromSequence", gathered, axis=0) if as_sequence else gathered
        outer[name].declared = flat.declared
    return outer


def _loop_beside(scan: Node, taps: _Taps) -> tuple[Node, _Taps]:
    """A Loop that repeats what a Scan computes, since nothing that leaves a Scan may vary in size."""
    graph, original, attrs = scan.graph, scan.attrs["body"], scan.attrs
    count = attrs["num_scan_inputs"]
    states = len(scan.inputs) - count
    axes = attrs.get("scan_input_axes", [0] * count)
    backwards = attrs.get("scan_input_directions", [0] * count)
    shape = _add(graph, "Shape", scan.input(states))
    length = _add(graph, "Gather", shape, graph.constant(np.int64(axes[0])))

    body = Graph(graph.context, original.name)
    step = body.add_input(graph.context.fresh_name("step"), Type(np.dtype(np.int64), ()))
    running = body.add_input(graph.context.fresh_name("running"), Type(np.dtype(bool), ()))
    value_map = {x: body.declare(clone_value(x, body)) for x in original.constants}
    value_map |= {x: body.add_input(x.name, x.declared) for x in original.inputs[:states]}
    count_copy = body.add_input(graph.context.fresh_name("length"), Type(np.dtype(np.int64), ()))
    step_from_end = _add(body, "Sub", _add(body, "Sub", length, step), body.constant(np.int64(1)))
    for index, element in enumerate(original.inputs[states:]):
        at = step_from_end if backwards[index] else step
        value_map[element] = _add(body, "Gather", scan.input(states + index), at, axis=axes[index])
    clone_nodes(original.nodes, body, value_map)
    carried = (running, *original.outputs[:states], count_copy)  # a Loop must have a result
    results = [_add(body, "Identity", value_map.get(x, x)) for x in carried]
    body.set_outputs(results, map(_untyped_port, results))

    operands = [length, graph.constant(np.True_), *scan.inputs[:states], length]
    loop = graph.add(Op("", "Loop"), operands, {"body": body}, outputs=states + 1)
    return loop, {name: value_map[flat] for name, flat in taps.items()}


def _add(graph: Graph, op: str, *inputs: Value, **attrs: Any) -> Value:
    return graph.add(Op("", op), inputs, attrs).output


def _empty(graph: Graph, like: Value) -> Value:
    return graph.constant(Tensor(np.empty(0, like.declared.dtype)), "nothing")


def _insert_result(node: Node, position: int, declared: Type) -> Value:
    result = Value(node.graph, node.graph.context.fresh_name("tap"), declared)
    node.outputs = (*node.outputs[:position], result, *node.outputs[position:])
    for index, value in enumerate(node.outputs):
        value.producer, value.index = node, index
    return result


def _untyped_port(value: Value) -> Port:
    """The runtime infers the type, which it can do for custom operators too."""
    return Port(value.name, source=onnx.ValueInfoProto())
