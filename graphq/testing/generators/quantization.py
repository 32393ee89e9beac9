"""Quantizers, whose qparams repeat earlier ones, differ from them in one respect, or are new."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphq.dialects.qdq import QUANTIZE
from graphq.ir import Array
from graphq.numerics import QParams, integer_range
from graphq.testing import signatures
from graphq.testing.site import Site, Sizes, generator

_SCALES = (1, 0.5, 0.1, 0.25, 0.02, 2, 0.0078125, 0.037, 6 / 255)
_QUANTIZED_TYPES = signatures.dtypes("uint8 int8 uint8 int8 uint8 int8 int16 uint16")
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
        site.operand(0, None, _float_type(site) if quantizes else _quantized_type(site))
    x = site.operands[0]
    qparams = grower.bindings.get(name)  # the operand may have settled it
    if not isinstance(qparams, QParams):
        floats, integers = (x.dtype, _quantized_type(site)) if quantizes else (_float_type(site), x.dtype)
        site.require(floats.kind == "f" and integers.kind in "iu")
        qparams = _qparams(site, x.shape, floats, integers)
    site.require(_fits(qparams, x.shape))
    grower.used_qparams.append(qparams)
    if name != "_":
        grower.bindings[name] = qparams
    site.parameter(1, qparams.scale, qparams.scale.dtype)
    implied = not qparams.zero_point.any() and (qparams.dtype == np.uint8 or not quantizes)
    if site.has(2) if implied or site.call.other_attributes is None else site.allows(2):
        site.parameter(2, qparams.zero_point, qparams.dtype)
    site.attribute("axis", [qparams.axis])
    site.attribute("block_size", [qparams.block_size or None])


def _float_type(site: Site) -> np.dtype[Any]:
    """float16 stands in for every favourite type that a quantizer does not take."""
    single, half = signatures.FLOATS[:2]
    if site.op == QUANTIZE:
        halves = site.grower.favourite != single and half in site.possible(0)
    else:
        halves = site.grower.favourite != single if site.wanted.dtype is None else site.wanted.dtype == half
    return half if halves and site.opset >= _FIRST_OPSET_WITH_HALVES else single


def _quantized_type(site: Site) -> np.dtype[Any]:
    allowed = signatures.accepted(site.op, site.opset, None if site.op == QUANTIZE else 0)
    if site.op == QUANTIZE and site.wanted.dtype is not None and site.wanted.dtype in allowed:
        return site.wanted.dtype
    if site.op != QUANTIZE:
        allowed = signatures.common(allowed, site.possible(0)) or allowed
    earlier = [qparams.dtype for qparams in site.grower.used_qparams[-1:] if qparams.dtype in allowed]
    if earlier and site.chance(max(site.grower.alike, 0.7)):
        return earlier[0]
    return site.choose(signatures.common(_QUANTIZED_TYPES, allowed) or allowed)


def _qparams(site: Site, shape: Sizes, floats: np.dtype[Any], integers: np.dtype[Any]) -> QParams:
    usable = [x for x in site.grower.used_qparams if x.scale.dtype == floats and _fits(x, shape)]
    if not (usable and site.chance(max(site.grower.alike, 0.5))):
        return _new_qparams(site, shape, floats, integers)
    qparams = site.choose(usable[::-1])
    if qparams.dtype != integers:
        return replace(
            qparams,
            zero_point=np.clip(qparams.zero_point.astype(int), *integer_range(integers)).astype(integers),
        )
    match site.choose(("same", "same", "same", "zero point", "scale", "nearly", "axis")):
        case "zero point":
            return replace(qparams, zero_point=_zero_points(site, qparams.scale.shape, integers))
        case "scale":
            return replace(qparams, scale=np.asarray(qparams.scale * site.choose((2, 0.5, 3, 0.8)), floats))
        case "nearly":
            return replace(qparams, scale=np.asarray(qparams.scale * site.choose((1.01, 1.000005)), floats))
        case "axis" if qparams.axis is not None and not qparams.block_size:
            return replace(
                qparams, axis=site.choose([i for i, n in enumerate(shape) if n == qparams.scale.size])
            )
    return qparams


def _new_qparams(site: Site, shape: Sizes, floats: np.dtype[Any], integers: np.dtype[Any]) -> QParams:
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
    scale = np.full(entries, site.choose(_SCALES) / (16 if integers.itemsize > 1 else 1))
    if entries:
        scale *= np.random.default_rng(site.seed()).choice([1, 0.5, 2, 0.3], entries)
    return QParams(scale.astype(floats), _zero_points(site, entries, integers), axis, block_size)


def _zero_points(site: Site, shape: Sizes, integers: np.dtype[Any]) -> Array:
    if integers.itemsize > 2:
        return np.zeros(shape, integers)
    least, greatest = integer_range(integers)
    options = [0, least, (least + greatest + 1) // 2, least, 3, 10, greatest - 27, greatest]
    if site.chance(0.25):  # just off an end, or where the rule draws a line
        offsets = (1, 2, *(int(x) for x in site.grower.hints.numbers if x.is_integer()))
        options = [x for n in offsets for x in (least + n, n, greatest - n) if least <= x <= greatest]
    if shape and site.chance(0.4):
        return np.random.default_rng(site.seed()).choice(options, shape).astype(integers)
    return np.full(shape, site.choose(options), integers)


def _blocks(shape: Sizes, axis: int) -> Sizes:
    return tuple(-(-size // _BLOCK) if i == axis % len(shape) else size for i, size in enumerate(shape))


def _fits(qparams: QParams, shape: Sizes) -> bool:
    if qparams.axis is None:
        return True
    if not -len(shape) <= qparams.axis < len(shape):
        return False
    return qparams.scale.shape == (
        _blocks(shape, qparams.axis) if qparams.block_size else (shape[qparams.axis],)
    )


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
    for index, integers in ((1, a.dtype), (4, b.dtype), (6, a.dtype)):
        site.parameter(index, site.choose(_SCALES), np.float32)
        site.parameter(index + 1, _zero_points(site, (), integers), integers)
