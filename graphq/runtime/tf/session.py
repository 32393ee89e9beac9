"""A GraphDef's nodes, run one by one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphq.dialects import attribute_defaults
from graphq.dialects.declared import declaration_of
from graphq.dialects.tf import QUINT8
from graphq.errors import InputError, suggest
from graphq.formats.graphdef import find_tensor
from graphq.ir import Array, Model, Node, Value
from graphq.runtime.base import CannotRun, Feed
from graphq.runtime.kernels import run_kernel
from graphq.runtime.tf import arrays, eightbit, layers

_UNTAKEN = object()
"""What flows down the branch that a Switch did not take."""


@dataclass
class _Variable:
    name: str
    contents: Array | None = None

    def read(self) -> Array:
        if self.contents is None:
            raise ValueError(f"the variable {self.name!r} has no value; freeze the graph")
        return self.contents


def _assigning(combine: Callable[[_Variable, Array], Any]) -> Callable[..., _Variable]:
    def kernel(variable: _Variable, x: Array, **_: Any) -> _Variable:
        variable.contents = np.asarray(combine(variable, x))
        return variable

    return kernel


def _merge(*branches: Any) -> list[Any]:
    taken = ([x, np.int32(index)] for index, x in enumerate(branches) if x is not _UNTAKEN)
    return next(taken, [_UNTAKEN, _UNTAKEN])


def _random(draw: Callable[..., Array]) -> Callable[..., Array]:
    """The same numbers on every run, so that two models can be compared."""
    return lambda shape, *, dtype, **_: draw(np.random.default_rng(0), tuple(shape)).astype(dtype)


_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_ON_A_VARIABLE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Assign", "AssignVariableOp"), _assigning(lambda _, x: x)),
    **dict.fromkeys(("AssignAdd", "AssignAddVariableOp"), _assigning(lambda old, x: old.read() + x)),
    **dict.fromkeys(("AssignSub", "AssignSubVariableOp"), _assigning(lambda old, x: old.read() - x)),
}
_KERNELS: dict[str, Callable[..., Any]] = {
    **arrays.KERNELS,
    **layers.KERNELS,
    **eightbit.KERNELS,
    **_ON_A_VARIABLE,
    "Merge": _merge,
    "RandomStandardNormal": _random(np.random.Generator.standard_normal),
    "RandomUniform": _random(np.random.Generator.random),
    "ReadVariableOp": lambda x, **_: x,
    "Switch": lambda x, taken: [_UNTAKEN, x] if taken else [x, _UNTAKEN],
}


class NumpySession:
    """Runs what the outputs need, but no while loop. Variables keep their values from run to run."""

    def __init__(self, model: Model) -> None:
        self._graph = graph = model.graph
        self._values = model.values()
        self._values |= graph.outputs_by_name()
        self._variables = {node: _Variable(node.name) for node in graph.nodes if node.op.name in _VARIABLES}
        if unknown := _without_kernel(_needed(model.graph.nodes, graph.outputs, ())):
            names = ", ".join(dict.fromkeys(node.op.name for node in unknown))
            after = " and ".join(repr(value.name) for value in _feeding_points(model))
            remedy = f"; feed the tensor after it, by giving samples of {after}" if after else ""
            raise CannotRun(f"graphq cannot run {names} (node {unknown[-1].name!r}){remedy}")

    def run(self, feed: Feed) -> dict[str, Array]:
        return self.fetch([port.name for port in self._graph.ports], feed)

    def fetch(self, names: Iterable[str], feed: Feed) -> dict[str, Array]:
        """Compute any tensors, with any tensors fed. A node that has no result, such as a NoOp, just runs."""
        actions = {node.name: node for node in self._graph.nodes if not node.outputs}
        wanted = {name: actions.get(name) or self._tensor(name) for name in names}
        known: dict[Node | Value, Any] = {}
        for name, array in feed.items():
            value = self._tensor(name)
            if value.dtype == QUINT8 and np.asarray(array).dtype.kind == "f":
                raise CannotRun(f"{name!r} takes quantized eight-bit values, not floats")
            known[value] = np.asarray(array, value.dtype)
        nodes = _needed(self._graph.nodes, wanted.values(), known)
        reads = Counter([*wanted.values(), *(value for node in nodes for value in node.inputs)])
        for node in nodes:
            self._run(node, known)
            for value in node.dependencies:
                reads[value] -= 1
                if not reads[value]:
                    known.pop(value, None)
        results = {name: _contents(x, known) for name, x in wanted.items() if isinstance(x, Value)}
        return {name: _fetched(x) for name, x in results.items()}

    def _tensor(self, name: str) -> Value:
        value = find_tensor(self._values, name)
        if value is None:
            raise InputError(f"the graph has no tensor {name!r}{suggest(name, self._values)}")
        return value

    def _run(self, node: Node, known: dict[Node | Value, Any]) -> None:
        operands = [_contents(value, known) for value in node.dependencies]
        waits = [known.get(control) for control in node.controls]
        if node.op.name != "Merge" and any(x is _UNTAKEN for x in (*operands, *waits)):
            known[node], results = _UNTAKEN, [_UNTAKEN] * len(node.outputs)
        else:
            results = [self._variables[node]] if node in self._variables else _apply(node, operands)
        for value, result in zip(node.outputs, results, strict=False):
            known.setdefault(value, result)


def _feeding_points(model: Model) -> list[Value]:
    """The last tensors that graphq cannot compute. With these fed, it can run the rest."""
    unknown = set(_without_kernel(model.graph.nodes))
    beyond = [value for node in unknown for value in node.outputs]
    read = {x for node in _needed(model.graph.nodes, model.graph.outputs, set(beyond)) for x in node.inputs}
    if any(value.producer in unknown for value in model.graph.outputs):
        return []
    return [value for node in model.graph.nodes if node in unknown for value in node.outputs if value in read]


def _without_kernel(nodes: Iterable[Node]) -> list[Node]:
    foreign = (node for node in nodes if node.op.name not in _KERNELS and node.op.name not in _VARIABLES)
    return [node for node in foreign if not declaration_of(node)]


def _needed(
    order: Iterable[Node], wanted: Iterable[Node | Value], fed: Container[Node | Value]
) -> list[Node]:
    needed: set[Node] = set()
    pending = list(wanted)
    while pending:
        item = pending.pop()
        node = item if isinstance(item, Node) else None if item in fed else item.producer
        if node is not None and node not in needed:
            needed.add(node)
            pending += [*node.dependencies, *node.controls]
    return [node for node in order if node in needed]


def _contents(value: Value, known: dict[Node | Value, Any]) -> Any:
    if value not in known:
        if value.const is None:
            raise CannotRun(f"nothing is fed to {value.name!r}")
        known[value] = value.numpy()
    return known[value]


def _fetched(x: Any) -> Array:
    """A tensor in a branch that was not taken comes empty."""
    if isinstance(x, _Variable):
        x = x.contents
    return np.empty(0, np.float32) if x is _UNTAKEN or x is None else x


def _apply(node: Node, operands: list[Any]) -> list[Any]:
    if declaration := declaration_of(node):
        return run_kernel(declaration, node, [x.read() if isinstance(x, _Variable) else x for x in operands])
    try:
        if node.op.name not in _KERNELS:
            raise NotImplementedError("it has no kernel for that operator")
        first = int(node.op.name in _ON_A_VARIABLE)
        operands[first:] = [x.read() if isinstance(x, _Variable) else x for x in operands[first:]]
        with np.errstate(all="ignore"):
            results = _KERNELS[node.op.name](*operands, **{**attribute_defaults(node.op, {}), **node.attrs})
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        NotImplementedError,
    ) as error:
        raise CannotRun(f"graphq cannot run {node.op.name} node {node.name!r}: {error}") from error
    listed = results if isinstance(results, list) else [results]
    return [x if x is _UNTAKEN or isinstance(x, _Variable) else np.asarray(x) for x in listed]
