"""Gather, where it reads rows of an embedding table."""

from graphq.ir import Node
from graphq.layers.base import Layer, WeightView, register_layer

_MIN_ROWS, _MIN_WIDTH = 16, 8
"""Below these, a scale for each row takes back what the integers save."""


@register_layer
class Lookup(Layer):
    """The table's rows count as its channels, as they do in an output layer that is tied to it."""

    ops = ("Gather",)

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        table = WeightView.at(node, 0, 0)
        if table is None or table.stored is not table.operand or node.attrs.get("axis", 0):
            return None
        match table.shape:
            case (rows, width) if rows >= _MIN_ROWS and width >= _MIN_WIDTH:
                return cls(node, (table,))
        return None

    def positions(self, input_shape: tuple[int, ...]) -> float:
        return 0
