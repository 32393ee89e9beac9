"""Relu and Clip, as one operator with two limits."""

import math

from graphq.dialects import attribute
from graphq.ir import Node
from graphq.rewrite import Pattern, op, v


def clamp(operand: Pattern) -> Pattern:
    limit = v._.constant().optional()
    return op.Relu(operand) | op.Clip(operand, limit, limit, **v._)


def clamp_limits(node: Node) -> tuple[float, float]:
    if node.is_op("Relu"):
        return 0, math.inf
    if attribute(node, "min") is not None:  # before opset 11
        return attribute(node, "min"), attribute(node, "max")
    low, high = node.optional_input(1), node.optional_input(2)
    return low.numpy().item() if low else -math.inf, high.numpy().item() if high else math.inf
