"""Following an edit's effect on types downstream, and refusing one that a node or an output cannot take."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphq.errors import InputError
from graphq.ir.node import Node, Value, consumers
from graphq.ir.types import UNKNOWN, Type

if TYPE_CHECKING:
    from graphq.ir.graph import Graph
    from graphq.ir.ports import Port

_MAX_SHAPE_OPERAND = 64
"""A constant of up to this many elements may decide the shape of a result."""


def may_retype(old: Value, new: Value) -> bool:
    """Whether reading `new` in place of `old` can give a node's results other types."""
    is_short = new.const is not None and len(new.const.shape) < 2 and new.const.size <= _MAX_SHAPE_OPERAND
    return is_short or old.type.conflicts_with(new.type)


def edit_checked(graph: Graph, readers: Sequence[Node], edit: Callable[[], None]) -> None:
    """Make an edit of what `readers` read and `graph` returns. If it breaks the types, undo it and raise."""
    context = graph.context
    if context.unchecked is not None:
        context.unchecked += readers
    if context.unchecked is not None or context.find_fault is None:
        edit()
        return
    operands = {node: (node.inputs, node.controls) for node in readers}
    returned = {each: each.outputs for each in _graphs(graph, readers)}
    types = {value: value.type for node in readers for value in node.outputs}
    edit()
    changed = [value for value, known in types.items() if _fixed(value.type) != _fixed(known)]
    affected = _with_descendants(readers, changed)
    if faults := _faults(graph, affected):
        for node, (inputs, controls) in operands.items():
            node.graph.rewire(node, inputs, controls)
        for each, outputs in returned.items():
            each.return_values(outputs, each.ports)
        earlier = _faults(graph, affected)  # runtimes accept some models that ONNX finds fault with
        for culprit, fault in faults.items():
            if culprit not in earlier:
                raise InputError(f"{fault}; to change types in several steps, use `with graph.retyping():`")
        edit()
    _redeclare(graph, affected)


@contextmanager
def deferring(graph: Graph) -> Iterator[None]:
    context = graph.context
    outer, context.unchecked = context.unchecked, []
    try:
        yield
        edited = [node for node in context.unchecked if node in node.graph]
    finally:
        context.unchecked = outer
    if outer is not None:
        outer += edited
    elif context.find_fault is not None:
        affected = _with_descendants(edited, [value for node in edited for value in node.outputs])
        for fault in _faults(graph, affected).values():
            raise InputError(fault)
        _redeclare(graph, affected)


def port_fault(value: Value, port: Port) -> str | None:
    declared = port.declared.dtype
    if declared is None or value.dtype is None or value.dtype == declared:
        return None
    return f"the output {port.name!r} is declared as {port.declared}, and cannot be {value.type}"


def _fixed(known: Type) -> Type:
    """The type without its symbols. They are named after operands, so a change in them breaks nothing."""
    shape, elements = (x and tuple(n if isinstance(n, int) else None for n in x) for x in known[1:])
    return Type(known.dtype, shape, elements)


def _with_descendants(nodes: Iterable[Node], changed: Sequence[Value]) -> list[Node]:
    descendants: dict[Node, None] = {}
    pending = list(changed)
    while pending:
        value = pending.pop()
        for node in consumers(value, value.graph):
            if node not in descendants:
                descendants[node] = None
                pending += node.outputs
    return list(dict.fromkeys([*nodes, *descendants]))


def _graphs(graph: Graph, nodes: Sequence[Node]) -> list[Graph]:
    """The graphs whose outputs an edit of these nodes can reach."""
    return list(dict.fromkeys([graph, *(x for node in nodes for x in (node.graph, *node.subgraphs))]))


def _faults(graph: Graph, nodes: Sequence[Node]) -> dict[Node | tuple[Graph, str], str]:
    find_fault = graph.context.find_fault
    assert find_fault is not None
    faults: dict[Node | tuple[Graph, str], str] = {}
    for node in nodes:
        if fault := find_fault(node):
            faults[node] = fault
    for each in _graphs(graph, nodes):
        for value, port in zip(each.outputs, each.ports, strict=True):
            if _is_known(value) and (fault := port_fault(value, port)):
                faults[each, port.name] = f"{fault} unless set_outputs is given it"
    return faults


def _is_known(value: Value) -> bool:
    """An edit has inferred every type that it changed. The others are spared the time."""
    return value.is_typed or value.producer is None


def _redeclare(graph: Graph, nodes: Sequence[Node]) -> None:
    """Drop or correct what the file declares, where it no longer holds."""
    for value in (value for node in nodes for value in node.outputs):
        if value.declared.conflicts_with(value.type):
            value.declared, value.source = UNKNOWN, None
    for each in _graphs(graph, nodes):
        each.ports = tuple(
            port._replace(declared=Type(value.dtype, value.shape).refined_by(port.declared))
            if _is_known(value) and port.declared.conflicts_with(value.type) and not port_fault(value, port)
            else port
            for value, port in zip(each.outputs, each.ports, strict=True)
        )
