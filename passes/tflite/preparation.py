"""Rules that give float weights back, and that replace operators which quantize badly or not at all."""

from typing import Any

import numpy as np

from graphq.dialects.tflite import DOMAIN, tensor_qparams
from graphq.ir import Value
from graphq.pipeline import Pass
from graphq.rewrite import EXACT, LOSSY, ROUNDING, Builder, Rewrite, Skip, op, rule, v

tfl = op[DOMAIN]

_NOT_FLOAT = Skip("it does not compute in float32")


@rule(tfl.DEQUANTIZE(v.x.constant()), keeps=EXACT)
def widen_half_weight(b: Builder, x: Value) -> Value | Skip:
    """A weight that is stored in float16 becomes a float32 constant."""
    return b.constant(x.numpy(), np.float32, x.name) if x.dtype == np.float16 else Skip("it is no float16")


@rule(tfl.AVERAGE_POOL_2D(v.x, **v.attrs), keeps=ROUNDING)
def pool_by_mean(b: Builder, x: Value, attrs: dict[str, Any]) -> Value | Skip:
    """A pool over the whole picture is a mean, whose result may have a finer scale than its operand."""
    is_whole = (x.shape or ())[1:3] == (attrs.get("filter_height"), attrs.get("filter_width"))
    if not is_whole or (b.root.output.shape or ())[1:3] != (1, 1) or "fused_activation_function" in attrs:
        return Skip("it is no plain mean of the whole picture")
    return b[DOMAIN].MEAN(x, np.array([1, 2], np.int32), keep_dims=True) if _is_float(x) else _NOT_FLOAT


@rule(tfl.NEG(v.x), keeps=EXACT)
def negate_by_product(b: Builder, x: Value) -> Value | Skip:
    """-x = x * -1, which has an integer kernel."""
    return b[DOMAIN].MUL(x, -1) if _is_float(x) else _NOT_FLOAT


@rule(tfl.SQUARE(v.x), keeps=EXACT)
def square_by_product(b: Builder, x: Value) -> Value | Skip:
    """x ** 2 = x * x, which has an integer kernel."""
    return b[DOMAIN].MUL(x, x) if _is_float(x) else _NOT_FLOAT


@rule(tfl.EMBEDDING_LOOKUP(v.indices, v.table), keeps=EXACT)
def look_up_by_gather(b: Builder, indices: Value, table: Value) -> Value | Skip:
    """GATHER hands on quantized rows, where EMBEDDING_LOOKUP gives floats."""
    return b[DOMAIN].GATHER(table, indices) if _is_float(table) else _NOT_FLOAT


_HYBRID = tfl.any_of("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_STORED = v.weight.constant() | tfl.DEQUANTIZE(v.weight.constant())


@rule(_HYBRID(v.first, _STORED, v.third.optional(), v.fourth.optional(), **v._), keeps=LOSSY)
def dequantize_weight(
    b: Builder, first: Value, weight: Value, third: Value | None, fourth: Value | None
) -> Value | Skip:
    """A layer with float results and a quantized weight gets a float weight, to be quantized as a whole."""
    if not _is_float(b.root.output) or (qparams := tensor_qparams(weight)) is None:
        return Skip("it is all float or all integer")
    if not b.root.graph.is_main:
        return Skip("only the first subgraph can become all-integer")
    floats = b.constant(qparams.dequantize(weight.numpy()), hint=weight.name)
    return b.like(b.root, *[first, floats, third, fourth][: len(b.root.inputs)]).output


def _is_float(value: Value) -> bool:
    return value.dtype == np.float32


def prepare_for_litert(*, all_integer: bool = False) -> Pass:
    rules = [widen_half_weight, pool_by_mean, negate_by_product, square_by_product]
    return Rewrite(
        *rules, *([look_up_by_gather, dequantize_weight] if all_integer else []), name="prepare-for-litert"
    )
