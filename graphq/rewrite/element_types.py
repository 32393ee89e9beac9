"""The types that a pattern's guards and ONNX's schemas leave to a value, in any opset."""

from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

import onnx
from onnx.defs import OpSchema

from graphq.rewrite.guards import HasDtype
from graphq.rewrite.patterns import Call, Each, Either, Guarded, Named, Pattern
from graphq.rewrite.spelling import versions

Types: TypeAlias = frozenset[str] | None
"""NumPy's names for tensors' types, and ONNX's for other values. None is any type."""

_MAX_REMEMBERED = 4096

_DTYPES = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in onnx.helper.get_all_tensor_dtypes()}
_NAMES = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": x.name for code, x in _DTYPES.items()}


class _Formal(NamedTuple):
    name: str
    variable: str
    """Operands and results with the same variable have the same type."""
    types: frozenset[str]


def operand_type_mismatch(call: Call, schema: OpSchema) -> str | None:
    """Why the operands of this version of the operator cannot have the types that the call demands."""
    found = _solve(call, schema)
    return found if isinstance(found, str) else None


@lru_cache(_MAX_REMEMBERED)
def types_of(pattern: Pattern) -> Types:
    if isinstance(pattern, Guarded) and isinstance(pattern.guard, HasDtype):
        return _narrowed(frozenset(x.name for x in pattern.guard.dtypes), types_of(pattern.inner))
    if isinstance(pattern, Guarded | Named):
        return types_of(pattern.inner)
    if isinstance(pattern, Either):
        options = list(map(types_of, pattern.alternatives))
    elif isinstance(pattern, Call):
        options = [_result_types(pattern, schema) for schema in versions(pattern.op)]
    else:
        return None
    return None if not options or None in options else frozenset().union(*filter(None, options))


def _result_types(call: Call, schema: OpSchema) -> frozenset[str]:
    if isinstance(solved := _solve(call, schema), str):
        return frozenset()
    if call.op.name == "Cast" and isinstance(to := call.attributes.get("to"), int) and to in _DTYPES:
        return frozenset([_DTYPES[to].name])
    results = _formals(schema)[1]
    result = results[min(call.index or 0, len(results) - 1)]
    return solved.get(result.variable, result.types)


def _solve(call: Call, schema: OpSchema) -> dict[str, frozenset[str]] | str:
    """The types that are left to each of the schema's variables, or why one has none."""
    solved: dict[str, frozenset[str]] = {}
    formals = _formals(schema)[0]
    for index, operand in enumerate(call.operands if formals else ()):
        if isinstance(operand, Each):
            break
        formal, given = formals[min(index, len(formals) - 1)], types_of(operand)
        allowed = solved.get(formal.variable, formal.types)
        if not (left := _narrowed(allowed, given)):
            return f"takes {_listed(allowed)} as its {formal.name}, which {operand} cannot be"
        if formal.variable:
            solved[formal.variable] = left
    return solved


@cache
def _formals(schema: OpSchema) -> tuple[list[_Formal], ...]:
    """Those of the operands, and of the results."""
    return tuple(
        [
            _Formal(x.name, x.type_str * x.is_homogeneous, frozenset(_NAMES.get(y, y) for y in x.types))
            for x in group
        ]
        for group in (schema.inputs, schema.outputs)
    )


def _narrowed(types: frozenset[str], by: Types) -> frozenset[str]:
    return types if by is None else types & by


def _listed(types: frozenset[str]) -> str:
    return " or ".join(sorted(types))
