"""Sizes on which ONNX's inference and ONNX Runtime disagree. They count as unknown, so none is folded."""

from collections.abc import Callable, Iterator

import numpy as np

from graphq.dialects.onnx import integers, parameter
from graphq.formats.onnx.inference.symbols import TO_THE_END
from graphq.ir import Node, Shape, Value


def agreed_shape(node: Node, shape: Shape | None) -> Shape | None:
    """The inferred shape of the first result, without the sizes that depend on who runs the node."""
    find = _DISPUTES.get(node.op.name)
    if find is None or not shape or (source := node.input(0).shape) is None or len(source) != len(shape):
        return shape
    disputed = {axis % len(shape) for axis in find(node, source, shape)}
    return tuple(None if axis in disputed else dim for axis, dim in enumerate(shape))


def _pool(node: Node, source: Shape, result: Shape) -> Iterator[int]:
    """The axes on which ONNX and the runtimes disagree.

    Before opset 22, `ceil_mode` counts a last window that starts past the data. Runtimes drop it.
    """
    spatial = len(source) - 2 if node.attrs.get("ceil_mode") else 0
    strides, pads = node.attrs.get("strides", [1] * spatial), node.attrs.get("pads", [0] * spatial)
    for axis, stride, pad in zip(range(2, 2 + spatial), strides, pads, strict=False):
        size, windows = source[axis], result[axis]
        if isinstance(size, int) and isinstance(windows, int) and (windows - 1) * stride >= size + pad:
            yield axis


def _resize(node: Node, source: Shape, result: Shape) -> Iterator[int]:
    """10 times a scale of 0.7 is 7 in float32, and just below it in float64."""
    scales = parameter(node, "scales")
    if isinstance(scales, Value):
        scales = scales.numpy().ravel().tolist() if scales.const else None
    for axis, scale in zip(node.attrs.get("axes", range(len(source))), scales or (), strict=False):
        if (
            isinstance(size := source[axis], int)
            and int(np.float32(size) * np.float32(scale)) != result[axis]
        ):
            yield axis


def _slice(node: Node, source: Shape, result: Shape) -> Iterator[int]:
    """Going backwards, ONNX Runtime takes the largest end to mean the beginning."""
    ends, steps = integers(node, "ends") or [], integers(node, "steps") or []
    axes = integers(node, "axes", range(len(ends))) or []
    return (
        axis for axis, end, step in zip(axes, ends, steps, strict=False) if step < 0 and end >= TO_THE_END
    )


_DISPUTES: dict[str, Callable[[Node, Shape, Shape], Iterator[int]]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Slice": _slice,
}
