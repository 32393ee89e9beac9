"""Inputs that show a rewrite up: ties, limits, saturating values, and NaN where that is fair."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx

from graphq.dialects import Trait, has_trait
from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE, qparams_of
from graphq.ir import Array, Model, Node
from graphq.ir.types import is_float
from graphq.numerics import EXACT, Tolerance, code_range
from graphq.runtime import Feed
from graphq.testing.contents import Domain

_STYLES = ("whole", "mixed", "normal", "positive", "landmarks", "landmarks", "mixed", "tiny", "large")

_DEFINED_ON_NAN = {
    "Abs", "Add", "AddV2", "And", "Cast", "Ceil", "Concat", "Constant", "ConstantOfShape", "Div", "Equal",
    "Floor", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Mul", "Neg", "Not", "Or",
    "RealDiv", "Reciprocal", "Round", "Shape", "Sqrt", "Sub", "Sum", "Where", "Xor",
}  # fmt: skip
"""IEEE 754 settles what these make of NaN and infinity. For Max, Relu or a quantizer, runtimes differ."""

_OVERFLOW_EARLY = {
    "Cosh",
    "Exp",
    "LogSoftmax",
    "Mish",
    "Pow",
    "ReduceLogSumExp",
    "ReduceProd",
    "Sinh",
    "Softplus",
}
_MODEST = 6
"""With those operators, a larger value can overflow in one order of operations and not in another."""

_WIDE_INTEGERS = (2**24 + 1, -(2**24) - 1, 2**31 + 5, 70_001, 2049, 300, -200)
"""Each is changed by a passage through some narrower type."""

_LARGEST_LANDMARK = 1e4
_LARGEST_CONSTANT_READ = 256


def searching_feeds(
    models: tuple[Model, Model], base: Feed, free: Mapping[str, Domain], keeps: Tolerance, seed: int
) -> list[Feed]:
    """Feeds that are shaped like `base`, and differ from it in the `free` inputs."""
    if not free:
        return [base]
    random = np.random.default_rng(seed)
    nodes = [node for model in models for node in model.graph.all_nodes()]
    names = {node.op.name for node in nodes}
    landmarks = [x for model in models for x in _landmarks(model, random) if x.size] or [np.zeros(1)]
    floats = [base[name].dtype for name in free if is_float(base[name].dtype)]
    styles = list(_STYLES)
    if keeps == EXACT and all(_is_defined_on_nan(node, bool(floats)) for node in nodes):
        styles += ["extreme"] * 2 * bool(floats or "Mul" not in names)
    halves = any(value.dtype == np.float16 for node in nodes for value in node.outputs)
    modest = keeps != EXACT and bool(names & _OVERFLOW_EARLY or (halves and QUANTIZE.name not in names))

    def contents(name: str, style: str) -> Array:
        like = base[name]
        numbers = _numbers(random, "normal" if halves and style == "tiny" else style, like, landmarks)
        return free[name].fit(
            np.clip(numbers, -_MODEST, _MODEST) if modest and floats else numbers, like.dtype
        )

    return [{**base, **{name: contents(name, style) for name in free}} for style in styles]


def _is_defined_on_nan(node: Node, fed_floats: bool) -> bool:
    if node.is_op("Cast") and fed_floats:
        return onnx.helper.tensor_dtype_to_np_dtype(node.attrs["to"]).kind not in "iu"
    return node.op.name in _DEFINED_ON_NAN or has_trait(node.op, Trait.MOVES_DATA)


def _numbers(random: np.random.Generator, style: str, like: Array, landmarks: list[Array]) -> Array:
    shape, integral = like.shape, like.dtype.kind in "iu"

    def among(*arrays: Array | float) -> Array:
        picks = random.integers(len(arrays), size=shape)
        return np.asarray(np.choose(picks, np.broadcast_arrays(*arrays)), float)

    def landmark() -> Array:
        return np.asarray(random.choice(landmarks[random.integers(len(landmarks))], shape))

    if integral and like.itemsize <= 2 and style not in ("whole", "landmarks"):
        least, greatest = code_range(like.dtype)
        codes = np.asarray(random.integers(least, greatest, shape, endpoint=True), float)
        return among(codes, codes, least, greatest) if style == "mixed" else codes
    normal = np.asarray(random.normal(0, 5 if integral else 2, shape))
    match style:
        case "whole":
            return np.asarray(random.integers(-2, 3, shape), float)
        case "mixed":
            return among(normal, np.rint(2 * normal) / 2, landmark())
        case "positive":
            return np.asarray(np.abs(normal) + 0.1)
        case "landmarks":
            return among(
                landmark(), landmark(), landmark() + random.choice([-1, 1], shape) * (integral or 0.01)
            )
        case "tiny":
            return normal * 1e-3
        case "large":
            return normal * 100
        case "extreme" if integral:
            return np.asarray(
                random.choice([x for x in _WIDE_INTEGERS if x < 2 ** (8 * like.itemsize - 1)], shape), float
            )
        case "extreme":
            largest = float(np.finfo(like.dtype).max) if like.dtype.kind == "f" else np.inf
            return among(normal, np.nan, np.inf, -np.inf, largest)
    return normal


def _landmarks(model: Model, random: np.random.Generator) -> Iterator[Array]:
    """Groups of values at which the model's behaviour may change."""
    for node in model.graph.all_nodes():
        if node.op in (QUANTIZE, DEQUANTIZE) and (grid := qparams_of(node)) and grid.dtype.itemsize <= 2:
            least, greatest = code_range(grid.dtype)
            entry = random.integers(grid.scale.size)
            scale, zero_point = float(grid.scale.flat[entry]), float(grid.zero_point.flat[entry])
            ties = np.append(random.integers(least, greatest, 8), zero_point + np.arange(-3, 3)) + 0.5
            ends = np.array([least - 40, least - 1, least, greatest, greatest + 1, greatest + 40])
            for codes in (ties, ends, random.uniform(least, greatest, 16)):
                yield np.clip((codes - zero_point) * scale, -6e4, 6e4)  # finite in float16 too
            continue
        numbers = [x for x in node.attrs.values() if isinstance(x, float)]
        for value in node.inputs:
            if (
                value
                and value.const
                and value.const.size <= _LARGEST_CONSTANT_READ
                and not value.const.dtype.hasobject
            ):
                numbers += value.numpy().astype(float).ravel().tolist()
        usable = np.array([x for x in numbers if abs(x) <= _LARGEST_LANDMARK])
        yield np.concatenate([usable, usable, 0 - usable])
