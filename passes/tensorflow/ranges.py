"""The range that a quantizer is asked for: QuantizeV2 for floats, Requantize for 32-bit results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.ir import Graph, Model, Node, Value
from graphq.numerics import LOSSY
from graphq.numerics.tf_eightbit import LARGEST_OVERSHOOT, Range
from graphq.passes.tensorflow.codes import Coded, add, builder_at, constant_range, range_constants, stem_of
from graphq.pipeline import Pass
from graphq.rewrite import Builder

QUANTIZERS = ("QuantizeV2", "Requantize")
RECTIFIERS = ("QuantizedRelu", "QuantizedRelu6")


def checked_range(what: str, ends: Sequence[float]) -> Range:
    if np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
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
    return node.is_op(*QUANTIZERS, domain=DOMAIN) and constant_range(*wanted_range(node)) is None


def sole_reader(node: Node) -> Node | None:
    """The one node that reads this one's codes and their range."""
    reader = node.output.sole_user
    return reader if all(value.sole_user is reader for value in Coded.made_by(node)) else None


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


class RefineMeasuredRanges(Pass):
    """Fit each range that is still measured to the node that reads the codes."""

    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        changed = False
        for node in filter(_is_as_measured, model.graph.nodes):
            b, reader = builder_at(node, self.name), sole_reader(node)
            if reader is not None and reader.op.name in RECTIFIERS:
                ends = _from_zero(b, node)
            elif reader is not None and reader.op.name == "QuantizedBiasAdd":
                ends = _before_bias(b, node, reader) or _coarse(b, node)
            else:
                continue
            b.commit(*ends)
            set_range(node, *ends)
            changed = True
        return changed


def _is_as_measured(node: Node) -> bool:
    measures = ("Min", "RequantizationRange")
    return is_measured(node) and wanted_range(node)[0].made_by(*measures, domain=DOMAIN) is not None


def _from_zero(b: Builder, quantizer: Node) -> tuple[Value, Value]:
    """A Relu has no use for codes below zero, and without them the steps are finer."""
    stem, (low, high) = stem_of(quantizer), wanted_range(quantizer)
    if quantizer.op.name == "Requantize":
        floor = add(b, f"{stem}_least_max", "Mul", low, np.float32(-1 / LARGEST_OVERSHOOT)).output
        high = add(b, f"{stem}_relu_max", "Maximum", high, floor).output
    return b.constant(np.float32(0), hint=f"{stem}_relu_min"), high


def _before_bias(b: Builder, quantizer: Node, bias_add: Node) -> tuple[Value, Value] | None:
    """If the sum's range is fixed, a value further outside it than the bias reaches is cut off anyway."""
    after, bias = sole_reader(bias_add), constant_range(bias_add.input(4), bias_add.input(5))
    if after is None or after.op.name != "Requantize" or bias is None:
        return None
    if (total := constant_range(*wanted_range(after))) is None:
        return None
    span = Range.aligned(float(total.low - bias.high), float(total.high - bias.low))
    return range_constants(b, quantizer.name, span)


def _coarse(b: Builder, quantizer: Node) -> tuple[Value, Value]:
    """Each end moves out by about a sixteenth, to a number of five significant bits.

    One float32 in seven, as its largest bound, makes QuantizedBiasAdd shift every sum by several
    steps. None so short does. The product below has room for just five bits of the end beyond `shift`.
    """
    stem, shift = stem_of(quantizer), np.float32(2**19)
    factors = [b.constant(x, hint=f"{stem}_factor") for x in (shift + np.float32(1 + 1 / 16), shift)]

    def coarse(name: str, end: Value) -> Value:
        products = (add(b, f"{stem}_scaled_{name}", "Mul", end, factor).output for factor in factors)
        return add(b, f"{stem}_coarse_{name}", "Sub", *products).output

    low, high = wanted_range(quantizer)
    return coarse("min", low), coarse("max", high)
