"""Operations and the values between them. Only `Graph` changes how they are connected."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphq.errors import GraphqError, one_line
from graphq.ir.tensor import Array, Tensor
from graphq.ir.types import UNKNOWN, Shape, Type

if TYPE_CHECKING:
    from graphq.ir.graph import Graph

_MAX_OPERANDS_INFERRED_AGAIN = 16
"""A wider node just loses its types, or replacing its operands one by one would take quadratic time."""


class Op(NamedTuple):
    """An operator. Standard ONNX has the domain "", TensorFlow "tf"."""

    domain: str
    name: str

    def __str__(self) -> str:
        return one_line(f"{self.domain}.{self.name}" if self.domain else self.name)


class Origin:
    """Which rule or pass made a node, and out of what."""

    __slots__ = ("_sources", "made_by", "root")

    def __init__(self, made_by: str, nodes: Iterable[Node]) -> None:
        self.made_by = made_by
        self.root = ""
        """The first of `originals`, found at no cost."""
        # Linked, not flattened: folding a long chain would otherwise take quadratic time.
        self._sources: tuple[Origin | str, ...] = ()
        self.adopt(nodes)

    def adopt(self, nodes: Iterable[Node]) -> None:
        """Descend from these nodes, unless the descent is known already."""
        if not self._sources:
            self._sources = tuple([node.origin or node.label for node in nodes])
            for first in self._sources[:1]:
                self.root = first if isinstance(first, str) else first.root

    @property
    def originals(self) -> list[str]:
        """The labels of the loaded nodes that the node descends from."""
        seen: dict[Origin | str, None] = {}
        pending: list[Origin | str] = [self]
        while pending:
            source = pending.pop()
            if source not in seen:
                seen[source] = None
                if isinstance(source, Origin):
                    pending += reversed(source._sources)
        return [source for source in seen if isinstance(source, str)]


class Value:
    """A graph input, a stored constant or the result of a node.

    `const` holds the contents where they are known, `declared` the type that the file states, and
    `source` whatever else the file's format needs to write the value back.
    """

    __slots__ = ("_name", "_type", "const", "declared", "default", "graph", "index", "producer", "source")

    def __init__(
        self, graph: Graph, name: str, declared: Type = UNKNOWN, const: Tensor | None = None
    ) -> None:
        self.graph = graph
        self._name = name
        self.declared = declared
        self.const = const
        self.default: Tensor | None = None
        """What an input holds when the caller does not feed it. It is not a constant."""
        self.producer: Node | None = None
        self.index = 0
        self.source: Any = None
        self._type: Type | None = None

    @property
    def name(self) -> str:
        """Assigning to the name of a model's input or output renames that for its callers."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        graph = self.graph
        if graph.is_main and (graph.returns(self) or (self.producer is None and self in graph.inputs)):
            graph.rename_interface(self, name)
        self._name = name

    def relabel(self, name: str) -> None:
        """Take another name, while any output that the value feeds keeps its own."""
        self._name = name

    @property
    def type(self) -> Type:
        """Inferred on first use, so that a rewrite which never asks does not pay for it."""
        if self._type is not None:
            return self._type
        pending, visited = [self], set()
        while self._type is None:
            value = pending[-1]
            node = value.producer
            if value._type is not None:
                pending.pop()
            elif value.const is not None:
                value._type = Type(value.const.dtype, value.const.shape)
            elif node is None:
                value._type = value.declared
            elif not (untyped := [x for x in node.dependencies if x._type is None]):
                for output, found in zip(node.outputs, node._infer(), strict=True):
                    output._type = found
            elif node in visited:  # halfway through an edit, there may be a cycle
                return self.declared
            else:
                visited.add(node)
                pending += untyped
        return self._type

    @property
    def is_typed(self) -> bool:
        """Whether `type` has been inferred already, so that asking for it costs nothing."""
        return self._type is not None

    def forget_type(self) -> None:
        """Have this type, and those that follow from it, inferred again when they are next needed."""
        pending = [self]
        while pending:
            value = pending.pop()
            if value._type is not None:
                value._type = None
                pending += (result for node in consumers(value, value.graph) for result in node.outputs)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return self.type.dtype

    @property
    def shape(self) -> Shape | None:
        return self.type.shape

    @property
    def rank(self) -> int | None:
        shape = self.type.shape
        return None if shape is None else len(shape)

    @property
    def users(self) -> list[Node]:
        """The nodes of this value's graph that read it, as an operand or from inside a subgraph."""
        return self.graph.readers(self)

    @property
    def is_output(self) -> bool:
        return self.graph.returns(self)

    @property
    def sole_user(self) -> Node | None:
        """The one node that reads the value, if nothing else does and it is no output."""
        return None if self.is_output else self.graph.sole_reader(self)

    def made_by(self, *names: str, domain: str = "") -> Node | None:
        """The producer, if it is one of these operators."""
        node = self.producer
        return node if node is not None and node.is_op(*names, domain=domain) else None

    def numpy(self) -> Array:
        """The contents of a constant. This may read a file."""
        if self.const is None:
            raise GraphqError(f"{self.name!r} is not a constant")
        return self.const.numpy()

    def __repr__(self) -> str:
        return f"%{one_line(self.name)}"


