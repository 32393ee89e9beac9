"""Convolutions, pools and normalizations. A kernel takes the operands, then the attributes by name."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphq.ir import Array

_NO_DILATION = (1, 1, 1, 1)


def windows(
    x: Array,
    size: Sequence[int],
    fill: float,
    *,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int] = _NO_DILATION,
    explicit_paddings: Sequence[int] = (),
    **_: Any,
) -> Iterator[Array]:
    """For each place in a window, row by row, the NHWC input as every window sees it there."""
    pads, starts = [(0, 0)], []
    for axis, taps in enumerate(size, 1):
        reach, stride = (taps - 1) * dilations[axis], strides[axis]
        extra = max(reach - (x.shape[axis] - 1) % stride, 0) if padding == "SAME" else 0
        before, after = explicit_paddings[2 * axis : 2 * axis + 2] or (extra // 2, extra - extra // 2)
        span = max(x.shape[axis] + before + after - reach, 0)
        pads.append((before, after))
        starts.append([slice(at, at + span, stride) for at in range(0, reach + 1, dilations[axis])])
    padded = np.pad(x, [*pads, (0, 0)], constant_values=fill)
    return (padded[:, rows, columns] for rows in starts[0] for columns in starts[1])


def _in_either_layout(kernel: Callable[..., Array]) -> Callable[..., Array]:
    def run(x: Array, *others: Array, data_format: str = "NHWC", **attrs: Any) -> Array:
        if data_format == "NHWC":
            return kernel(x, *others, **attrs)
        order = [0, *range(2, x.ndim), 1]
        for name in attrs.keys() & {"dilations", "explicit_paddings", "ksize", "strides"}:
            attrs[name] = attrs[name] and np.reshape(attrs[name], (4, -1))[order].ravel().tolist()
        return np.moveaxis(kernel(x.transpose(order), *others, **attrs), -1, 1)

    return run


def conv2d(x: Array, weights: Array, **attrs: Any) -> Array:
    groups = x.shape[3] // weights.shape[2]
    if groups > 1:
        pairs = zip(np.split(x, groups, -1), np.split(weights, groups, -1), strict=True)
        return np.concatenate([conv2d(*pair, **attrs) for pair in pairs], -1)
    taps = zip(windows(x, weights.shape[:2], 0, **attrs), np.concatenate(weights), strict=True)
    return np.asarray(sum(np.tensordot(seen, tap, 1) for seen, tap in taps))


def _depthwise(x: Array, weights: Array, **attrs: Any) -> Array:
    taps = zip(windows(x, weights.shape[:2], 0, **attrs), np.concatenate(weights), strict=True)
    total = np.asarray(sum(seen[..., None] * tap for seen, tap in taps))
    return total.reshape(*total.shape[:3], weights[0, 0].size)


def max_pool(x: Array, *, ksize: Sequence[int], **attrs: Any) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.asarray(np.max(list(_pooled(x, ksize, lowest, attrs)), 0))


def avg_pool(x: Array, *, ksize: Sequence[int], **attrs: Any) -> Array:
    """Padding does not count."""
    return np.asarray(sum(_pooled(x, ksize, 0, attrs)) / sum(_pooled(np.ones_like(x), ksize, 0, attrs)))


def _pooled(x: Array, ksize: Sequence[int], fill: float, attrs: dict[str, Any]) -> Iterator[Array]:
    if ksize[0] != 1 or ksize[3] != 1:
        raise NotImplementedError("it pools across the batch or the channels")
    return windows(x, ksize[1:3], fill, **attrs)


def _normalized(
    x: Array, scale: Array, offset: Array, mean: Array, variance: Array, *, epsilon: float
) -> Array:
    return np.asarray((x - mean) * (scale / np.sqrt(variance + epsilon)) + offset, x.dtype)


def _fused_batch_norm(x: Array, *stored: Array, is_training: bool, **attrs: Any) -> list[Array]:
    if is_training:
        raise NotImplementedError("it uses the statistics of its batch")
    y = _in_either_layout(_normalized)(x, *stored, epsilon=attrs["epsilon"], data_format=attrs["data_format"])
    return [y, *stored[2:], *stored[2:], stored[2]]


def global_batch_norm(
    x: Array, mean: Array, variance: Array, beta: Array, gamma: Array, **attrs: Any
) -> Array:
    scale = gamma if attrs["scale_after_normalization"] else np.ones_like(gamma)
    return _normalized(x, scale, beta, mean, variance, epsilon=attrs["variance_epsilon"])


def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool, **_: Any) -> Array:
    return np.asarray((a.mT if transpose_a else a) @ (b.mT if transpose_b else b))


def _batch_matmul(a: Array, b: Array, *, adj_x: bool, adj_y: bool, **_: Any) -> Array:
    return matmul(a, b, transpose_a=adj_x, transpose_b=adj_y)


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


KERNELS: dict[str, Callable[..., Any]] = {
    "AvgPool": _in_either_layout(avg_pool),
    "BatchMatMul": _batch_matmul,
    "BatchMatMulV2": _batch_matmul,
    "BatchNormWithGlobalNormalization": global_batch_norm,
    "BiasAdd": _in_either_layout(np.add),
    "Conv2D": _in_either_layout(conv2d),
    "DepthwiseConv2dNative": _in_either_layout(_depthwise),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _fused_batch_norm),
    "LogSoftmax": _log_softmax,
    "MatMul": matmul,
    "MaxPool": _in_either_layout(max_pool),
    "Softmax": lambda x: np.exp(_log_softmax(x)),
}
