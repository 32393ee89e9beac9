"""Staging new nodes, and committing them in place of old ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphq.dialects import (
    Trait,
    declared,
    fixed_operand_type,
    has_trait,
    operands_sharing_type,
    result_count,
)
from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE
from graphq.errors import GraphqError, InputError
from graphq.ir import Array, Function, Graph, Node, Op, Origin, Tensor, Value
from graphq.ir.cloning import take_subgraphs
from graphq.numerics import QParams
from graphq.rewrite import inheritance, outlining
from graphq.rewrite.patterns import Pattern
from graphq.rewrite.spelling import check_operator, standard_operators
from graphq.rewrite.stubs import StandardBuilder

Input = Value | Tensor | ArrayLike | None


class CannotBuild(GraphqError):
    """The builder cannot do here what it could elsewhere. A rule takes this as declining."""


class UnknownType(CannotBuild):
    """A Python number was to take the type of a value that has none."""


class Builder(StandardBuilder):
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
        self.staged: list[Node] = []
        """The nodes that are not in the graph yet."""
        self._functions: tuple[Function, ...] = ()

    @property
    def opset(self) -> int:
        """The model's version of the standard ONNX operators."""
        return self.graph.context.opsets.get("", 1)

    if not TYPE_CHECKING:  # a type checker is to know only the operators in the stubs

        def __getattr__(self, name: str) -> Callable[..., Value]:
            if not name[0].isupper():
                raise AttributeError(f"a Builder has no {name!r}; operators are capitalized, as in b.Add")
            check_operator(name)
            return self[""].__getattr__(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *standard_operators()]

    def __getitem__(self, domain: str) -> _Domain:
        return _Domain(self, domain)

    def node(self, op: Op | str, *inputs: Input, outputs: int | None = None, **attrs: Any) -> Node:
        """Stage a node with any number of results."""
        if isinstance(op, str):
            check_operator(op)
            op = Op("", op)
        given = {name: attr for name, attr in attrs.items() if attr is not None}
        if declaration := declared.find(op):
            given = declaration.with_floats(given)
        return self._stage(op, inputs, given, result_count(op, given) if outputs is None else outputs)

    def like(self, node: Node, *inputs: Input) -> Node:
        """Stage the same operation, with its attributes and metadata, on other operands."""
        copy = self._stage(node.op, inputs, node.attrs, len(node.outputs))
        copy.source = node.source
        for new, old in zip(copy.outputs, node.outputs, strict=True):
            new.name = old.name and new.name
        return copy

    def outline(self, op: Op, *results: Value) -> Node:
        """Stage a call of a local function made of the matched nodes, giving the root's results or these."""
        graph, wanted = self.graph, results or [value for value in self.root.outputs if value.name]
        while graph.owner is not None:
            graph = graph.owner.graph
        if not graph.is_main or "tf" in graph.context.opsets:
            raise CannotBuild("a match is outlined only in an ONNX model, and outside its functions")
        if not op.domain or any(value.producer not in self._sources for value in wanted):
            raise InputError("outline takes a domain with a name, and results of the matched nodes")
        nodes = outlining.in_running_order(self._sources, wanted)
        if not all(map(outlining.can_outline, nodes)):
            raise CannotBuild("a matched node is random, or has an effect")
        function, operands = outlining.outline(nodes, wanted, op)
        known = [*graph.context.functions, *self._functions]
        if (equal := outlining.equal_function(function, known)) is None:
            function.op = next(outlining.unused_ops(op, known))
            self._functions += (function,)
        call = self._stage((equal or function).op, operands, {}, len(wanted))
        for new, old in zip(call.outputs, wanted, strict=True):
            new.declared = old.type  # the function is not in the model until it is committed
        return call

    def constant(self, contents: Tensor | ArrayLike, dtype: DTypeLike | None = None, hint: str = "") -> Value:
        """Python floats are float32 and Python integers int64, unless `dtype` says otherwise."""
        if not isinstance(contents, Tensor):
            if dtype is None and not isinstance(contents, np.ndarray | np.generic):
                dtype = np.float32 if _plain_array(contents).dtype == np.float64 else None
            contents = Tensor(contents, dtype)
        return Value(self.graph, hint or f"{self._stem}/constant", const=contents)

    def Q(self, value: Input, qparams: QParams) -> Value:
        return self._quantizer(QUANTIZE, value, qparams)

    def DQ(self, quantized: Input, qparams: QParams) -> Value:
        return self._quantizer(DEQUANTIZE, quantized, qparams)

    def commit(self, *results: Value) -> list[Node]:
        """Add the staged nodes and constants that `results` need to the graph, and give those nodes."""
        graph, context = self.graph, self.graph.context
        nodes = self._unstage(results) if self.staged else []
        for value in [x for node in nodes for x in node.dependencies] + [*results] if nodes else results:
            if value.producer is None and value.graph is graph and value not in graph:
                value.name = context.fresh_name(value.name)
                graph.declare(value)
        if nodes:
            origin = Origin(self._made_by, self._sources)
            for node in nodes:
                node.origin = origin
                inheritance.name_afresh(node)
                context.opsets.setdefault(node.op.domain, 1)
                take_subgraphs(node)
            for function in self._functions:
                if any(node.op == function.op for node in nodes) and function not in context.functions:
                    context.functions.append(function)
            inheritance.inherit_controls(self._sources, nodes)
            graph.insert_all(nodes)
        return nodes

    def replace(self, old: Sequence[Value], new: Sequence[Value]) -> list[Node]:
        """Commit `new`, have the readers of `old` read it, and remove what is then unused.

        New values and nodes inherit the names of those that they replace, and the types that they lack.
        """
        nodes = self.commit(*new)
        successors: dict[Node, Node] = {}
        for before, after in zip(old, new, strict=True):
            if before is after or not before.name:
                continue
            if after.producer in nodes or self._is_unused_constant(after):
                inheritance.inherit_value(before, after)
                inheritance.inherit_type(before, after, nodes)
            before.graph.redirect(before, after, set(nodes))
            if before.producer and after.producer and after.producer in nodes:
                successors.setdefault(before.producer, after.producer)
                inheritance.inherit_waiters(before.producer, after.producer)
        self.graph.sweep(old, _has_no_effect)
        if nodes:
            inheritance.inherit_node_names(self._sources, successors, nodes)
        return nodes

    def _unstage(self, results: Sequence[Value]) -> list[Node]:
        needed = set(results)
        taken, left = [], []
        for node in reversed(self.staged):
            if needed.isdisjoint(node.outputs):
                left.append(node)
            else:
                needed.update(node.dependencies)
                taken.append(node)
        self.staged = left[::-1]
        return taken[::-1]

    def _is_unused_constant(self, value: Value) -> bool:
        stored = value.producer is None and value.const is not None
        return stored and value.graph is self.graph and not self.graph.is_used(value)

    @property
    def _stem(self) -> str:
        return self.root.label[-200:]  # a long run of rewrites would otherwise grow names without end

    def _stage(self, op: Op, inputs: Sequence[Input], attrs: Mapping[str, Any], outputs: int) -> Node:
        operands = [self._operand(op, inputs, index) for index in range(len(inputs))]
        while operands and operands[-1] is None:
            operands.pop()
        name = f"{self._stem}/{op.name}"
        results = tuple([Value(self.graph, name) for _ in range(outputs)])
        node = Node(self.graph, op, tuple(operands), attrs, results, name)
        self.staged.append(node)
        return node

    def _operand(self, op: Op, inputs: Sequence[Input], index: int) -> Value | None:
        given = inputs[index]
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, Tensor | np.ndarray | np.generic):
            return self.constant(given)
        plain = _plain_array(given)
        positions = operands_sharing_type(op, self.graph.context.opsets, index, len(inputs))
        sibling = next((x for i in positions if isinstance(x := inputs[i], Value)), None)
        if sibling is None:
            return self.constant(given, fixed_operand_type(op, index, len(inputs)))
        if sibling.dtype is None:
            raise UnknownType(f"the type of {sibling!r} is unknown, so {given!r} cannot take it")
        if sibling.dtype.kind in "iub" and not np.array_equal(plain.astype(sibling.dtype), plain):
            raise InputError(f"{op} needs {given!r} as {sibling.dtype}, which cannot hold it")
        return self.constant(given, sibling.dtype)

    def _quantizer(self, op: Op, value: Input, qparams: QParams) -> Value:
        scale = self.constant(qparams.scale, hint=f"{self._stem}/scale")
        zero_point = self.constant(qparams.zero_point, hint=f"{self._stem}/zero_point")
        return self.node(
            op, value, scale, zero_point, axis=qparams.axis, block_size=qparams.block_size or None
        ).output


