"""Finding the path from the product of queries and keys, through a Softmax, to the product with the values.

The normalizing rules fire only on such a path, so they leave the rest of a model alone.
"""

from graphq.ir import Node, Value
from graphq.passes.fuse.sizes import FLOATS, dims, enlarges

_PASSING = {
    **dict.fromkeys(("Cast", "Clip", "Div", "Reshape", "Softmax", "Sub", "Tanh"), (0,)),
    **dict.fromkeys(("Add", "Max", "Mul"), (0, 1)),
    "Where": (1, 2),
}
"""The operators on the path, and the operands through which it may lead."""

_MAX_LENGTH = 16


def path_through(value: Value) -> list[Value]:
    """The values on the path, the first product first; or none if this value is on no such path."""
    last = value
    for _ in range(_MAX_LENGTH):
        if (reader := _reader(last)) is None:
            break
        if _is_product(reader):
            path = _path_to(last, _MAX_LENGTH) if reader.input(0) is last else []
            is_attention = sum(each.made_by("Softmax") is not None for each in path) == 1
            return path if is_attention and value in path else []
        if not reader.is_op(*_PASSING):
            break
        last = reader.output
    return []


def is_score(value: Value) -> bool:
    """Whether the value holds a block's scores or weights, and only the next step reads it."""
    return bool(path_through(value))


def _reader(value: Value) -> Node | None:
    """The only reader, apart from Shape and from the IsNaN with which PyTorch finds fully masked rows."""
    readers = [node for node in value.users if not node.is_op("IsNaN", "Shape")]
    return readers[0] if len(readers) == 1 and not value.is_output else None


def _is_product(node: Node) -> bool:
    if not node.is_op("MatMul") or node.input(1).const is not None or node.output.dtype not in FLOATS:
        return False
    return node.input(0).rank == node.input(1).rank and node.output.rank in (3, 4)


def _path_to(value: Value, length: int) -> list[Value]:
    """Where a bias is a product too, the earlier operand counts as the scores."""
    node = value.producer
    if node is None or not length or _reader(value) is None:
        return []
    if _is_product(node):
        return [value]
    for index in _PASSING[node.op.name] if node.is_op(*_PASSING) else ():
        if (operand := node.optional_input(index)) and (path := _path_to(operand, length - 1)):
            if node.is_op("Reshape"):
                fits = dims(value)[-2:] == dims(path[0])[-2:]
            else:
                fits = not enlarges(dims(operand), dims(value))
            return [*path, value] if fits else []
    return []
