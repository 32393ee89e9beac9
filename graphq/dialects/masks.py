"""Which values are attention masks, going by what the graph does with them and never by their names."""

from collections.abc import Callable, Iterator

from graphq.dialects import Trait, has_trait, standard_name
from graphq.ir import Model, Node, Value

MIN_PENALTY = 1e4
"""Older models mask a score with -10000, and newer ones with the least float."""

_KEEP_FLAGS = {"Add", "AddV2", "And", "Cast", "Concat", "Equal", "Greater", "Less", "Mul", "Not", "Or", "Sub"}
_KEEP_PENALTIES = {
    "Add",
    "AddV2",
    "Cast",
    "Clip",
    "Concat",
    "Max",
    "Min",
    "Mul",
    "Neg",
    "Sub",
    "Trilu",
    "Where",
}
_ADD_MASKS = ("Add", "Mul", "Where")
_PASS_MASKS_ON = (*_ADD_MASKS, "Cast", "Concat", "Min", "Sub", "Trilu")
_MASK_OPERANDS = {
    ("", "Attention"): (3,),
    ("com.microsoft", "Attention"): (3, 5),
    ("com.microsoft", "MultiHeadAttention"): (4, 5),
}


def is_mask(value: Value) -> bool:
    """Whether the value holds ones and zeros that say which positions a Softmax attends to."""
    for flags, node in _readers(value, _keeps_flags):
        if _is_mask_operand(flags, node) and flags.dtype is not None and flags.dtype.kind != "f":
            return True
        selects = standard_name(node.op) in ("Where", "Select", "SelectV2") and node.input(0) is flags
        scales = standard_name(node.op) == "Mul"
        if (selects or scales) and any(map(_is_penalty, node.dependencies)) and is_additive_mask(node.output):
            return True
    return False


def is_additive_mask(value: Value) -> bool:
    """Whether the value is added to the scores of a Softmax, so that minus infinity has a meaning in it."""
    return any(
        standard_name(node.op) in ("Softmax", "LogSoftmax") or _is_mask_operand(penalties, node)
        for penalties, node in _readers(value, _keeps_penalties)
    )


def masked_values(model: Model) -> set[Value]:
    """The values between a huge negative constant and a Softmax.

    They hold a mask even if no sample is padded.
    """
    nodes, masked = model.graph.all_nodes(), set[Value]()
    for node in nodes:
        name = standard_name(node.op)
        carries, may_add = name in _PASS_MASKS_ON or has_trait(node.op, Trait.MOVES_DATA), name in _ADD_MASKS
        if carries and any(x in masked or (may_add and _is_negative_penalty(x)) for x in node.dependencies):
            masked.update(node.outputs)
    reaching: set[Value] = set()
    for node in reversed(nodes):
        if standard_name(node.op) in ("Softmax", "LogSoftmax") or not reaching.isdisjoint(node.outputs):
            reaching.update(masked.intersection(node.dependencies))
    return reaching


def _is_negative_penalty(value: Value) -> bool:
    is_float = value.const is not None and value.const.dtype.kind == "f"
    return is_float and bool(value.numpy().min(initial=0) <= -MIN_PENALTY)


def _readers(start: Value, passes_on: Callable[[Value, Node], bool]) -> Iterator[tuple[Value, Node]]:
    """Each node that reads `start`, or what is made of it by the nodes that pass it on."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        for user in value.users:
            inner = (x for subgraph in user.subgraphs for x in subgraph.all_nodes() if value in x.inputs)
            for node in (user, *inner):
                yield value, node
                if passes_on(value, node):
                    pending += (x for x in node.outputs if x not in seen)
                    seen.update(node.outputs)


def _moves(value: Value, node: Node) -> bool:
    return has_trait(node.op, Trait.MOVES_DATA) and node.input(0) is value


def _keeps_flags(value: Value, node: Node) -> bool:
    if standard_name(node.op) not in _KEEP_FLAGS:
        return _moves(value, node)
    others = [x for x in node.dependencies if x is not value]
    if standard_name(node.op) in ("Greater", "Less") and any(x.const is None for x in others):
        return False  # a length, from which a mask is being made
    return all(_holds_flags(x) for x in others if x.const is not None)


def _keeps_penalties(value: Value, node: Node) -> bool:
    return standard_name(node.op) in _KEEP_PENALTIES or _moves(value, node)


def _holds_flags(constant: Value) -> bool:
    magnitudes = abs(constant.numpy().astype(float)) if constant.dtype != object else None
    return magnitudes is not None and bool(((magnitudes == 0) | (magnitudes == 1)).all())


def _is_penalty(value: Value) -> bool:
    while value.producer is not None and value.const is None:
        if not value.producer.is_op("Cast", "Expand", "Identity"):
            return False
        value = value.producer.input(0)
    if value.const is None or value.const.dtype.kind != "f":
        return False
    return bool(abs(value.numpy()).max(initial=0) >= MIN_PENALTY)


def _is_mask_operand(value: Value, node: Node) -> bool:
    return any(node.optional_input(index) is value for index in _MASK_OPERANDS.get(node.op, ()))
