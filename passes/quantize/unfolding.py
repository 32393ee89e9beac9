"""Convolutions over a few positions, as matrix products.

ONNX Runtime convolves one item of a batch at a time, so over a short signal, such as a frame of audio, it
reads the whole weight for a handful of results. A product takes the batch at once, and can give each window
a scale of its own.
"""

from typing import Any

import numpy as np

from graphq.ir import Model, Value
from graphq.pipeline import register
from graphq.rewrite import FINITE, NONEMPTY, ROUNDING, Builder, Rewrite, Skip, op, rule, v

_MAX_POSITIONS = 8
_MIN_WEIGHTS_PER_OPERATOR = 2048
"""For the product to save more than it costs to start the operators that cut out its rows."""

_SUFFIX = "/unfolded"


@rule(
    op.Conv(v.x.dtype(np.float32).rank(3), v.w.constant().single_use(), v.bias.optional(), **v.attrs),
    keeps=ROUNDING,
    assumes=FINITE & NONEMPTY,
    opset=13,
)
def unfold_short_convolution(
    b: Builder, x: Value, w: Value, bias: Value | None, attrs: dict[str, Any]
) -> Value | Skip:
    """A one-dimensional Conv is a product of its windows. Taps that meet only padding are dropped."""
    assert x.shape is not None
    assert w.const is not None
    (outputs, channels, taps), length = w.const.shape, x.shape[2]
    is_dense = attrs.get("group", 1) == 1 and tuple(attrs.get("dilations", [1])) == (1,)
    if not is_dense or not isinstance(length, int) or attrs.get("auto_pad", "").startswith("SAME"):
        return Skip("its windows are no known slices of the signal")
    (stride,), (before, after) = attrs.get("strides", [1]), attrs.get("pads", [0, 0])
    starts = range(-before, length + after - taps + 1, stride)
    if not 0 < len(starts) <= _MAX_POSITIONS or max(before, after) >= taps:
        return Skip("it has many positions, or some that meet only padding")
    if w.const.size < _MIN_WEIGHTS_PER_OPERATOR * (len(starts) + 2):
        return Skip("its weight is too small to gain")
    first, last = max(-starts[-1], 0), min(length - starts[0], taps)
    before, after = max(-starts[0] - first, 0), max(starts[-1] + last - length, 0)
    # With channels last, a window is one slice.
    signal = b.Reshape(b.Transpose(x, perm=[0, 2, 1]), [0, length * channels])
    if before or after:
        signal = b.Pad(signal, [0, before * channels, 0, after * channels])
    ends = (((start + before + first) * channels, (start + before + last) * channels) for start in starts)
    windows = b.Concat(*(b.Slice(signal, [low], [high], [1]) for low, high in ends), axis=1)
    matrix = np.ascontiguousarray(w.numpy()[..., first:last].T).reshape(-1, outputs)
    rows = b.Reshape(windows, [0, len(starts), len(matrix)])
    product = b.MatMul(rows, b.constant(matrix, hint=w.name + _SUFFIX))
    return b.Transpose(product if bias is None else b.Add(product, bias), perm=[0, 2, 1])


@register
def unfold_convolutions() -> Rewrite:
    """Turn one-dimensional convolutions with large weights and few positions into matrix products."""
    return Rewrite(unfold_short_convolution, name="unfold-convolutions")


def was_unfolded(model: Model) -> bool:
    """Whether some weight of the model, quantized or not, comes from this rule."""
    return any(_SUFFIX in value.name for value in model.graph.all_values() if value.const is not None)
