"""ConvTranspose as a Conv, for which runtimes have an integer kernel.

With stride s, the outputs r, r + s, r + 2s... meet only the taps r, r + s, r + 2s... So a Conv computes each
of those phases in channels of its own, and a shuffle interleaves them (sub-pixel convolution).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphq.ir import Array, Model, Value
from graphq.pipeline import register
from graphq.rewrite import FINITE, NO_OVERFLOW, NONEMPTY, ROUNDING, Builder, Rewrite, Skip, op, rule, v

_MIN_PRODUCTS = 128
"""For each output, so that the shuffle is cheap beside them."""

_MAX_GROWTH = 1.25
"""How much the weight may grow when it is padded to a multiple of the stride."""

_SUFFIX = "/phases"
_END = np.iinfo(np.int64).max


@rule(
    op.ConvTranspose(
        v.x.dtype(np.float32), v.w.constant().single_use(), v.bias.constant().optional(), **v.attrs
    ),
    keeps=ROUNDING,
    assumes=FINITE & NO_OVERFLOW & NONEMPTY,
    opset=13,
)
def convolve_by_phases(
    b: Builder, x: Value, w: Value, bias: Value | None, attrs: dict[str, Any]
) -> Value | Skip:
    """ConvTranspose(x, w) = the phases of Conv(x, w regrouped), interleaved and cropped."""
    assert w.const is not None
    inputs, outputs, *kernel = w.const.shape
    rank = len(kernel)
    is_dense = attrs.get("group", 1) == 1 and set(attrs.get("dilations", [1])) == {1}
    if not is_dense or "output_shape" in attrs or attrs.get("auto_pad", "").startswith("SAME"):
        return Skip("it is grouped or dilated, or its padding is implicit")
    strides, pads = attrs.get("strides", [1] * rank), attrs.get("pads", [0] * 2 * rank)
    taps = [-(-size // stride) for size, stride in zip(kernel, strides, strict=True)]
    padded = np.multiply(taps, strides)
    surplus = padded - kernel + pads[rank:] - attrs.get("output_padding", np.zeros(rank, int))
    if inputs * math.prod(taps) < _MIN_PRODUCTS or padded.prod() > _MAX_GROWTH * math.prod(kernel):
        return Skip("it has too few products for each output, or a kernel that its stride does not suit")
    if surplus.min() < 0:
        return Skip("its output reaches beyond the kernel")
    weight = b.constant(_by_phase(w.numpy(), taps, strides), hint=w.name + _SUFFIX)
    shifts = bias and b.constant(np.tile(bias.numpy(), math.prod(strides)), hint=bias.name)
    phases = b.Conv(x, weight, shifts, pads=[count - 1 for count in taps] * 2)
    result = _interleaved(b, b.Transpose(phases, perm=[0, *range(2, rank + 2), 1]), strides, outputs)
    if any(pads[:rank]) or surplus.any():
        result = b.Slice(result, pads[:rank], np.where(surplus, -surplus, _END), list(range(1, rank + 1)))
    return b.Transpose(result, perm=[0, rank + 1, *range(1, rank + 1)])


def _by_phase(weight: Array, taps: Sequence[int], strides: Sequence[int]) -> Array:
    """[inputs, outputs, *kernel] becomes [phases x outputs, inputs, *taps], with the taps reversed."""
    inputs, outputs, *kernel = weight.shape
    split = np.stack([taps, strides], 1)
    weight = np.pad(weight, [(0, 0), (0, 0), *((0, extra) for extra in split.prod(1) - kernel)])
    weight = weight.reshape(inputs, outputs, *split.ravel())
    weight = weight.transpose(*range(3, weight.ndim, 2), 1, 0, *range(2, weight.ndim, 2))
    return np.flip(weight.reshape(-1, inputs, *taps), tuple(range(2, len(taps) + 2))).copy()


def _interleaved(b: Builder, phases: Value, strides: Sequence[int], channels: int) -> Value:
    """Interleave the phases with channels last, as integer kernels have them.

    In one dimension nothing moves.
    """
    rank = len(strides)
    if rank == 1:
        return b.Reshape(phases, [0, -1, channels])
    split = b.Reshape(phases, [*[0] * (rank + 1), *strides[:-1], strides[-1] * channels])
    pairs = (axis for first in range(1, rank + 1) for axis in (first, first + rank))
    sizes = b.Mul(b.Slice(b.Shape(phases), [0], [rank + 1]), np.array([1, *strides]))
    return b.Reshape(b.Transpose(split, perm=[0, *pairs]), b.Concat(sizes, np.array([channels]), axis=0))


@register
def split_transposed_convolutions() -> Rewrite:
    """Turn a ConvTranspose with many products for each output into a Conv and a shuffle."""
    return Rewrite(convolve_by_phases, name="split-transposed-convolutions")


def was_split(model: Model) -> bool:
    """Whether some weight of the model, quantized or not, comes from this rule."""
    return any(_SUFFIX in value.name for value in model.graph.all_values() if value.const is not None)
