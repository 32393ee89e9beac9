"""Quantizers, on grids that are the same as an earlier one, differ from it in one respect, or are new."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphq.dialects.qdq import QUANTIZE
from graphq.ir import Array
from graphq.numerics import QParams, code_range
from graphq.testing import signatures
from graphq.testing.site import Site, Sizes, generator

_SCALES = (1, 0.5, 0.1, 0.25, 0.02, 2, 0.0078125, 0.037, 6 / 255)
_CODES = signatures.dtypes("uint8 int8 uint8 int8 uint8 int8 int16 uint16")
_BLOCK = 2
_FIRST_OPSET_WITH_AXES = 13
_FIRST_OPSET_WITH_HALVES = 19


@generator("QuantizeLinear", "DequantizeLinear")
def quantizer(site: Site) -> None:
    grower, quantizes = site.grower, site.op == QUANTIZE
    name = site.call.other_attributes.name if site.call.other_attributes else "_"
    bound = grower.bindings.get(name)
    if isinstance(bound, QParams):
        site.operand(0, None, bound.scale.dtype if quantizes else bound.dtype)
    else:
        site.operand(0, None, _float_type(site) if quantizes else _code_type(site))
    x = site.operands[0]
    grid = grower.bindings.get(name)  # the operand may have settled it
    if not isinstance(grid, QParams):
        floats, codes = (x.dtype, _code_type(site)) if quantizes else (_float_type(site), x.dtype)
        site.require(floats.kind == "f" and codes.kind in "iu")
        grid = _grid(site, x.shape, floats, codes)
    site.require(_fits(grid, x.shape))
    grower.grids.append(grid)
    if name != "_":
        grower.bindings[name] = grid
    site.parameter(1, grid.scale, grid.scale.dtype)
    implied = not grid.zero_point.any() and (grid.dtype == np.uint8 or not quantizes)
    if site.has(2) if implied or site.call.other_attributes is None else site.allows(2):
        site.parameter(2, grid.zero_point, grid.dtype)
    site.attribute("axis", [grid.axis])
    site.attribute("block_size", [grid.block_size or None])


def _float_type(site: Site) -> np.dtype[Any]:
    """float16 stands in for every favourite type that a quantizer does not take."""
    single, half = signatures.FLOATS[:2]
    if site.op == QUANTIZE:
        halves = site.grower.favourite != single and half in site.possible(0)
    else:
        halves = site.grower.favourite != single if site.wanted.dtype is None else site.wanted.dtype == half
    return half if halves and site.opset >= _FIRST_OPSET_WITH_HALVES else single


def _code_type(site: Site) -> np.dtype[Any]:
    allowed = signatures.accepted(site.op, site.opset, None if site.op == QUANTIZE else 0)
    if site.op == QUANTIZE and site.wanted.dtype is not None and site.wanted.dtype in allowed:
        return site.wanted.dtype
    if site.op != QUANTIZE:
        allowed = signatures.common(allowed, site.possible(0)) or allowed
    earlier = [grid.dtype for grid in site.grower.grids[-1:] if grid.dtype in allowed]
    if earlier and site.chance(max(site.grower.alike, 0.7)):
        return earlier[0]
    return site.choose(signatures.common(_CODES, allowed) or allowed)


def _grid(site: Site, shape: Sizes, floats: np.dtype[Any], codes: np.dtype[Any]) -> QParams:
    usable = [x for x in site.grower.grids if x.scale.dtype == floats and _fits(x, shape)]
    if not (usable and site.chance(max(site.grower.alike, 0.5))):
        return _new_grid(site, shape, floats, codes)
    grid = site.choose(usable[::-1])
    if grid.dtype != codes:
        return replace(
            grid, zero_point=np.clip(grid.zero_point.astype(int), *code_range(codes)).astype(codes)
        )
    match site.choose(("same", "same", "same", "zero point", "scale", "nearly", "axis")):
        case "zero point":
            return replace(grid, zero_point=_zero_points(site, grid.scale.shape, codes))
        case "scale":
            return replace(grid, scale=np.asarray(grid.scale * site.choose((2, 0.5, 3, 0.8)), floats))
        case "nearly":
            return replace(grid, scale=np.asarray(grid.scale * site.choose((1.01, 1.000005)), floats))
        case "axis" if grid.axis is not None and not grid.block_size:
            return replace(grid, axis=site.choose([i for i, n in enumerate(shape) if n == grid.scale.size]))
    return grid


def _new_grid(site: Site, shape: Sizes, floats: np.dtype[Any], codes: np.dtype[Any]) -> QParams:
    long_axes = [axis for axis, size in enumerate(shape) if size > 1 and (axis == 1 or site.is_free("axis"))]
    axis, block_size = None, 0
    entries: Sizes = ()
    if long_axes and site.opset >= _FIRST_OPSET_WITH_AXES and site.chance(0.25):
        axis = site.choose(long_axes)
        entries = (shape[axis],)
        if site.is_free("block_size") and site.chance(0.15):
            block_size, entries = _BLOCK, _blocks(shape, axis)
        if site.is_free("axis") and site.chance(0.2):
            axis -= len(shape)
    scale = np.full(entries, site.choose(_SCALES) / (16 if codes.itemsize > 1 else 1))
    if entries:
        scale *= np.random.default_rng(site.seed()).choice([1, 0.5, 2, 0.3], entries)
    return QParams(scale.astype(floats), _zero_points(site, entries, codes), axis, block_size)


def _zero_points(site: Site, shape: Sizes, codes: np.dtype[Any]) -> Array:
    if codes.itemsize > 2:
        return np.zeros(shape, codes)
    least, greatest = code_range(codes)
    options = [0, least, (least + greatest + 1) // 2, least, 3, 10, greatest - 27, greatest]
    if site.chance(0.25):  # just off an end, or where the rule draws a line
        offsets = (1, 2, *(int(x) for x in site.grower.hints.numbers if x.is_integer()))
        options = [x for n in offsets for x in (least + n, n, greatest - n) if least <= x <= greatest]
    if shape and site.chance(0.4):
        return np.random.default_rng(site.seed()).choice(options, shape).astype(codes)
    return np.full(shape, site.choose(options), codes)


def _blocks(shape: Sizes, axis: int) -> Sizes:
    return tuple(-(-size // _BLOCK) if i == axis % len(shape) else size for i, size in enumerate(shape))


def _fits(grid: QParams, shape: Sizes) -> bool:
    if grid.axis is None:
        return True
    if not -len(shape) <= grid.axis < len(shape):
        return False
    return grid.scale.shape == (_blocks(shape, grid.axis) if grid.block_size else (shape[grid.axis],))


@generator("DynamicQuantizeLinear")
def dynamic_quantizer(site: Site) -> None:
    site.operand(0, site.shape(1))
    site.results = 3


@generator("QLinearMatMul")
def quantized_matmul(site: Site) -> None:
    *batch, columns = site.shape(2)
    a = site.operand(0, (*batch, site.size()), np.uint8)
    site.require(a.rank)
    b = site.operand(3, (a.shape[-1], columns), weight=True)
    site.require(a.dtype.kind in "iu" and b.dtype.kind in "iu")
    for index, codes in ((1, a.dtype), (4, b.dtype), (6, a.dtype)):
        site.parameter(index, site.choose(_SCALES), np.float32)
        site.parameter(index + 1, _zero_points(site, (), codes), codes)
