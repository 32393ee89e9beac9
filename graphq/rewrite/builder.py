"""Staging new nodes, and committing them in place of old ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphq.dialects import Trait, has_trait
from graphq.dialects.onnx import operands_sharing_type
from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE
from graphq.errors import GraphqError
from graphq.ir import Graph, Node, Op, Origin, Tensor, Value
from graphq.numerics import QParams

Input = Value | Tensor | ArrayLike | None


class Builder:
    """`b.Add(x, 1)` stages a node and gives its result; `b["tf"].Add(x, y)` does so in another domain.

    An operand that is no `Value` becomes a constant, and a Python number takes the type that the
    operator demands of it. Keywords are attributes, and those that are None are left out. The graph
    does not change until `commit` or `replace`, which a rule leaves to the driver.
    """

    def __init__(self, root: Node, made_by: str, sources: Sequence[Node] = ()) -> None:
        self.root = root
        """The node being rewritten. New nodes join its graph and are named after it."""
        self.graph: Graph = root.graph
        self._made_by = made_by
        self._sources = sources or (root,)
        self._staged: list[Node] = []

    @property
    def opset(self) -> int:
        """The model's version of the standard ONNX operators."""
        return self.graph.context.opsets.get("", 1)

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return getattr(_Domain(self, ""), name)  # type: ignore[no-any-return]

    def __getitem__(self, domain: str) -> _Domain:
        return _Domain(self, domain)

    def node(self, op: Op | str, *inputs: Input, outputs: int = 1, **attrs: Any) -> Node:
        """Stage a node with any number of results."""
        op = Op("", op) if isinstance(op, str) else op
        return self._stage(op, inputs, {name: x for name, x in attrs.items() if x is not None}, outputs)

    def like(self, node: Node, *inputs: Input) -> Node:
        """Stage the same operation, with its attributes and metadata, on other operands."""
        twin = self._stage(node.op, inputs, node.attrs, len(node.outputs))
        twin.source = node.source
        for new, old in zip(twin.outputs, node.outputs, strict=True):
            new.name = old.name and new.name
        return twin

    def constant(self, contents: Tensor | ArrayLike, dtype: DTypeLike | None = None, hint: str = "") -> Value:
        """Python floats are float32 and Python integers int64, unless `dtype` says otherwise."""
        if not isinstance(contents, Tensor):
            if dtype is None and not isinstance(contents, np.ndarray | np.generic):
                dtype = np.float32 if np.asarray(contents).dtype == np.float64 else None
            contents = Tensor(contents, dtype)
        return Value(self.graph, hint or f"{self._stem}/constant", const=contents)

    def Q(self, value: Input, grid: QParams) -> Value:
        return self._quantizer(QUANTIZE, value, grid)

    def DQ(self, codes: Input, grid: QParams) -> Value:
        return self._quantizer(DEQUANTIZE, codes, grid)

    def commit(self, *results: Value) -> list[Node]:
        """Add the staged nodes and constants that `results` need to the graph, and give those nodes."""
        needed = set(results)
        nodes = []
        for node in reversed(self._staged):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.dependencies)
                nodes.append(node)
        nodes.reverse()
        self._staged = [node for node in self._staged if needed.isdisjoint(node.outputs)]
        graph, context = self.graph, self.graph.context
        for value in (*(value for node in nodes for value in node.inputs), *results):
            if value and value.producer is None and value.graph is graph and value not in graph:
                value.name = context.fresh_name(value.name)
                graph.declare(value)
        origin = Origin(self._made_by, self._sources) if nodes else None
        for node in nodes:
            node.name, node.origin = context.fresh_name(node.name), origin
            for value in node.outputs:
                value.name = value.name and context.fresh_name(f"{node.name}_output")
            context.opsets.setdefault(node.op.domain, 1)
        graph.insert_all(nodes)
        return nodes

    def replace(self, old: Sequence[Value], new: Sequence[Value]) -> list[Node]:
        """Commit `new`, have the readers of `old` read it, and remove what is then unused.

        A new value inherits the name of the one that it replaces. So does its node, or else the
        one new node that does the same operation.
        """
        nodes = self.commit(*new)
        for before, after in zip(old, new, strict=True):
            if before is after:
                continue
            if after.producer in nodes or (after.producer is None and not self.graph.is_used(after)):
                _inherit(before, after)
            before.graph.replace(before, after, sparing=nodes)
        self.graph.sweep(old, _has_no_effect)
        for before, after in zip(old, new, strict=True):
            gone = before.producer
            if gone is not None and gone.name and gone not in gone.graph and nodes:
                same = [node for node in nodes if node.op == gone.op]
                heir = same[0] if len(same) == 1 else after.producer
                if heir in nodes:
                    heir.name = gone.name
        return nodes

    @property
    def _stem(self) -> str:
        return self.root.label[-200:]  # a long run of rewrites would otherwise grow names without end

    def _stage(self, op: Op, inputs: Sequence[Input], attrs: Mapping[str, Any], outputs: int) -> Node:
        operands = [self._operand(op, inputs, index) for index in range(len(inputs))]
        while operands and operands[-1] is None:
            operands.pop()
        name = f"{self._stem}/{op.name}"
        node = Node(
            self.graph,
            op,
            tuple(operands),
            attrs,
            tuple(Value(self.graph, name) for _ in range(outputs)),
            name,
        )
        self._staged.append(node)
        return node

    def _operand(self, op: Op, inputs: Sequence[Input], index: int) -> Value | None:
        given = inputs[index]
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, Tensor | np.ndarray | np.generic):
            return self.constant(given)
        siblings = (inputs[i] for i in operands_sharing_type(op, self.opset, index, len(inputs)))
        sibling = next((x for x in siblings if isinstance(x, Value)), None)
        if sibling is not None and sibling.dtype is None:
            raise GraphqError(
                f"the type of {sibling!r} is unknown, so {given!r} needs a NumPy type of its own"
            )
        return self.constant(given, sibling.dtype if sibling else None)

    def _quantizer(self, op: Op, value: Input, grid: QParams) -> Value:
        scale = self.constant(grid.scale, hint=f"{self._stem}/scale")
        zero_point = self.constant(grid.zero_point, hint=f"{self._stem}/zero_point")
        return self.node(
            op, value, scale, zero_point, axis=grid.axis, block_size=grid.block_size or None
        ).output


class _Domain:
    def __init__(self, builder: Builder, domain: str) -> None:
        self._builder, self._domain = builder, domain

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name.startswith("_"):
            raise AttributeError(name)
        op = Op(self._domain, name)
        return lambda *inputs, **attrs: self._builder.node(op, *inputs, **attrs).output


def _inherit(before: Value, after: Value) -> None:
    if after not in after.graph.inputs and before not in before.graph.inputs:
        before.name, after.name = after.name, before.name
    if after.producer is not None:
        after.declared, after.source = before.declared, before.source


def _has_no_effect(node: Node) -> bool:
    return not has_trait(node.op, Trait.HAS_EFFECT)
