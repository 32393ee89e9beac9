"""Constants that take less room: as eight-bit integers, or as floats with few distinct values."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.ir import Array, LazyTensor, Model, Node, Tensor, Value
from graphq.numerics import LOSSY
from graphq.numerics.tf_eightbit import Range, round_balanced, round_to_buckets
from graphq.passes.tensorflow.tensors import QuantizedTensor, add, builder_at, dequantize, extremes, stored
from graphq.pipeline import Pass
from graphq.progress import progress
from graphq.rewrite import Builder

_READERS_OF_RANGES = ("Dequantize", "Quantize", "Requantiz")


def store(
    b: Builder, value: Value, tensor: Tensor, span: Range, mode: str, *, balance: bool
) -> QuantizedTensor:
    summed = _summed_axes(value) if balance else None

    def integers() -> Array:
        if summed is None:
            return span.quantize(tensor.numpy(), mode)
        return round_balanced(span.positions(tensor.numpy(), mode), summed)

    return stored(b, value.name, tensor.shape, span, integers)


def _summed_axes(value: Value) -> tuple[int, ...] | None:
    """The axes over which a layer adds up its weights, if only layers that agree read them."""
    found: set[tuple[int, ...] | None] = set()
    for operand, node in _uses(value):
        if node.optional_input(1) is not operand:
            return None
        if node.op.name == "MatMul":
            found.add((int(attribute(node, "transpose_b")),))
        else:
            found.add({"Conv2D": (0, 1, 2), "DepthwiseConv2dNative": (0, 1)}.get(node.op.name))
    return found.pop() if len(found) == 1 else None


def _uses(value: Value) -> Iterator[tuple[Value, Node]]:
    """Each reader, looking through Identity nodes, with the value as that reader knows it."""
    pending = [value]
    while pending:
        operand = pending.pop()
        for node in operand.users:
            if node.op.name == "Identity":
                pending.append(node.output)
            else:
                yield operand, node


class _ReplaceFloatConstants(Pass):
    keeps = LOSSY

    @abstractmethod
    def replacement(self, b: Builder, value: Value, tensor: Tensor, span: Range) -> Value: ...

    def apply(self, model: Model) -> bool:
        if model.format != "graphdef":
            return False
        graph, changed = model.graph, False
        constants = [(value, value.const) for value in graph.constants]
        constants += [
            (x.output, x.attrs.get("value")) for x in graph.nodes if x.is_op("Const", domain=DOMAIN)
        ]
        for value, tensor in progress(constants, "Shrinking weights"):
            if tensor is None or tensor.dtype != np.float32 or _is_a_range(value):
                continue
            if (ends := extremes(tensor)) is not None:
                b = Builder(value.producer, self.name) if value.producer else builder_at(value, self.name)
                new = self.replacement(b, value, tensor, Range.of(*ends))
                if new is not value:
                    b.replace([value], [new])
                    changed = True
        return changed


def _is_a_range(value: Value) -> bool:
    """An end of the range of something that is quantized already."""
    return any(x.op.name.startswith(_READERS_OF_RANGES) and x.input(0) is not value for x in value.users)


@dataclass
class StoreWeightsAsCodes(_ReplaceFloatConstants):
    """Each float32 constant becomes eight-bit integers and a Dequantize that bears its name."""

    balance: bool = True

    def replacement(self, b: Builder, value: Value, tensor: Tensor, span: Range) -> Value:
        qtensor = store(b, value, tensor, span, "MIN_COMBINED", balance=self.balance)
        return dequantize(b, value.name, qtensor, "MIN_COMBINED")


@dataclass
class RoundWeightsToBuckets(_ReplaceFloatConstants):
    """Each float32 constant keeps its type, and at most 2^bitdepth distinct values."""

    bitdepth: int = 8

    def __post_init__(self) -> None:
        if not 1 <= self.bitdepth <= 32:
            raise InputError(f"bitdepth must be from 1 to 32, not {self.bitdepth}")

    def replacement(self, b: Builder, value: Value, tensor: Tensor, span: Range) -> Value:
        if span.low == span.high:
            return value
        count = 2**self.bitdepth
        rounded = LazyTensor(np.float32, tensor.shape, lambda: round_to_buckets(tensor.numpy(), count))
        if value.producer is None:
            return b.constant(rounded)
        return add(b, value.name, "Const", dtype=np.float32, value=rounded).output
