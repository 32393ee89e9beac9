"""The ranges that training learned become those of real quantizers."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.tf import DOMAIN, QUINT8
from graphq.ir import Array, Node, Value
from graphq.numerics import ROUNDING, steps
from graphq.numerics.fake_quant import NudgedRange, fake_quant, nudge
from graphq.numerics.tf_eightbit import QMAX, Range
from graphq.passes.tensorflow.ranges import QUANTIZERS, sole_reader
from graphq.passes.tensorflow.tensors import (
    MIN_FIRST,
    QuantizedTensor,
    constant_range,
    dequantize,
    dequantized,
    lossy_rewrite,
    range_constants,
    stem_of,
    stored,
    tf,
)
from graphq.rewrite import Builder, Pattern, Rewrite, Skip, rule, v
from graphq.rewrite.editing import producer

_ARGS, _VARS = "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"

_COMMUTE_WITH_ROUNDING = ("QuantizedMaxPool", "QuantizedRelu", "QuantizedRelu6", "QuantizedReshape")


def _fake_quantized(operand: Pattern) -> Pattern:
    end = v._.constant()
    return tf.FakeQuantWithMinMaxVars(operand, end, end, **v._) | tf.FakeQuantWithMinMaxArgs(operand, **v._)


def _nudged_range(node: Node) -> NudgedRange | None:
    if node.is_op(_ARGS, domain=DOMAIN):
        ends: Range | None = Range.of(attribute(node, "min"), attribute(node, "max"))
    else:
        ends = constant_range(node.input(1), node.input(2)) if node.is_op(_VARS, domain=DOMAIN) else None
    if ends is None or not -np.inf < ends.low < ends.high < np.inf:
        return None
    return nudge(*ends, attribute(node, "num_bits"), attribute(node, "narrow_range"))


def learned_range(node: Node) -> Range | None:
    """The eight-bit range that represents every value that a FakeQuant can give, if there is one."""
    nudged = _nudged_range(node)
    if nudged is None or nudged.greatest > QMAX:
        return None
    return Range.covering(*(float((end - nudged.zero_point) * nudged.scale) for end in (0, QMAX)))


def _snapped(node: Node, x: Array) -> Array:
    ends = [end.numpy() for end in node.dependencies[1:]] or [attribute(node, "min"), attribute(node, "max")]
    return fake_quant(x, ends[0], ends[1], attribute(node, "num_bits"), attribute(node, "narrow_range"))


@rule(
    _fake_quantized(v.x.constant())
    | tf.FakeQuantWithMinMaxVarsPerChannel(v.x.constant(), v._.constant(), v._.constant(), **v._),
    keeps=ROUNDING,
)
def fold_fake_quant_on_weights(b: Builder, x: Value) -> Value:
    """FakeQuant(constant) = Dequantize(q), or a float constant where eight bits cannot hold it."""
    snapped, span = _snapped(b.root, x.numpy()), learned_range(b.root)
    if span is None:
        return b.constant(snapped)
    return dequantize(b, b.root.name, stored(b, x.name, snapped.shape, span, partial(span.quantize, snapped)))


@rule(_fake_quantized(dequantized("x").single_use()), keeps=steps(1))
def absorb_fake_quant(b: Builder, x: Value) -> Value | Skip:
    """FakeQuant(Dequantize(Relu(Requantize(y)))) = Dequantize(Relu(Requantize(y, the learned range)))

    Rounding commutes with whatever only selects or moves values, if nothing else reads those.
    """
    span = _full_range(b.root)
    if span is None:
        return Skip("it does not have exactly 256 levels, or its range is narrower than QuantizeV2 allows")
    qtensor, between = QuantizedTensor.behind(x), []
    while (node := qtensor.integers.made_by(*_COMMUTE_WITH_ROUNDING, domain=DOMAIN)) and _owns(node, qtensor):
        between.append(node)
        qtensor = QuantizedTensor(node.input(0), *node.dependencies[-2:])
    stem = stem_of(b.root)
    if (source := qtensor.integers.made_by(*QUANTIZERS, domain=DOMAIN)) and _owns(source, qtensor):
        ends = range_constants(b, stem, span)
        qtensor = QuantizedTensor.made_by(_like(b, source, *source.dependencies[:-2], *ends))
    elif qtensor.integers.const is not None and (old := constant_range(qtensor.low, qtensor.high)):
        snapped = _snapped(b.root, old.dequantize(qtensor.integers.numpy()))
        qtensor = stored(b, stem, snapped.shape, span, partial(span.quantize, snapped))
        ends = qtensor.low, qtensor.high
    else:
        return Skip("no quantizer before it can take its range")
    for node in reversed(between):
        qtensor = QuantizedTensor.made_by(
            _like(b, node, qtensor.integers, *node.dependencies[1:-2], qtensor.low, qtensor.high)
        )
    # With constant ends, the next layer's quantizer is seen to be redundant.
    return dequantize(b, b.root.name, QuantizedTensor(qtensor.integers, *ends))


@rule(
    tf.QuantizeV2(_fake_quantized(v.x).named("rounded"), v.low, v.high, T=QUINT8, mode=MIN_FIRST),
    keeps=steps(1),
)
def drop_fake_quant_before_quantizer(
    b: Builder, x: Value, rounded: Value, low: Value, high: Value
) -> Sequence[Value] | Skip:
    """QuantizeV2(FakeQuant(x)) = QuantizeV2(x), if both have the same qparams. Only ties may differ."""
    span = _full_range(producer(rounded))
    if span is None or span != constant_range(low, high):
        return Skip("the qparams differ")
    return _like(b, b.root, x, low, high).outputs


def _full_range(node: Node) -> Range | None:
    """The range on which a real quantizer clips and rounds as this FakeQuant does."""
    nudged, span = _nudged_range(node), learned_range(node)
    if nudged is None or span is None or (nudged.least, nudged.greatest) != (0, QMAX):
        return None
    return span if span.widened() == span else None


def _like(b: Builder, node: Node, *operands: Value) -> Node:
    copy = b.like(node, *operands)
    copy.name = node.name
    return copy


def _owns(node: Node, qtensor: QuantizedTensor) -> bool:
    return QuantizedTensor.made_by(node) == qtensor and sole_reader(node) is not None and not node.controls


def fold_fake_quant_weights() -> Rewrite:
    return Rewrite(fold_fake_quant_on_weights, name="fold-fake-quant-weights")


def absorb_learned_ranges() -> Rewrite:
    return lossy_rewrite("absorb-learned-ranges", absorb_fake_quant)


def drop_absorbed_fake_quant() -> Rewrite:
    return lossy_rewrite("drop-absorbed-fake-quant", drop_fake_quant_before_quantizer)
