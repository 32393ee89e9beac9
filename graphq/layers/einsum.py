"""Einsum with a stored operand."""

from graphq.ir import Node
from graphq.layers.base import Layer, WeightView, register_layer


@register_layer
class Einsum(Layer):
    """A weight's channels lie along the longest of its axes that are not summed over."""

    ops = ("Einsum",)

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        operands, _, result = node.attrs["equation"].replace(" ", "").partition("->")
        views = []
        for index, letters in enumerate(operands.split(",")):
            if (view := WeightView.at(node, index, -1)) is not None and len(view.shape) > 1:
                named = letters if len(letters) == len(view.shape) else ""  # an ellipsis hides some
                kept = [axis for axis, letter in enumerate(named) if letter in result]
                views.append(WeightView.at(node, index, max(kept, key=view.shape.__getitem__, default=-1)))
        weights = tuple(filter(None, views))
        return cls(node, weights) if 0 < len(weights) < len(node.inputs) else None

    @property
    def input_index(self) -> int:
        return min(set(range(len(self.node.inputs))) - {view.index for view in self.weights})
