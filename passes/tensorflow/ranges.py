"""The range that a quantizer is asked for: QuantizeV2 for floats, Requantize for 32-bit results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.ir import Graph, Model, Node, Value
from graphq.numerics import LOSSY
from graphq.numerics.tf_eightbit import Range
from graphq.passes.tensorflow.tensors import QuantizedTensor, constant_range
from graphq.pipeline import Pass

QUANTIZERS = ("QuantizeV2", "Requantize")
RECTIFIERS = ("QuantizedRelu", "QuantizedRelu6")


def checked_range(what: str, ends: Sequence[float]) -> Range:
    array = np.asarray(ends)
    if array.shape != (2,) or array.dtype.kind not in "iuf" or not -np.inf < ends[0] < ends[1] < np.inf:
        raise InputError(f"the {what} must be a finite minimum and a greater maximum, not {ends}")
    return Range.of(*ends)


def named_ends(graph: Graph, stem: str, span: Range) -> tuple[Value, Value]:
    """Constants under the names by which scripts look for them."""
    return graph.constant(span.low, f"{stem}_min_value"), graph.constant(span.high, f"{stem}_max_value")


def wanted_range(quantizer: Node) -> tuple[Value, Value]:
    """Both kinds take it as their last two operands."""
    low, high = quantizer.dependencies[-2:]
    return low, high


def set_range(quantizer: Node, low: Value, high: Value) -> None:
    before = wanted_range(quantizer)
    quantizer.graph.set_inputs(quantizer, [*quantizer.inputs[:-2], low, high])
    quantizer.graph.sweep(before, lambda node: True)


def is_measured(node: Node) -> bool:
    """Whether the node is a quantizer whose range is found anew on every run."""
    is_quantizer = node.is_op(*QUANTIZERS, domain=DOMAIN) and len(node.inputs) >= 3
    return is_quantizer and constant_range(*wanted_range(node)) is None


def sole_reader(node: Node) -> Node | None:
    """The one node that reads this one's quantized result and its range."""
    reader = node.output.sole_user
    return reader if all(value.sole_user is reader for value in QuantizedTensor.made_by(node)) else None


@dataclass
class UseFallbackRange(Pass):
    """One fixed range in place of every RequantizationRange. It is widened to hold zero."""

    fallback_range: tuple[float, float]
    keeps = LOSSY

    def __post_init__(self) -> None:
        checked_range("fallback range", self.fallback_range)

    def apply(self, model: Model) -> bool:
        graph = model.graph
        measuring = [node for node in graph.nodes if node.op.name == "Requantize" and is_measured(node)]
        if not measuring:
            return False
        ends = named_ends(graph, "fallback_quantization", Range.covering(*self.fallback_range))
        for node in measuring:
            set_range(node, *ends)
        return True
