"""The upgrades that onnx.version_converter gets wrong or refuses, written by hand.

Each stages the new form of `b.root`, under the new opset, and gives its results.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graphq.ir import Node, Value
from graphq.rewrite import Builder
from graphq.rewrite.editing import stage

Restage = Callable[[Builder, Node], list[Value]]

_FIRST_RESIZE_WITHOUT_REGION = 13
_TO_THE_END = np.iinfo(np.int64).max


class _Upgrade(NamedTuple):
    ops: tuple[str, ...]
    opset: int
    """The first in which the old form is invalid, or means something else."""
    applies: Callable[[Node], bool]
    restage: Restage


_UPGRADES: list[_Upgrade] = []


def upgrade_of(node: Node, present: int, version: int) -> Restage | None:
    """The upgrade that the node needs between two opsets, if it is not the converter's."""
    crossed = (each for each in _UPGRADES if present < each.opset <= version)
    return next((each.restage for each in crossed if node.is_op(*each.ops) and each.applies(node)), None)


def _upgrades(
    *ops: str, opset: int, where: Callable[[Node], bool] = lambda _: True
) -> Callable[[Restage], Restage]:
    def add(restage: Restage) -> Restage:
        _UPGRADES.append(_Upgrade(ops, opset, where, restage))
        return restage

    return add


@_upgrades("Resize", "Upsample", opset=11)
def _name_resize_modes(b: Builder, node: Node) -> list[Value]:
    """The converter would leave the new defaults in force, which sample other positions."""
    attrs = node.attrs
    mode = attrs.get("mode", "nearest").removeprefix("bi")
    scales = node.optional_input(1) or b.constant(
        attrs.get("scales") or [1, 1, attrs["height_scale"], attrs["width_scale"]], np.float32
    )
    region = None if b.opset >= _FIRST_RESIZE_WITHOUT_REGION else np.zeros(0, np.float32)
    resize = partial(b.Resize, mode=mode, coordinate_transformation_mode="asymmetric")
    result = node.input(0)
    if mode == "nearest" and node.is_op("Resize") and (scales.const is None or (scales.numpy() < 1).any()):
        # It rounded up along an axis that shrinks, and down along one that grows.
        result = resize(result, region, b.Min(scales, np.float32(1)), nearest_mode="ceil")
        scales = b.Max(scales, np.float32(1))
    return [resize(result, region, scales, nearest_mode="floor")]


@_upgrades(
    "Resize",
    opset=13,
    where=lambda node: node.attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn",
)
def _resize_by_half_pixels(b: Builder, node: Node) -> list[Value]:
    """The dropped mode samples half a pixel after half_pixel, which another rounding makes up for.

    Where none can, the mode stays: ONNX Runtime still knows it.
    """
    attrs = dict(node.attrs)
    roundings = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
    rounding = roundings.get(attrs.get("nearest_mode", "round_prefer_floor"))
    if rounding and attrs.get("mode", "nearest") == "nearest":
        attrs |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": rounding}
    return [b.Resize(*node.inputs, **attrs)]


@_upgrades("Pad", opset=11, where=lambda node: "pads" in node.attrs and _pad_mode(node) != "constant")
def _pad_without_value(b: Builder, node: Node) -> list[Value]:
    """The converter would keep `value`, which these modes ignore and the new operator lacks."""
    return [b.Pad(node.input(0), np.array(node.attrs["pads"], np.int64), mode=_pad_mode(node))]


def _pad_mode(node: Node) -> str:
    return str(node.attrs.get("mode", "constant"))


@_upgrades("GroupNormalization", opset=21)
def _scale_by_channel(b: Builder, node: Node) -> list[Value]:
    """The scale and the bias had an element for each group, and now have one for each channel."""
    x, groups = node.input(0), node.attrs["num_groups"]
    channels = x.shape[1] if x.shape else None

    def by_channel(parameter: Value) -> Value:
        if parameter.const is not None and isinstance(channels, int):
            return b.constant(np.repeat(parameter.numpy(), channels // groups), hint=parameter.name)
        group_size = b.Div(b.Shape(x, start=1, end=2), [groups])
        repeated = b.Expand(b.Unsqueeze(parameter, [1]), b.Concat([groups], group_size, axis=0))
        return b.Reshape(repeated, [-1])

    precision = TensorProto.DOUBLE if x.dtype == np.float64 else None
    scale, bias = by_channel(node.input(1)), by_channel(node.input(2))
    return [b.GroupNormalization(x, scale, bias, stash_type=precision, **node.attrs)]


@_upgrades(
    "BatchNormalization",
    opset=9,
    where=lambda node: node.attrs.get("spatial") == 0 and not node.outputs[1:],
)
def _normalize_flattened(b: Builder, node: Node) -> list[Value]:
    """With `spatial` off, each element of a sample has statistics of its own, as a channel has."""
    x, parameters = node.input(0), (b.Reshape(parameter, [-1]) for parameter in node.inputs[1:])
    flat = b.BatchNormalization(b.Flatten(x), *parameters, epsilon=node.attrs.get("epsilon"))
    return [b.Reshape(flat, b.Shape(x))]


@_upgrades("Dropout", opset=10, where=lambda node: any(map(node.graph.is_used, node.outputs[1:])))
def _cast_mask(b: Builder, node: Node) -> list[Value]:
    """The mask had the data's type, and is now boolean."""
    x = node.input(0)
    result, mask = b.node("Dropout", x, outputs=2).outputs
    return [result, b.Where(mask, b.constant(1.0, x.dtype), b.constant(0.0, x.dtype))]


# The rest were experimental. ONNX has forgotten them, but ONNX Runtime runs them in the old opsets.


@_upgrades("Affine", "ImageScaler", "Scale", opset=10)
def _multiply_and_add(b: Builder, node: Node) -> list[Value]:
    attrs = node.attrs
    scaled = b.Mul(node.input(0), attrs.get("scale", attrs.get("alpha", 1.0)))
    offset = [[[x]] for x in attrs["bias"]] if "bias" in attrs else attrs.get("beta")
    return [b.Add(scaled, offset) if offset else scaled]


@_upgrades("ParametricSoftplus", "ScaledTanh", opset=10)
def _scale_around_activation(b: Builder, node: Node) -> list[Value]:
    activation = b.Tanh if node.is_op("ScaledTanh") else b.Softplus
    return [b.Mul(activation(b.Mul(node.input(0), node.attrs["beta"])), node.attrs["alpha"])]


@_upgrades("Crop", opset=10)
def _slice_image(b: Builder, node: Node) -> list[Value]:
    left, top, right, bottom = node.attrs["border"]
    size = node.attrs.get("scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or _TO_THE_END, -right or _TO_THE_END]
    return [b.Slice(node.input(0), [top, left], ends, [2, 3])]


@_upgrades("DynamicSlice", opset=10)
def _slice(b: Builder, node: Node) -> list[Value]:
    return [b.Slice(*node.inputs)]


@_upgrades("MeanVarianceNormalization", opset=9)
def _name_normalized_axes(b: Builder, node: Node) -> list[Value]:
    x, axes = node.input(0), [0, 1, 2, 3] if node.attrs.get("across_channels") else [0, 2, 3]
    if node.attrs.get("normalize_variance", 1):
        return [b.MeanVarianceNormalization(x, axes=axes)]
    return [b.Sub(x, stage(b, "ReduceMean", x, axes=axes).output)]
