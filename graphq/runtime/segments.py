"""Cutting a graph into the segments that a runtime runs, between the nodes that graphq runs itself."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphq.formats.onnx.messages import onnx_dtype
from graphq.ir import Context, Function, Graph, Model, Node, Port, Type, Value
from graphq.ir.cloning import clone_nodes
from graphq.runtime.base import Session

Opener: TypeAlias = Callable[[Model], Session]
"""Opens a session of a model that has no declared operator."""

_Kind: TypeAlias = Type | np.dtype[Any] | None
"""A tensor's type, the element type of a sequence, or None for an empty sequence or optional."""


class Segment:
    """Some nodes of a graph. A session is opened for each combination of input types that is met."""

    def __init__(self, graph: Graph, functions: Sequence[Function], opener: Opener) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[Value, None] = {}
        self.outputs: dict[Value, None] = {}
        self._context, self._functions, self._opener = graph.context, functions, opener
        self._sessions: dict[tuple[_Kind, ...], Session] = {}
        self._lock = threading.Lock()

    def open(self) -> None:
        """Have the runtime refuse the nodes now, if the inputs' types are known before they are fed."""
        if all(value.dtype is not None and value.shape is not None for value in self.inputs):
            shapes = (tuple(n if isinstance(n, int) else None for n in x.shape or ()) for x in self.inputs)
            self._session(tuple(Type(x.dtype, shape) for x, shape in zip(self.inputs, shapes, strict=True)))

    def run(self, known: Mapping[Value, Any]) -> list[Any]:
        session = self._session(tuple(_kind(value, known[value]) for value in self.inputs))
        results = session.run({f"input{index}": known[value] for index, value in enumerate(self.inputs)})
        return list(results.values())

    def _session(self, kinds: tuple[_Kind, ...]) -> Session:
        with self._lock:
            if kinds not in self._sessions:
                self._sessions[kinds] = self._opener(self._model(kinds))
            return self._sessions[kinds]

    def _model(self, kinds: Sequence[_Kind]) -> Model:
        graph = Graph(Context(dict(self._context.opsets), self._context.infer), "segment")
        value_map = {
            value: _add_input(graph, f"input{index}", value, kind)
            for index, (value, kind) in enumerate(zip(self.inputs, kinds, strict=True))
        }
        for value in dict.fromkeys(value for node in self.nodes for value in node.dependencies):
            if value.const is not None:
                value_map[value] = graph.constant(value.const, value.name)
        clone_nodes(self.nodes, graph, value_map)
        # The runtime infers the outputs' types, which it can do for its own operators too.
        ports = [Port(f"output{index}", source=onnx.ValueInfoProto()) for index in range(len(self.outputs))]
        graph.return_values([value_map[value] for value in self.outputs], ports)
        return Model(graph, functions=self._functions)


def schedule(
    graph: Graph, hosted: Collection[Node], new_segment: Callable[[], Segment]
) -> list[Segment | Node]:
    """The hosted nodes in an order in which they can run, with as few segments between them as possible.

    Every other node runs as late as it can, which keeps it beside the readers that it may fuse with.
    """
    steps: list[Segment | Node] = []
    homes: dict[Node, Segment] = {}
    order = {node: index for index, node in enumerate(graph.nodes)}
    for wave in [*_waves(graph, hosted), []]:
        segment = new_segment()
        needed = [value for node in wave for value in node.dependencies] if wave else graph.outputs
        pending = [(value, False) for value in needed]
        while pending:
            value, is_read_here = pending.pop()
            if value.const is not None:
                continue
            node = value.producer if value.graph is graph else None
            if node is not None and node not in hosted:
                if node not in homes or (homes[node] is not segment and is_read_here and _is_repeated(node)):
                    homes[node] = segment
                    segment.nodes.append(node)
                    pending += [(operand, True) for operand in node.dependencies]
                if is_read_here and homes[node] is segment:
                    continue
                homes[node].outputs[value] = None
            if is_read_here:
                segment.inputs[value] = None
        segment.nodes.sort(key=order.__getitem__)
        steps += [segment, *wave] if segment.nodes else wave
    return steps


def _waves(graph: Graph, hosted: Collection[Node]) -> Iterator[list[Node]]:
    """The hosted nodes, by the length of the longest chain of others that each waits for."""
    depths: dict[Node | None, int] = {}
    for node in graph.nodes:
        deepest = max((depths.get(value.producer, 0) for value in node.dependencies), default=0)
        depths[node] = deepest + (node in hosted)
    ordered = sorted((node for node in graph.nodes if node in hosted), key=depths.__getitem__)
    return (list(wave) for _, wave in groupby(ordered, depths.__getitem__))


def _is_repeated(node: Node) -> bool:
    """A layer gets an integer kernel only in a segment that holds its dequantizers too."""
    return node.is_op("DequantizeLinear") and (
        node.input(0).const is not None or node.input(0).dtype in (np.int8, np.uint8)
    )


def _kind(value: Value, contents: Any) -> _Kind:
    """A size is fixed only where inference says so too, or each new length would need a session."""
    if not isinstance(contents, np.ndarray):
        return contents[0].dtype if isinstance(contents, list) and contents else None
    inferred = value.shape if value.shape and value.rank == contents.ndim else (None,) * contents.ndim
    shape = tuple(size if size == dim else None for size, dim in zip(contents.shape, inferred, strict=True))
    return Type(np.dtype(object) if contents.dtype.kind in "SU" else contents.dtype, shape)


def _add_input(graph: Graph, name: str, original: Value, kind: _Kind) -> Value:
    if isinstance(kind, Type):
        return graph.add_input(name, kind)
    value, stated = graph.add_input(name), original.source
    if stated is None or stated.type.WhichOneof("value") in (None, "tensor_type"):
        elements = onnx_dtype(np.dtype(np.float32) if kind is None else kind)
        stated = onnx.helper.make_tensor_sequence_value_info(name, elements, None)
    value.source = stated
    return value
