"""Einsum with a stored operand."""

import math

import numpy as np

from graphq.ir import LazyTensor, Node, Value
from graphq.layers.base import Layer, WeightView, register_layer
from graphq.rewrite import Builder


@register_layer
class Einsum(Layer):
    """A weight's channels lie along the longest of its axes that are not summed over."""

    ops = ("Einsum",)

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        operands, result = _subscripts(node)
        views = []
        for index, letters in enumerate(operands):
            if (view := WeightView.at(node, index, -1)) is not None and len(view.shape) > 1:
                named = letters if len(letters) == len(view.shape) else ""  # an ellipsis hides some
                kept = [axis for axis, letter in enumerate(named) if letter in result]
                views.append(WeightView.at(node, index, max(kept, key=view.shape.__getitem__, default=-1)))
        weights = tuple(filter(None, views))
        return cls(node, weights) if 0 < len(weights) < len(node.inputs) else None

    @property
    def input_index(self) -> int:
        return min(set(range(len(self.node.inputs))) - {view.index for view in self.weights})

    def standard_form(self, b: Builder) -> Value | None:
        """A MatMul, if each axis of the weight is either summed with one of the input, or a result's."""
        (operands, result), x, view = _subscripts(self.node), self.input, self.weight
        if len(operands) != 2 or x.shape is None:
            return None
        own, weight = operands[self.input_index], operands[view.index]
        hidden = "".join(map(str, range(len(x.shape) - len(own.replace("...", "")))))
        own, result = own.replace("...", hidden), result.replace("...", hidden)
        summed, rows = [x for x in own if x in weight], [x for x in own if x not in weight]
        columns = [x for x in result if x in weight]
        are_distinct = len(set(own)) == len(x.shape) == len(own) and len(set(weight)) == len(weight)
        is_product = sorted(summed + columns) == sorted(weight) and sorted(rows + columns) == sorted(result)
        if not (are_distinct and is_product and summed and columns):
            return None
        sizes = dict(zip(weight, view.shape, strict=True))
        if any(x.shape[own.index(letter)] != sizes[letter] for letter in summed):
            return None  # it broadcasts, or might
        width, kept = math.prod(sizes[letter] for letter in summed), [0] * len(rows)
        if len(weight) == 2:
            matrix = _arranged(b, view.operand, weight, summed + columns)
        elif view.is_private and view.operand.dtype == np.float32:
            perm, shape = [*map(weight.index, summed + columns)], (width, view.tensor.size // width)
            flat = LazyTensor(np.float32, shape, lambda: view.numpy().transpose(perm).reshape(shape))
            matrix = b.constant(flat, hint=view.stored.name)
        else:
            return None
        x = _arranged(b, x, own, rows + summed)
        product = b.MatMul(b.Reshape(x, [*kept, width]) if len(summed) > 1 else x, matrix)
        if len(columns) > 1:
            product = b.Reshape(product, kept + [sizes[letter] for letter in columns])
        return _arranged(b, product, "".join(rows + columns), list(result))


def _subscripts(node: Node) -> tuple[list[str], str]:
    """The subscripts of the operands and of the result, which by default has the letters that occur once."""
    operands, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in operands if letter.isalpha() and operands.count(letter) == 1)
        result = "..." * ("..." in operands) + "".join(once)
    return operands.split(","), result


def _arranged(b: Builder, value: Value, letters: str, order: list[str]) -> Value:
    return value if list(letters) == order else b.Transpose(value, perm=[*map(letters.index, order)])
