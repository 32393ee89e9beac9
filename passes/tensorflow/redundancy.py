"""Quantizing what has just been dequantized."""

from collections.abc import Sequence

from graphq.dialects.tf import DOMAIN
from graphq.ir import Value
from graphq.numerics import steps
from graphq.passes.tensorflow.tensors import QuantizedTensor, constant_range, lossy_rewrite, tf
from graphq.pipeline import register
from graphq.rewrite import Builder, Rewrite, Skip, rule, v
from graphq.rewrite.editing import producer


@rule(
    tf.any_of("QuantizeV2", "Quantize")(
        tf.Dequantize(v.integers, v._, v._, mode=v.mode).named("x"), v.low, v.high, T=v.kind, mode=v.mode
    ),
    keeps=steps(1),
)
def cancel_requantization(
    b: Builder, x: Value, integers: Value, low: Value, high: Value, kind: object, mode: str
) -> Sequence[Value] | Skip:
    """QuantizeV2(Dequantize(q, min, max)) = (q, min, max), if its range is that tensor's own."""
    source, result = QuantizedTensor.behind(x), QuantizedTensor.made_by(b.root)
    if integers.dtype is None or integers.dtype != kind:
        return Skip("the quantized types differ")
    fixed = constant_range(low, high)
    if fixed is not None and fixed.widened() == fixed == constant_range(*source[1:]):
        return source
    if (low, high) != source[1:] and not (_measures(low, "Min", x) and _measures(high, "Max", x)):
        return Skip("the range is not the tensor's own")
    if any(value.is_output for value in result):
        return Skip("the quantized values are an output, and would change")
    if any(result.low not in node.inputs or result.high not in node.inputs for node in result.integers.users):
        return Skip("a reader takes the quantized values without their range")
    return source


def _measures(end: Value, reduction: str, x: Value) -> bool:
    if end.producer is x.producer:
        return True
    if not end.made_by(reduction, domain=DOMAIN):
        return False
    measured = producer(end).input(0)
    reshape = measured.made_by("Reshape", domain=DOMAIN)
    return x is (reshape.input(0) if reshape else measured)


@register
def remove_redundant_quantization() -> Rewrite:
    """In a GraphDef, remove each Dequantize whose result is only quantized again."""
    return lossy_rewrite("remove-redundant-quantization", cancel_requantization)
