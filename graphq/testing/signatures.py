"""What ONNX's schemas say about a pattern: the opsets that can express it, and the types that it can have."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphq.dialects.onnx import DOMAINS, operands_sharing_type, schema
from graphq.ir import Op
from graphq.rewrite.guards import HasDtype
from graphq.rewrite.patterns import (
    Call,
    Capture,
    Each,
    Either,
    Guarded,
    Literal,
    Omittable,
    Pattern,
    Quantizer,
    Wrapper,
)

_MAX_REMEMBERED = 4096

Dtypes: TypeAlias = tuple[np.dtype[Any], ...]


def dtypes(names: str) -> Dtypes:
    return tuple(map(np.dtype, names.split()))


FLOATS = dtypes("float32 float16 float64")
ALL = FLOATS + dtypes("int32 int64 uint8 int8 bool uint16 int16 uint32 uint64")
"""In order of preference."""


def common(a: Dtypes, b: Dtypes) -> Dtypes:
    return tuple(dtype for dtype in a if dtype in b)


def parts_of(patterns: Sequence[Pattern]) -> list[Pattern]:
    """Each pattern within these, once."""
    found, pending = dict.fromkeys(patterns), list(patterns)
    while pending:
        new = dict.fromkeys(part for part in pending.pop().parts if part not in found)
        found |= new
        pending += new
    return list(found)


@lru_cache(_MAX_REMEMBERED)
def expressible(pattern: Pattern, opset: int, *, fully: bool = False) -> bool:
    """Whether the operators exist in this opset, with the operands and attributes that the pattern demands.

    A captured attribute is None where it does not exist; `fully` demands those too.
    """
    inner = (expressible(part, opset, fully=fully) for part in pattern.parts)
    if isinstance(pattern, Either):
        return any(inner)
    if isinstance(pattern, Call | Quantizer) and pattern.op.domain == "":
        known = schema(pattern.op, opset)
        if (
            known is None
            or known.deprecated
            or (isinstance(pattern, Call) and not _suits(pattern, known, fully))
        ):
            return False
    return is_optional(pattern) or all(inner)


def is_optional(pattern: Pattern) -> bool:
    return isinstance(pattern, Omittable | Each) or (isinstance(pattern, Literal) and pattern.value is None)


def _suits(call: Call, known: onnx.defs.OpSchema, fully: bool) -> bool:
    named = {
        name for name, x in call.attributes.items() if not isinstance(x, Capture) or (fully and x.captures)
    }
    needed = sum(not is_optional(operand) for operand in call.operands)
    enough = len(call.operands) >= known.min_input or any(isinstance(x, Each) for x in call.operands)
    return enough and needed <= known.max_input and named <= known.attributes.keys()


def schema_of(op: Op, opset: int) -> onnx.defs.OpSchema | None:
    return schema(op, opset if op.domain == "" else 1) if op.domain in DOMAINS else None


def siblings(op: Op, opset: int, index: int, count: int) -> tuple[int, ...]:
    """The operands that have the type of this one. Without a schema, all are taken to."""
    return operands_sharing_type(op, opset, index, count) or tuple(range(count))


def gives_its_type(op: Op, opset: int, index: int) -> bool:
    """Whether the first result has the type of this operand."""
    known = schema_of(op, opset)
    return known is None or (
        bool(known.inputs) and _input(known, index).type_str == known.outputs[0].type_str
    )


@cache
def accepted(op: Op, opset: int, index: int | None) -> Dtypes:
    """The types of an operand or, without an index, of the first result."""
    known = schema_of(op, opset)
    if known is None:
        return ALL
    names = (known.outputs[0] if index is None else _input(known, index)).types
    codes = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in ALL}
    return tuple(x for x in ALL if f"tensor({onnx.TensorProto.DataType.Name(codes[x]).lower()})" in names)


def _input(known: onnx.defs.OpSchema, index: int) -> onnx.defs.OpSchema.FormalParameter:
    return known.inputs[min(index, len(known.inputs) - 1)]


@lru_cache(_MAX_REMEMBERED)
def possible(pattern: Pattern, opset: int) -> Dtypes:
    """The types that a value which matches the pattern can have."""
    if isinstance(pattern, Guarded) and isinstance(pattern.guard, HasDtype):
        return pattern.guard.dtypes
    if isinstance(pattern, Wrapper):
        return possible(pattern.inner, opset)
    if isinstance(pattern, Either):
        found = [x for part in pattern.parts if expressible(part, opset) for x in possible(part, opset)]
        return tuple(dict.fromkeys(found))
    if isinstance(pattern, Literal) and pattern.value is not None and (pattern.value % 1).any():
        return FLOATS
    if isinstance(pattern, Quantizer):
        return accepted(pattern.op, opset, None)
    if not isinstance(pattern, Call):
        return ALL
    if pattern.op == Op("", "Cast") and isinstance(to := pattern.attributes.get("to"), int):
        return (onnx.helper.tensor_dtype_to_np_dtype(to),)
    result = ALL if pattern.index else accepted(pattern.op, opset, None)
    for index, operand in enumerate(pattern.operands):
        if not pattern.index and gives_its_type(pattern.op, opset, index):
            result = common(result, possible(operand, opset)) or result
    return result
