"""The range that a quantizer is asked for: QuantizeV2 for floats, Requantize for 32-bit results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.ir import Graph, Model, Node, Value
from graphq.numerics import LOSSY, steps
from graphq.numerics.tf_eightbit import LARGEST_OVERSHOOT, Range
from graphq.passes.tensorflow.codes import Coded, add, constant_range, stem_of, tf
from graphq.pipeline import Pass
from graphq.rewrite import Builder, Rewrite, Skip, rule, v

QUANTIZERS = ("QuantizeV2", "Requantize")


def checked_range(what: str, ends: tuple[float, float]) -> Range:
    if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise InputError(f"the {what} must be a finite minimum and a greater maximum, not {list(ends)}")
    return Range.of(*ends)


def wanted_range(quantizer: Node) -> tuple[Value, Value]:
    """Both kinds take it as their last two operands."""
    low, high = quantizer.dependencies[-2:]
    return low, high


def is_measured(node: Node) -> bool:
    """Whether the node is a quantizer whose range is found anew on every run."""
    return node.is_op(*QUANTIZERS, domain=DOMAIN) and constant_range(*wanted_range(node)) is None


def with_range(b: Builder, quantizer: Node, low: Value, high: Value) -> Coded:
    return Coded.made_by(like(b, quantizer, *quantizer.dependencies[:-2], low, high))


def like(b: Builder, node: Node, *operands: Value) -> Node:
    twin = b.like(node, *operands)
    twin.name = node.name
    return twin


def sole_reader(coded: Coded) -> Node | None:
    """The one node that reads the codes and their range."""
    reader = coded.codes.sole_user
    return reader if all(value.sole_user is reader for value in coded) else None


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


def named_ends(graph: Graph, stem: str, span: Range) -> tuple[Value, Value]:
    """Constants under the names by which scripts look for them."""
    return graph.constant(span.low, f"{stem}_min_value"), graph.constant(span.high, f"{stem}_max_value")


def set_range(quantizer: Node, low: Value, high: Value) -> None:
    before = wanted_range(quantizer)
    quantizer.graph.set_inputs(quantizer, [*quantizer.inputs[:-2], low, high])
    quantizer.graph.sweep(before, lambda node: True)


def _measuring_quantizer(b: Builder, coded: Coded) -> Node | Skip:
    """The quantizer that feeds the root, if its range may change without anything else noticing."""
    source = coded.codes.made_by(*QUANTIZERS, domain=DOMAIN)
    if source is None or Coded.made_by(source) != coded or sole_reader(coded) is None:
        return Skip("the codes do not come from a quantizer that only this node reads")
    if not wanted_range(source)[0].made_by("Min", "RequantizationRange", domain=DOMAIN):
        return Skip("the range is not as measured")
    if any(value.is_output for value in b.root.outputs):
        return Skip("the codes are an output, and would change")
    return source


@rule(tf.any_of("QuantizedRelu", "QuantizedRelu6")(v.codes, v.low, v.high), keeps=steps(1))
def spend_no_codes_on_negatives(b: Builder, codes: Value, low: Value, high: Value) -> Sequence[Value] | Skip:
    """A quantizer that only a Relu reads may start its range at zero, which leaves finer steps above it."""
    source = _measuring_quantizer(b, Coded(codes, low, high))
    if isinstance(source, Skip):
        return source
    stem, (least, greatest) = stem_of(source), wanted_range(source)
    if source.op.name == "Requantize":
        floor = add(b, f"{stem}_least_max", "Mul", least, np.float32(-1 / LARGEST_OVERSHOOT)).output
        greatest = add(b, f"{stem}_relu_max", "Maximum", greatest, floor).output
    zero = b.constant(np.float32(0), hint=f"{stem}_relu_min")
    return like(b, b.root, *with_range(b, source, zero, greatest)).outputs


@rule(tf.QuantizedBiasAdd(v.codes, v.bias, v.low, v.high, v.bias_low, v.bias_high, **v._), keeps=steps(1))
def avoid_bias_add_shift(
    b: Builder, codes: Value, bias: Value, low: Value, high: Value, bias_low: Value, bias_high: Value
) -> Sequence[Value] | Skip:
    """Each end x of the range before a QuantizedBiasAdd becomes 2 / (2 / x), which is at most one ulp away.

    TensorFlow shifts every sum by several steps unless x * (1 / x) is 1 in float32 for the largest
    end, and for such a quotient it always is. With 1 for 2, TensorFlow would simplify it away.
    """
    source = _measuring_quantizer(b, Coded(codes, low, high))
    if isinstance(source, Skip):
        return source
    stem = stem_of(source)
    two, ends = b.constant(np.float32(2), hint=f"{stem}_two"), []
    for name, end in zip(("min", "max"), wanted_range(source), strict=True):
        inverse = add(b, f"{stem}_inverse_{name}", "RealDiv", two, end).output
        ends.append(add(b, f"{stem}_invertible_{name}", "RealDiv", two, inverse).output)
    coded = with_range(b, source, *ends)
    return like(b, b.root, coded.codes, bias, coded.low, coded.high, bias_low, bias_high).outputs


def refine_measured_ranges() -> Rewrite:
    return Rewrite(spend_no_codes_on_negatives, avoid_bias_add_shift, name="refine-measured-ranges")
