"""The gain and bias of a normalization, into which a layer's channel scales and shifts fold for free."""

from graphq.ir import Node, Value


def foldable_gain(value: Value, readers: list[Node]) -> tuple[tuple[Node, int], tuple[Node, int]] | None:
    """The operands that hold the gain and the bias with which `value` ends, if only `readers` see it."""
    while _only_read_by(value, readers) and (node := value.producer) is not None:
        if node.is_op("LayerNormalization") and node.output is value:
            return (
                ((node, 1), (node, 2))
                if all(_is_vector(node.optional_input(i), value) for i in (1, 2))
                else None
            )
        if node.is_op("Add") and (bias := _vector_operand(node)) is not None:
            scaled = node.input(1 - bias)
            product = scaled.made_by("Mul") if scaled.sole_user is node else None
            gain = _vector_operand(product) if product else None
            return None if product is None or gain is None else ((product, gain), (node, bias))
        if not (node.is_op("Reshape", "Flatten") and _width(node.input(0)) == _width(value) is not None):
            break
        value, readers = node.input(0), [node]
    return None


def _only_read_by(value: Value, readers: list[Node]) -> bool:
    return not value.is_output and all(user in readers or user.is_op("Shape") for user in value.users)


def _vector_operand(node: Node) -> int | None:
    return next((index for index in (0, 1) if _is_vector(node.input(index), node.output)), None)


def _is_vector(operand: Value | None, result: Value) -> bool:
    return operand is not None and operand.const is not None and operand.shape == (_width(result),)


def _width(value: Value) -> int | None:
    return value.shape[-1] if value.shape and isinstance(value.shape[-1], int) else None