class _Domain:
    def __init__(self, builder: Builder, domain: str) -> None:
        self._builder, self._domain = builder, domain

    def node(self, name: str, /, *inputs: Input, outputs: int | None = None, **attrs: Any) -> Node:
        """Stage a node of this domain with any number of results."""
        return self._builder.node(Op(self._domain, name), *inputs, outputs=outputs, **attrs)

    def outline(self, name: str, /, *results: Value) -> Node:
        """Stage a call of a function of this domain that does what the matched nodes do."""
        return self._builder.outline(Op(self._domain, name), *results)

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if name.startswith("__"):
            raise AttributeError(name)
        op = Op(self._domain, name)
        return lambda *inputs, **attrs: self._builder.node(op, *inputs, **attrs).output


def _plain_array(contents: Any) -> Array:
    # A pattern would pass for a sequence, since it can be starred.
    if not isinstance(contents, Pattern) and not (array := np.asarray(contents)).dtype.hasobject:
        return array
    hint = "a pattern is no value; use the function's own parameter" if isinstance(contents, Pattern) else ""
    hint = hint or "give a value, numbers or an array; star a list of values, and take a node's `.output`"
    raise InputError(f"{contents} cannot be an operand: {hint}")


def _has_no_effect(node: Node) -> bool:
    return not has_trait(node.op, Trait.HAS_EFFECT)
