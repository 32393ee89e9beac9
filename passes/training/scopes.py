"""Adding nodes under the exact names that checkpoints and users know them by."""

from __future__ import annotations

from collections.abc import Iterable
from posixpath import join
from typing import Any

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.ir import Array, Graph, Node, Op, Origin, Value
from graphq.passes.training.layers import PRODUCTS, VARIABLES
from graphq.passes.training.quantizers import FAKE_QUANT, is_one_of

Input = Value | Array | np.generic | float


class Scope:
    """Adds nodes to a graph at once, each named `scope/name`."""

    def __init__(self, graph: Graph, name: str, domain: str, near: Node | None) -> None:
        self.graph, self.name, self._domain = graph, name, domain
        self._origin = Origin(graph.context.editor, [near] if near else [])

    @classmethod
    def for_quantizer(cls, value: Value, name: str, domain: str, near: Node | None) -> Scope:
        """A scope for a new quantizer.

        If a quantizer has the name already, the scope is `name_1`, or `name_2` and so on.
        """
        taken, free, count = value.graph.context.names, name, 0
        while any(f"{free}/{op}" in taken for op in (*FAKE_QUANT, "QuantizeLinear")):
            count += 1
            free = f"{name}_{count}"
        return cls(value.graph, free, domain, near)

    def add(self, op: str, *inputs: Input, name: str = "", **attrs: Any) -> Value:
        """The node's result. A Python number becomes a float32 constant."""
        return self.node(op, inputs, name, attrs).output

    def node(
        self, op: str, inputs: Iterable[Input], name: str, attrs: dict[str, Any], results: int = 1
    ) -> Node:
        fresh_name = self.graph.context.fresh_name
        label = fresh_name(join(self.name, name or op))
        operands = tuple(x if isinstance(x, Value) else self.constant(x, f"{name or op}/y") for x in inputs)
        outputs = tuple(Value(self.graph, label) for _ in range(results))
        node = Node(self.graph, Op(self._domain, op), operands, attrs, outputs, label)
        node.origin = self._origin
        return self.graph.insert(node)

    def constant(self, contents: Array | np.generic | float, name: str) -> Value:
        typed = contents if isinstance(contents, np.ndarray | np.generic) else np.float32(contents)
        return self.graph.constant(typed, join(self.name, name))


class Rerouting:
    """Notes who reads a value before its quantizer is built, to move just those to the quantizer."""

    def __init__(self, value: Value) -> None:
        self._value = value
        is_variable = is_one_of(value.producer, *VARIABLES)
        # What saves or updates a weight must go on seeing the weight itself.
        self._moving = {
            node
            for node in value.users
            if not has_trait(node.op, Trait.HAS_EFFECT) and (not is_variable or is_one_of(node, *PRODUCTS))
        }

    def to(self, quantized: Value) -> None:
        value = self._value
        graph, producer = value.graph, value.producer
        if producer is not None and any(port.name == value.name for port in graph.ports):
            value.relabel(graph.context.fresh_name(f"{value.name}/unquantized"))  # the output keeps the name
        graph.replace(value, quantized, sparing=[node for node in value.users if node not in self._moving])
