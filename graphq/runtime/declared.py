"""Running a model that has declared operators, which no runtime knows.

A composite operator is replaced by its body where the model's opset allows. What remains is *hosted*:
graphq runs those nodes itself, and a runtime the segments between them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphq import limits
from graphq.dialects.declared import Declaration, find, static_body
from graphq.dialects.onnx import schema
from graphq.formats.onnx.calls import operands_by_input
from graphq.formats.onnx.inference.custom import typed_body
from graphq.ir import Array, Function, Graph, Model, Node, Port, Type, Value
from graphq.rewrite.editing import prune, splice
from graphq.runtime.base import CannotRun, Feed, Session
from graphq.runtime.control_flow import interpreter_for
from graphq.runtime.kernels import failure, run_kernel
from graphq.runtime.segments import Opener, Segment, schedule

_Run = Callable[[Mapping[Value, Any]], Sequence[Any]]
"""Gives a step's results, from the contents of values."""

_MAX_BODIES_KEPT = 8


def open_declared(model: Model, opener: Opener) -> Session:
    """`opener` opens the model itself if it has no declared operator, and otherwise each segment of it."""
    if model.format != "onnx" or not has_declared(model):
        return opener(model)
    model = _expanded(model)
    host = _Host(model, opener)
    return _HostedSession(model.graph, host) if host.nodes_of(model.graph) else opener(host.plain(model))


def without_declared(model: Model) -> Model:
    """A model for a runtime to load and show, in which a hosted node's results are inputs."""
    if not has_declared(model):
        return model
    model = _expanded(model)
    host, graph = _Host(model, None), model.graph
    for node in host.nodes_of(graph):
        for value in dict.fromkeys(node.dependencies):
            if value.const is None and value.producer is not None and not value.is_output:
                graph.add_output(value, Port(value.name, source=onnx.ValueInfoProto()))
        for value in filter(graph.is_used, node.outputs):
            known = Type(value.dtype or np.dtype(np.float32), value.shape)
            graph.replace(value, graph.add_input(graph.context.fresh_name(value.name), known))
        graph.remove(node)
    return host.plain(model)


def has_declared(model: Model) -> bool:
    graphs = (model.graph, *(function.graph for function in model.functions))
    return any(map(find, {node.op for graph in graphs for node in graph.all_nodes()}))


def _expanded(model: Model) -> Model:
    model = model.copy()
    prune(model.graph)
    depth = 0
    while sum(_expand(node) for node in model.graph.all_nodes() if node in node.graph):
        limits.check_nesting(depth := depth + 1)
    return model


def _expand(node: Node) -> bool:
    """Put a composite operator's body in its place, if that means the same in the model's opset."""
    body, opsets = static_body(node), node.graph.context.opsets
    if body is None or not node.graph.is_used(node):
        return False
    for inner in body.all_nodes():
        theirs, ours = (schema(inner.op, x.get(inner.op.domain, 1)) for x in (body.context.opsets, opsets))
        if theirs and (ours is None or ours.since_version != theirs.since_version):
            return False
    opsets.update(body.context.opsets | opsets)
    splice(body, node, operands_by_input(body, node), str(node.op))
    return True


class _Step(NamedTuple):
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    run: _Run


class _Program:
    """One graph, as segments and hosted nodes."""

    def __init__(self, graph: Graph, host: _Host) -> None:
        self._graph = graph
        self._steps = list(
            map(host.step, schedule(graph, {*host.nodes_of(graph)}, partial(host.segment, graph)))
        )
        self._last_readers = {value: step for step in self._steps for value in step.inputs}
        read = [*self._last_readers, *graph.outputs]
        self._constants = {value: value.numpy() for value in read if value.const is not None}

    def run(self, operands: Sequence[Any], outer: Mapping[Value, Any] | None = None) -> list[Any]:
        known = {**(outer or {}), **dict(zip(self._graph.inputs, operands, strict=True)), **self._constants}
        for step in self._steps:
            for value in step.inputs:
                if value not in known:
                    raise CannotRun(f"graphq cannot read {value.name!r} in a model with declared operators")
            known.update(zip(step.outputs, step.run(known), strict=False))
            for value in step.inputs:
                if self._last_readers[value] is step and not self._graph.returns(value):
                    known.pop(value, None)
        return [known[value] for value in self._graph.outputs]


