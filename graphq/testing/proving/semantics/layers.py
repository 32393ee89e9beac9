"""Matrix products, convolutions and pools."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphq.ir import Array
from graphq.testing.proving.semantics.elementwise import cast
from graphq.testing.proving.semantics.reductions import by_channel, largest, mean, reduced
from graphq.testing.proving.semantics.table import Call, defines, each
from graphq.testing.proving.terms import Dtype, Term, as_terms, constant, total


def multiply(a: Array, b: Array, dtype: Dtype) -> Array:
    left, right = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    result = reduced(total, left[..., None] * right[..., None, :, :], [-2], dtype)[..., 0, :]
    return result.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


@defines("MatMul")
def matmul(call: Call, a: Array, b: Array) -> Array:
    return multiply(a, b, call.dtype())


@defines("Gemm")
def gemm(call: Call, a: Array, b: Array, c: Array | None = None) -> Array:
    alpha, beta = call.attribute("alpha"), call.attribute("beta")
    result = multiply(
        a.T if call.attribute("transA") else a, b.T if call.attribute("transB") else b, call.dtype()
    )
    scaled = call.dtype() if call.dtype().kind == "f" or alpha == beta == 1 else np.float64

    def times(x: Array, factor: float) -> Array:
        return each(lambda term: cast(term, scaled) if factor == 1 else cast(term, scaled) * factor, x)

    result = times(result, alpha) if c is None or beta == 0 else times(result, alpha) + times(c, beta)
    return each(lambda term: cast(term, call.dtype()), result)


class _Axis(NamedTuple):
    """How a window slides along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def window(self, place: int) -> range:
        start = place * self.stride - self.before
        return range(start, start + self.reach, self.dilation)

    def places(self, ceil_mode: bool) -> int:
        room = self.before + self.size + self.after - self.reach
        count = (-(-room // self.stride) if ceil_mode else room // self.stride) + 1
        return count - (ceil_mode and self.window(count - 1).start >= self.size)


def _axes(call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> list[_Axis]:
    rank, mode = len(sizes), call.attribute("auto_pad")
    strides, dilations = (call.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = call.attribute("pads", [0] * 2 * rank)
    call.require(list(call.attribute("kernel_shape", kernel)) == list(kernel))
    call.require(mode == "NOTSET" or not any(pads))
    axes = [
        _Axis(*row) for row in zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    ]
    for index, axis in enumerate(axes if mode.startswith("SAME") else ()):
        spanned = axis.size if call.name == "ConvTranspose" else (axis.size - 1) % axis.stride + 1
        missing = axis.reach - (axis.stride if call.name == "ConvTranspose" else spanned)
        call.require(missing >= 0 or "Conv" in call.name)  # runtimes differ in where such a pool starts
        half, rest = max(missing, 0) // 2, (max(missing, 0) + 1) // 2
        before, after = (half, rest) if mode == "SAME_UPPER" else (rest, half)
        axes[index] = axis._replace(before=before, after=after)
    return axes


def _windows(
    axes: Sequence[_Axis], counts: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], list[tuple[int, ...]]]]:
    """Each place, with the positions that its window covers. Some of those may lie outside the tensor."""
    for place in np.ndindex(*counts):
        yield place, list(itertools.product(*map(_Axis.window, axes, place)))


def _at(position: Sequence[int]) -> Any:
    """The index of a spatial position, in every image and channel."""
    return (..., *position)


def _is_inside(position: Sequence[int], sizes: Sequence[int]) -> bool:
    return all(0 <= index < size for index, size in zip(position, sizes, strict=True))


def convolve(call: Call, x: Array, w: Array, dtype: Dtype) -> Array:
    axes = _axes(call, x.shape[2:], w.shape[2:])
    counts = [axis.places(ceil_mode=False) for axis in axes]
    call.require(min(counts) > 0 and x.size and w.size)
    groups, padding = call.attribute("group"), np.full(x.shape[:2], constant(0, dtype), object)
    filters = w.reshape(groups, len(w) // groups, -1).transpose(0, 2, 1)
    result = np.empty((len(x), len(w), *counts), object)
    for place, window in _windows(axes, counts):
        patch = np.stack([x[_at(at)] if _is_inside(at, x.shape[2:]) else padding for at in window], -1)
        sums = multiply(patch.reshape(len(x), groups, 1, -1), filters, dtype)
        result[_at(place)] = sums.reshape(len(x), -1)
    return result


@defines("Conv")
def conv(call: Call, x: Array, w: Array, bias: Array | None = None) -> Array:
    result = convolve(call, x, w, call.dtype())
    return result if bias is None else as_terms(result + by_channel(bias, x.ndim))


@defines("ConvTranspose")
def conv_transpose(call: Call, x: Array, w: Array, bias: Array | None = None) -> Array:
    axes, groups = _axes(call, x.shape[2:], w.shape[2:]), call.attribute("group")
    extras = call.attribute("output_padding", [0] * len(axes))
    call.require(x.size and w.size and (call.attribute("auto_pad") in ("NOTSET", "VALID") or not any(extras)))
    sizes = [
        axis.window(axis.size - 1).stop - axis.after + extra for axis, extra in zip(axes, extras, strict=True)
    ]
    filters = w.reshape(groups, len(w) // groups, w.shape[1], -1)
    shares: dict[tuple[int, ...], list[Array]] = {place: [] for place in np.ndindex(*sizes)}
    for place, window in _windows(axes, x.shape[2:]):
        channels = x[_at(place)].reshape(len(x), groups, 1, -1)
        for tap, at in enumerate(window):
            if at in shares:
                shares[at].append(multiply(channels, filters[..., tap], call.dtype()).reshape(len(x), -1))
    result = np.empty((len(x), groups * w.shape[1], *sizes), object)
    for place, addends in shares.items():
        stacked = as_terms(addends, (len(addends), *result.shape[:2]))
        result[_at(place)] = reduced(total, stacked, [0], call.dtype())[0]
    return result if bias is None else as_terms(result + by_channel(bias, x.ndim))


@defines("MaxPool", bit_exact=True)
@defines("AveragePool")
def pool(call: Call, x: Array) -> Array:
    call.ignore("storage_order")  # it concerns only the indices
    axes, dtype = _axes(call, x.shape[2:], call.attribute("kernel_shape")), call.dtype()
    counts = [axis.places(bool(call.attribute("ceil_mode"))) for axis in axes]
    call.require(min(counts) > 0)
    counts_padding, padded_ends = call.attribute("count_include_pad"), [x.size + x.after for x in axes]
    result = np.empty((*x.shape[:2], *counts), object)
    for place, window in _windows(axes, counts):
        inside = [at for at in window if _is_inside(at, x.shape[2:])]
        within_padding = sum(all(map(int.__lt__, at, padded_ends)) for at in window)
        zeros: list[Term] = [constant(0, dtype)] * (within_padding - len(inside) if counts_padding else 0)
        for channel in np.ndindex(*x.shape[:2]):
            terms = [x[*channel, *at] for at in inside]
            result[*channel, *place] = (
                largest(terms, dtype) if call.name == "MaxPool" else mean(terms + zeros, dtype)
            )
    return result
