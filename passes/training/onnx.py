"""The ONNX nodes of a fake quantizer: a Q/DQ pair with the qparams that FakeQuant would use.

The integers are unsigned, as FakeQuant's are, so the runtime's fused kernels cannot saturate.
"""

from collections.abc import Iterable, Sequence
from posixpath import dirname, join

import numpy as np
import onnx

from graphq.dialects.qdq import qparams_of
from graphq.formats.samples import SampleSource
from graphq.ir import Model, Node, Value
from graphq.numerics import integer_range
from graphq.numerics.fake_quant import NudgedRange, covering_range, nudge, symmetric_ratio
from graphq.passes.training.graphdef import DECAY
from graphq.passes.training.scopes import Input, Scope
from graphq.progress import progress
from graphq.runtime.samples import read_samples
from graphq.runtime.taps import open_taps

Extremes = Sequence[tuple[float, float]]
"""A tensor's least and greatest element, in each batch."""

_MIN_SCALE = 2.0**-60


def opset_for(bits: int) -> int:
    return 13 if bits <= 8 else 21


def measure(model: Model, values: Iterable[Value], data: SampleSource) -> dict[Value, Extremes]:
    """The extremes of each value that the samples reach."""
    model.make_names_unique()
    extremes: dict[Value, list[tuple[float, float]]] = {value: [] for value in values}
    samples, session = read_samples(data, model), open_taps(model, [value.name for value in extremes])
    for feed in progress(samples, "Measuring ranges"):
        arrays = session.run(feed)
        for value, batches in extremes.items():
            if (finite := arrays[value.name][np.isfinite(arrays[value.name])]).size:
                batches.append((float(finite.min()), float(finite.max())))
    return {value: batches for value, batches in extremes.items() if batches}


def fixed_pair(scope: Scope, x: Value, low: float, high: float, bits: int, narrow: bool = False) -> Value:
    qparams, dtype = nudge(low, high, bits, narrow), _quantized_type(bits)
    if (qparams.least, qparams.greatest) != integer_range(dtype) and not _always_fits(x, qparams):
        x = scope.add("Clip", x, qparams.low, qparams.high)
    scale = scope.constant(np.maximum(qparams.scale, np.float32(_MIN_SCALE)), "scale")
    return _pair(scope, x, scale, scope.constant(qparams.zero_point.astype(dtype), "zero_point"))


def averaged_pair(
    scope: Scope, x: Value, extremes: Extremes, bits: int, narrow: bool, symmetric: bool
) -> Value:
    """A Q/DQ pair with the range that training would have reached after these batches."""
    ranges = [covering_range(*batch, bits, narrow=narrow, symmetric=symmetric) for batch in extremes]
    low, high = np.average(ranges, axis=0, weights=DECAY ** np.arange(len(ranges))[::-1])
    return fixed_pair(scope, x, low, high, bits, narrow)


def tracking_pair(scope: Scope, x: Value, bits: int, narrow: bool, symmetric: bool) -> Value:
    """A Q/DQ pair with each batch's own range, as in the first step of training."""
    least, greatest = scope.add("ReduceMin", x, keepdims=0), scope.add("ReduceMax", x, keepdims=0)
    ratio, first = symmetric_ratio(bits, narrow), int(narrow)
    reach: list[Input] = (
        [scope.add("Div", greatest, ratio), scope.add("Mul", least, ratio)] if symmetric else [0, 0]
    )
    low, high = scope.add("Min", least, reach[0]), scope.add("Max", greatest, reach[1])
    scale = scope.add("Div", scope.add("Sub", high, low), 2**bits - 1 - first)
    scale = scope.add("Max", scale, _MIN_SCALE, name="scale")
    zero_point = scope.add("Floor", scope.add("Sub", first + 0.5, scope.add("Div", low, scale)))
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(_quantized_type(bits)))
    return _pair(scope, x, scale, scope.add("Cast", zero_point, to=to, name="zero_point"))


def covered_range(quantizer: Node) -> tuple[str, float, float, int] | None:
    """The input, the range and the number of bits of a QuantizeLinear with constant qparams."""
    x, qparams = quantizer.input(0), qparams_of(quantizer)
    if qparams is None:
        return None
    first, last = integer_range(qparams.dtype)
    quantized = np.array([first, last])
    clip = x.made_by("Clip")
    is_own = clip is not None and clip.label == join(dirname(quantizer.label), "Clip") and qparams.per_tensor
    ends = [end.numpy() for end in clip.dependencies[1:] if end.const is not None] if clip and is_own else []
    if clip is not None and len(ends) == 2:  # as `fixed_pair` writes it
        x, quantized = clip.input(0), qparams.quantize(np.array(ends))
    elif x.const is not None:  # it needs no Clip, so only its quantized values show the width
        quantized = np.append(qparams.quantize(x.numpy()), qparams.zero_point)
    least, greatest = int(quantized.min()), int(quantized.max())
    low, high = ((level - qparams.zero_point.astype(np.int64)) * qparams.scale for level in (least, greatest))
    return x.name, float(low.min()), float(high.max()), (greatest - first).bit_length()


def _always_fits(x: Value, qparams: NudgedRange) -> bool:
    """Whether it is a constant that is quantized without being clipped."""
    if x.const is None:
        return False
    return bool(
        qparams.low - qparams.scale / 2 < x.numpy().min()
        and x.numpy().max() < qparams.high + qparams.scale / 2
    )


def _quantized_type(bits: int) -> type:
    return np.uint8 if bits <= 8 else np.uint16


def _pair(scope: Scope, x: Value, scale: Value, zero_point: Value) -> Value:
    return scope.add("DequantizeLinear", scope.add("QuantizeLinear", x, scale, zero_point), scale, zero_point)