class _Host:
    """Decides which nodes of a model are hosted, and makes the step that runs each."""

    def __init__(self, model: Model, opener: Opener | None) -> None:
        self._context, self._opener = model.graph.context, opener
        self._hosts_function: Callable[[Function], bool] = cache(lambda x: bool(self.nodes_of(x.graph)))
        self._functions = [function for function in model.functions if not self._hosts_function(function)]

    def nodes_of(self, graph: Graph) -> list[Node]:
        return list(filter(self._hosts, graph.nodes))

    def plain(self, model: Model) -> Model:
        model.functions = self._functions
        return model

    def segment(self, graph: Graph) -> Segment:
        assert self._opener is not None
        return Segment(graph, self._functions, self._opener)

    def step(self, work: Segment | Node) -> _Step:
        if isinstance(work, Segment):
            work.open()
            return _Step(list(work.inputs), list(work.outputs), work.run)
        return _Step(work.dependencies, work.outputs, self._runner(work))

    def _hosts(self, node: Node) -> bool:
        if any(map(self.nodes_of, node.subgraphs)):
            return True
        if function := self._context.callee(node):
            return self._hosts_function(function)
        return find(node.op) is not None

    def _runner(self, node: Node) -> _Run:
        def operands(known: Mapping[Value, Any]) -> list[Any]:
            return [value and known[value] for value in node.inputs]

        if function := self._context.callee(node):
            program = _Program(typed_body(function, node), self)
            return lambda known: program.run([known[value] for value in node.inputs if value], known)
        if (declaration := find(node.op)) is None:
            interpret = interpreter_for(node)
            programs = {name: _Program(x, self) for name, x in node.attrs.items() if isinstance(x, Graph)}
            return lambda known: interpret(
                node, {name: partial(x.run, outer=known) for name, x in programs.items()}, operands(known)
            )
        if declaration.body is None:
            return lambda known: run_kernel(declaration, node, operands(known))
        body_for = self._bodies(declaration, node)
        return lambda known: body_for(operands(known)).run([known[value] for value in node.inputs if value])

    def _bodies(self, declaration: Declaration, node: Node) -> Callable[[Sequence[Array | None]], _Program]:
        if (body := static_body(node)) is not None:
            program = _Program(body, self)
            return lambda _: program

        @lru_cache(_MAX_BODIES_KEPT)
        def build(*types: Type | None) -> _Program:
            assert declaration.body is not None
            try:
                body = declaration.body(node, types)
            except Exception as error:  # whatever the user's function raises
                raise failure(declaration, node, error) from error
            return _Program(body, self)

        return lambda arrays: build(*(None if x is None else Type(x.dtype, x.shape) for x in arrays))


class _HostedSession:
    def __init__(self, graph: Graph, host: _Host) -> None:
        self._graph, self._program = graph, _Program(graph, host)
        self._defaults = {value.name: value.default.numpy() for value in graph.inputs if value.default}

    def run(self, feed: Feed) -> dict[str, Array]:
        given = {**self._defaults, **feed}
        for name in given.keys() - {value.name for value in self._graph.inputs}:
            raise CannotRun(f"the model has no input {name!r}")
        results = self._program.run([_checked(value, given) for value in self._graph.inputs])
        return dict(zip((port.name for port in self._graph.ports), results, strict=True))


def _checked(value: Value, feed: Feed) -> Any:
    """A runtime refuses a feed that contradicts the model, and a segment takes whatever comes."""
    if value.name not in feed:
        raise CannotRun(f"nothing is fed to {value.name!r}")
    dtype, shape, _ = value.declared
    if dtype is None or dtype.hasobject:
        return feed[value.name]
    array = np.asarray(feed[value.name])
    dims = array.shape if shape is None else shape
    fits = all(size == dim for size, dim in zip(array.shape, dims, strict=False) if isinstance(dim, int))
    if array.dtype != dtype or array.ndim != len(dims) or not fits:
        raise CannotRun(f"the input {value.name!r} is {value.declared}, not {Type(array.dtype, array.shape)}")
    return array