class Node:
    """One operation. Its operator and attributes never change: a rewrite makes a new node.

    Attributes are plain Python values, `Tensor`s or `Graph`s. An omitted optional operand is None,
    and an omitted output has the empty name. `source` belongs to the format that loaded the node.
    """

    __slots__ = (
        "attrs", "back_edges", "controls", "graph", "inputs", "name", "op", "origin", "outputs", "source",
        "subgraphs",
    )  # fmt: skip

    def __init__(
        self,
        graph: Graph,
        op: Op,
        inputs: tuple[Value | None, ...],
        attrs: Mapping[str, Any],
        outputs: tuple[Value, ...],
        name: str = "",
    ) -> None:
        self.graph = graph
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.outputs = outputs
        self.name = name
        self.controls: tuple[Node, ...] = ()
        """Nodes that must run first, though this one reads none of their values."""
        self.back_edges: tuple[int, ...] = ()
        """The positions of operands that come from a loop's previous iteration."""
        self.origin: Origin | None = None
        self.source: Any = None
        self.subgraphs: tuple[Graph, ...] = graphs_among(attrs, type(graph)) if attrs else ()
        for index, value in enumerate(outputs):
            value.producer = self
            value.index = index

    def is_op(self, *names: str, domain: str = "") -> bool:
        return self.op.name in names and self.op.domain == domain

    def input(self, index: int) -> Value:
        """An operand that must be there."""
        value = self.optional_input(index)
        if value is None:
            raise GraphqError(f"{self.op} node {self.label!r} lacks its input {index}")
        return value

    def optional_input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def output(self) -> Value:
        """The first result."""
        return self.outputs[0]

    @property
    def dependencies(self) -> list[Value]:
        """The values needed before the node can run: operands, then what its subgraphs capture."""
        if self.back_edges:
            values = [x for i, x in enumerate(self.inputs) if x is not None and i not in self.back_edges]
        else:
            values = [*filter(None, self.inputs)]
        for subgraph in self.subgraphs:
            values += subgraph.captures
        return values

    @property
    def label(self) -> str:
        """What to call the node in a message: its name, or else its first result's."""
        return self.name or (self.outputs[0].name if self.outputs else self.op.name)

    def refresh_types(self) -> None:
        """After a change of operands, drop the inferred types that no longer hold, here and downstream."""
        for output in self.outputs:
            if output._type is not None:
                self._drop_stale_types()
                return

    def _drop_stale_types(self) -> None:
        stale = self.outputs
        if len(self.inputs) <= _MAX_OPERANDS_INFERRED_AGAIN:
            for value in self.dependencies:
                _ = value.type  # `forget_type` relies on whatever feeds a typed value being typed
            stale = tuple(x for x, found in zip(stale, self._infer(), strict=True) if x._type != found)
        for output in stale:
            output.forget_type()

    def _infer(self) -> list[Type]:
        found = self.graph.context.infer(self)
        return [x.refined_by(output.declared) for output, x in zip(self.outputs, found, strict=True)]

    def __repr__(self) -> str:
        return f"<{self.op} {self.label!r}>"


def consumers(value: Value, graph: Graph) -> Iterator[Node]:
    """The nodes that read a value, at any depth, and the owners of the subgraphs that return it."""
    if graph.owner is not None and graph.returns(value):
        yield graph.owner
    for node in graph.readers(value):
        yield node
        for subgraph in node.subgraphs:
            yield from consumers(value, subgraph)


def graphs_among(attrs: Mapping[str, Any], kind: type[Graph]) -> tuple[Graph, ...]:
    graphs: tuple[Graph, ...] = ()
    for attr in attrs.values():
        if isinstance(attr, kind):
            graphs += (attr,)
        elif isinstance(attr, list) and attr and isinstance(attr[0], kind):
            graphs += tuple(attr)
    return graphs
