"""Arithmetic element by element, reductions, and the operators that only move data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphq.ir import Array

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Array]:
    def kernel(x: Array, axes: Array, *, keep_dims: bool) -> Array:
        return np.asarray(reduce(x, tuple(axes.ravel().tolist()), keepdims=keep_dims), x.dtype)

    return kernel


def _divide(x: Array, y: Array) -> Array:
    return np.asarray(x / y if x.dtype.kind in "fc" else (x - np.fmod(x, y)) // y)


def _strided_slice(x: Array, begin: Array, end: Array, strides: Array, **masks: int) -> Array:
    index: list[Any] = []
    for axis, (start, stop, stride) in enumerate(zip(begin, end, strides, strict=True)):
        marks = {name.removesuffix("_mask") for name, mask in masks.items() if mask >> axis & 1}
        if "ellipsis" in marks:
            index.append(...)
        elif "new_axis" in marks:
            index.append(None)
        elif "shrink_axis" in marks:
            index.append(start)
        else:
            index.append(slice(None if "begin" in marks else start, None if "end" in marks else stop, stride))
    return np.asarray(x[tuple(index)])


def _slice(x: Array, begin: Array, sizes: Array) -> Array:
    return x[tuple(slice(at, None if size < 0 else at + size) for at, size in zip(begin, sizes, strict=True))]


def _split_by_sizes(x: Array, sizes: Array, axis: Array, **_: Any) -> list[Array]:
    sizes = np.where(sizes < 0, x.shape[axis] - sizes[sizes > 0].sum(), sizes)
    return np.split(x, np.cumsum(sizes)[:-1], int(axis))


def _gather(x: Array, indices: Array, axis: Array, *, batch_dims: int) -> Array:
    if batch_dims:
        raise NotImplementedError("it has batch dimensions")
    return np.asarray(np.take(x, indices, int(axis)))


def _select_rows(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


def _check_numerics(x: Array, *, message: str = "") -> Array:
    if not np.isfinite(x).all():
        raise ValueError(f"{message}: the tensor holds NaN or an infinity")
    return x


KERNELS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "AddN": lambda *terms: sum(terms),
    "AddV2": np.add,
    "Cast": lambda x, *, DstT, **_: x.astype(DstT),
    "Ceil": np.ceil,
    "CheckNumerics": _check_numerics,
    "ClipByValue": np.clip,
    "Cos": np.cos,
    "Div": _divide,
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Equal": lambda x, y, **_: x == y,
    "Erf": lambda x: np.vectorize(math.erf, [x.dtype])(x),
    "Exp": np.exp,
    "Floor": np.floor,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LeakyRelu": lambda x, *, alpha: np.where(x > 0, x, x * alpha),
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Log": np.log,
    "Log1p": np.log1p,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NotEqual": lambda x, y, **_: x != y,
    "OnesLike": np.ones_like,
    "Pow": np.power,
    "RealDiv": _divide,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Round": np.round,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Select": _select_rows,
    "SelectV2": np.where,
    "Selu": lambda x: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "ZerosLike": np.zeros_like,
    # Reductions
    "ArgMax": lambda x, axis, *, output_type: x.argmax(int(axis)).astype(output_type),
    "ArgMin": lambda x, axis, *, output_type: x.argmin(int(axis)).astype(output_type),
    "Max": _reduction(np.max),
    "Mean": _reduction(np.mean),
    "Min": _reduction(np.min),
    "Prod": _reduction(np.prod),
    "Sum": _reduction(np.sum),
    # Shapes and copies
    "Concat": lambda axis, *parts: np.concatenate(parts, int(axis)),
    "ConcatV2": lambda *operands: np.concatenate(operands[:-1], int(operands[-1])),
    "Const": lambda *, value, **_: value.numpy(),
    "ExpandDims": lambda x, axis: np.expand_dims(x, axis.item()),
    "Fill": lambda shape, x: np.full(shape, x),
    "GatherV2": _gather,
    **dict.fromkeys(("Identity", "PlaceholderWithDefault", "Snapshot", "StopGradient"), lambda x, **_: x),
    "IdentityN": lambda *operands: list(operands),
    **dict.fromkeys(("NoOp", "Ready"), lambda *_: []),
    "Pack": lambda *parts, axis: np.stack(parts, axis),
    "Pad": np.pad,
    "Range": lambda start, stop, step: np.arange(start, stop, step, dtype=start.dtype),
    "Rank": lambda x: np.int32(x.ndim),
    "Reshape": lambda x, shape: x.reshape(shape.ravel()),
    "Shape": lambda x, *, out_type: np.array(x.shape, out_type),
    "Size": lambda x, *, out_type: np.array(x.size, out_type),
    "Slice": _slice,
    "Split": lambda axis, x, *, num_split: np.split(x, num_split, int(axis)),
    "SplitV": _split_by_sizes,
    "Squeeze": lambda x, *, squeeze_dims: x.squeeze(tuple(squeeze_dims) or None),
    "StridedSlice": _strided_slice,
    "Tile": np.tile,
    "Transpose": np.transpose,
    "Unpack": lambda x, *, axis, num: list(np.moveaxis(x, axis, 0)),
}
