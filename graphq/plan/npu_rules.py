"""What an NPU demands of each operator's quantizers, after the QNN execution provider."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphq.algorithms.noise import storage_dtype
from graphq.calibrate.distribution import BIN_SHIFT
from graphq.dialects import Trait, attribute, has_trait
from graphq.dialects.ancestry import ancestors, is_layout
from graphq.dialects.masks import MIN_PENALTY, is_additive_mask
from graphq.ir import Node, Value
from graphq.ir.types import is_float
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import UINT8, UINT16, Activations, Type
from graphq.schemes import Context
from graphq.schemes.npu import calibrated_qparams

_WITH_PARAMETERS = "Clip", "Pad", "Resize"
_NORMALIZATIONS = "InstanceNormalization", "LayerNormalization"
_GAIN, _BIAS = 1, 2
_MAX_BIAS = 2**31 - 2**8

_FIXED_16_BITS = {"Sigmoid": (2**-16, 0), "Tanh": (2**-15, 2**15)}

_PENALTY = 255
"""Takes the place of a mask's huge number. It need only push a score below every real one."""

_MASKED_MARGIN = 16
"""Masked scores saturate this far below the least real one, where Softmax gives them about 1e-7."""


def dtype_of(stored: Type) -> np.dtype[Any]:
    return storage_dtype(Activations(type=stored))


def data_operands(node: Node) -> dict[int, Value]:
    """The float operands by position, without those that only set parameters, such as a Resize's scales."""
    inputs = node.inputs[:1] if node.is_op(*_WITH_PARAMETERS) else node.inputs
    return {index: x for index, x in enumerate(inputs) if x is not None and x.dtype == np.float32}


def keeps_scale(node: Node) -> bool:
    """Whether its results must have the qparams of its first operand."""
    is_nearest = node.is_op("Resize") and attribute(node, "mode") == "nearest"
    selects = node.is_op("GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "TopK")
    return is_nearest or selects or has_trait(node.op, Trait.MOVES_DATA)


def operand_type(node: Node, index: int, stored: Type) -> Type:
    """The type in which an operand is quantized.

    Beside a 16-bit operand, a product's other one and a normalization's gain have 8 bits.
    """
    return UINT8 if stored == UINT16 and index == 1 and node.is_op("MatMul", *_NORMALIZATIONS) else stored


def value_qparams(value: Value, stored: Type, context: Context) -> QParams | None:
    if stored == UINT16 and (node := value.made_by(*_FIXED_16_BITS)):
        scale, zero_point = _FIXED_16_BITS[node.op.name]
        return QParams(np.array(scale, np.float32), np.array(zero_point, np.uint16))
    seen = context.observations.statistics.get(value.name)
    if seen is None or not is_additive_mask(value):
        return calibrated_qparams(value, stored, context)
    # Fixed shapes need padding, which the samples may not show.
    if not any(_is_penalty(x, context) for x in ancestors([value], _passes_penalties)):
        if seen.low == seen.high == 0:  # flags, from which a mask is made
            return QParams.from_range(-1, 1, dtype_of(stored), symmetric=True)
        return calibrated_qparams(value, stored, context)
    levels = (seen.histogram[0].astype(np.uint32) << BIN_SHIFT).view(np.float32)
    scores = levels[levels > -MIN_PENALTY / 2]
    low = scores.min() - _MASKED_MARGIN if scores.any() else -_PENALTY
    return QParams.from_range(low, max(seen.high, 0), dtype_of(stored))


def constant_qparams(
    node: Node, index: int, stored: Type, earlier: Mapping[int, QParams | None]
) -> QParams | None:
    """`earlier` are the qparams of the operands before it. None if no qparams hold the constant."""
    value = node.input(index)
    array = value.numpy()
    if index == _BIAS and node.is_op(*_NORMALIZATIONS):
        if not (x := earlier.get(0)) or not (gain := earlier.get(_GAIN)):
            return None
        scale = np.asarray(x.scale * gain.scale)
        return QParams(scale, np.zeros((), np.int32)) if np.abs(array).max() < _MAX_BIAS * scale else None
    low, high = array.min(initial=0), array.max(initial=0)
    if max(-low, high) >= MIN_PENALTY and is_additive_mask(node.output):
        low, high = max(low, -_PENALTY), min(high, _PENALTY)
    return QParams.from_range(low, high, dtype_of(stored)) if np.isfinite([low, high]).all() else None


def _passes_penalties(node: Node) -> bool:
    return is_layout(node) or has_trait(node.op, Trait.ELEMENTWISE)


def _is_penalty(value: Value, context: Context) -> bool:
    """Whether it holds a mask's huge number, or is an input of zeros that might."""
    if value.const is not None:
        return is_float(value.dtype) and bool(np.abs(value.numpy()).max(initial=0) >= MIN_PENALTY)
    if (seen := context.observations.statistics.get(value.name)) is None:
        return False
    is_blank_input = value.producer is None and seen.low == seen.high == 0
    return seen.has_infinity or seen.low <= -MIN_PENALTY / 2 or is_blank_input
