"""An eight-bit tensor is three values. Patterns here find them, and builders make them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.tf import DOMAIN, QUINT8
from graphq.ir import Array, LazyTensor, Node, Op, Tensor, Value
from graphq.numerics import LOSSY
from graphq.numerics.tf_eightbit import Range
from graphq.rewrite import Builder, Pattern, Rewrite, Rule, op, v
from graphq.rewrite.builder import Input
from graphq.rewrite.editing import producer

tf = op[DOMAIN]

MIN_FIRST = "MIN_FIRST"


class QuantizedTensor(NamedTuple):
    integers: Value
    low: Value
    high: Value

    @classmethod
    def made_by(cls, node: Node) -> QuantizedTensor:
        return cls(*node.outputs[:3])

    @classmethod
    def behind(cls, dequantized: Value) -> QuantizedTensor:
        return cls(*producer(dequantized).dependencies[:3])


def dequantized(name: str) -> Pattern:
    """Matches a Dequantize of quint8 values, and captures its float result."""
    return tf.Dequantize(v._.dtype(QUINT8), v._, v._, mode=MIN_FIRST).named(name)


def is_dequantized(value: Value) -> bool:
    node = value.made_by("Dequantize", domain=DOMAIN)
    return node is not None and attribute(node, "mode") == MIN_FIRST and node.input(0).dtype == QUINT8


def constant_range(low: Value, high: Value) -> Range | None:
    known = all(end.const is not None and end.const.size == 1 for end in (low, high))
    return Range.of(low.numpy(), high.numpy()) if known else None


def extremes(tensor: Tensor) -> tuple[float, float] | None:
    """The least and the greatest value. None if the tensor is empty, or holds NaN or an infinity."""
    if not tensor.size:
        return None
    array = tensor.numpy()
    low, high = float(array.min()), float(array.max())
    return (low, high) if high - low <= float(np.finfo(np.float32).max) else None


def stem_of(node: Node) -> str:
    """What the names of the nodes that one float node turns into start with."""
    return node.name.partition("_eightbit")[0] + "_eightbit"


def lossy_rewrite(name: str, *rules: Rule) -> Rewrite:
    """A lossy pass of these rules.

    Each of these rules keeps to a step, but later layers amplify that by an amount that nothing bounds.
    """
    rewrite = Rewrite(*rules, name=name)
    rewrite.keeps = LOSSY
    return rewrite


def builder_at(item: Node | Value, made_by: str) -> Builder:
    """A builder for nodes beside a node, a constant or an input. They get its device, but not its waits."""
    return Builder(Node(item.graph, Op(DOMAIN, "NoOp"), (), {}, (), item.name), made_by)


def add(b: Builder, name: str, operator: str, *inputs: Input, **attrs: Any) -> Node:
    """Stage a node under a name of our choosing: users feed and fetch tensors by them."""
    node = b.node(Op(DOMAIN, operator), *inputs, **attrs)
    node.name = name
    return node


def dequantize(b: Builder, name: str, qtensor: QuantizedTensor, mode: str = MIN_FIRST) -> Value:
    return add(b, name, "Dequantize", *qtensor, mode=mode).output


def range_constants(b: Builder, stem: str, span: Range) -> tuple[Value, Value]:
    return b.constant(span.low, hint=f"{stem}_min"), b.constant(span.high, hint=f"{stem}_max")


def stored(
    b: Builder, name: str, shape: tuple[int, ...], span: Range, integers: Callable[[], Array]
) -> QuantizedTensor:
    """Constants for a tensor that is quantized ahead of time. Its integers are computed on demand."""
    tensor = LazyTensor(QUINT8, shape, lambda: np.asarray(integers(), np.uint8).view(QUINT8))
    return QuantizedTensor(b.constant(tensor, hint=f"{name}_quint8_const"), *range_constants(b, name, span))
