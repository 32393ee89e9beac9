"""What the graphs of one model share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from graphq.ir.node import Node, Op
from graphq.ir.types import UNKNOWN, Type

if TYPE_CHECKING:
    from graphq.ir.graph import Graph


@dataclass(eq=False)
class Function:
    """A model-local operator, defined by a graph that has its own opsets."""

    op: Op
    overload: str
    graph: Graph
    source: Any = None


def _infer_nothing(node: Node) -> Sequence[Type]:
    return [UNKNOWN] * len(node.outputs)


@dataclass
class Context:
    """What a graph shares with its subgraphs."""

    opsets: dict[str, int] = field(default_factory=dict)
    infer: Callable[[Node], Sequence[Type]] = _infer_nothing
    """The types of a node's results, given those of its operands."""
    names: dict[str, int] = field(default_factory=dict)
    """Each name in use, with the last suffix tried after it."""
    editor: str = ""
    """The name of the running pass, which `Graph.add` records as a node's origin."""
    functions: list[Function] = field(default_factory=list)
    """The model's local functions."""
    find_fault: Callable[[Node], str | None] | None = None
    """Why the format would refuse a node. Without it, edits are checked for their structure only."""
    unchecked: list[Node] | None = None
    """Inside `Graph.retyping`, the nodes whose types are yet to be checked."""

    def callee(self, node: Node) -> Function | None:
        """The local function that a node calls, if it is a call."""
        overload = getattr(node.source, "overload", "")
        return next((x for x in self.functions if x.op == node.op and x.overload == overload), None)

    def fresh_name(self, hint: str) -> str:
        name = hint
        while name in self.names:
            self.names[hint] += 1
            name = f"{hint}_{self.names[hint]}"
        self.names[name] = 0
        return name

    def copy(self) -> Context:
        opsets, names, functions = dict(self.opsets), dict(self.names), list(self.functions)
        return replace(self, opsets=opsets, names=names, functions=functions, editor="", unchecked=None)
