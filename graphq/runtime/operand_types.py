"""Operands that must have one type and do not: the commonest way for a rule to break a model."""

from graphq.dialects import operands_sharing_type
from graphq.errors import CheckError
from graphq.ir import Model, Node


def check_operand_types(model: Model) -> None:
    """Raise a `CheckError` at the first such node. It runs nothing, and passes over unknown types."""
    for node in model.graph.all_nodes():
        if len(node.inputs) > 1 and (clash := _clash(node, model)):
            makers = (node, *(value.producer for value in node.inputs if value))
            origin = next((maker.origin for maker in makers if maker and maker.origin), None)
            after = f" after {origin.made_by}," if origin else ""
            raise CheckError(f"invalid graph:{after} {node.op} node {node.label!r} mixes {clash}")


def _clash(node: Node, model: Model) -> str | None:
    count = len(node.inputs)
    unchecked = set(range(count))
    while unchecked:
        first = min(unchecked)
        group = {first, *operands_sharing_type(node.op, model.opsets, first, count)}
        unchecked -= group
        if len(group) > 1:
            operands = filter(None, (node.inputs[index] for index in group))
            names = sorted({value.dtype.name for value in operands if value.dtype is not None})
            if len(names) > 1:
                return " and ".join(names)
    return None
