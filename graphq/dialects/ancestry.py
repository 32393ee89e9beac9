"""What a value is computed from."""

from collections.abc import Callable, Iterable

from graphq.dialects import Trait, has_trait, standard_name
from graphq.ir import Node, Value


def ancestors(values: Iterable[Value], through: Callable[[Node], bool] = lambda _: True) -> set[Value]:
    """The values, and all that they are computed from by nodes that `through` accepts."""
    seen = set(values)
    pending = list(seen)
    while pending:
        if (node := pending.pop().producer) is not None and through(node):
            pending += (new := [x for x in node.dependencies if x not in seen])
            seen.update(new)
    return seen


def is_layout(node: Node) -> bool:
    """Whether the node only moves, joins or converts elements."""
    return has_trait(node.op, Trait.MOVES_DATA) or standard_name(node.op) in ("Cast", "Concat", "ConcatV2")
