"""Refusing a pattern that can never match, which would otherwise fail in silence."""

from collections.abc import Sequence
from functools import cache
from inspect import Parameter
from numbers import Real
from typing import NamedTuple

import numpy as np
from onnx.defs import OpSchema

from graphq.dialects import tf
from graphq.dialects.declared import DECLARED, Declaration
from graphq.errors import InputError, suggest
from graphq.rewrite.element_types import operand_type_mismatch, types_of
from graphq.rewrite.guards import Guard, Size, check_together
from graphq.rewrite.patterns import (
    Call,
    Capture,
    Each,
    Either,
    Guarded,
    Literal,
    Named,
    Omittable,
    Pattern,
    Quantizer,
    Sized,
    guards_on,
    heads,
)
from graphq.rewrite.spelling import versions

_NEVER = "the pattern can never match"
_USUAL_OPSETS = range(7, 1 << 30)
"""Runtimes start at 7. A rule for an older form of an operator says so with `opset`."""

_REQUIRED = OpSchema.FormalParameterOption.Single
_LIST = (list, tuple, np.ndarray), "a list"
_NUMBER = (Real, np.ndarray), "a number"
_ATTRIBUTE_TYPES: dict[OpSchema.AttrType, tuple[tuple[type, ...], str]] = {
    OpSchema.AttrType.FLOAT: _NUMBER,
    OpSchema.AttrType.FLOATS: _LIST,
    OpSchema.AttrType.INT: _NUMBER,
    OpSchema.AttrType.INTS: _LIST,
    OpSchema.AttrType.STRING: ((str, bytes), "a string"),
    OpSchema.AttrType.STRINGS: _LIST,
}


def check_calls(alternatives: Sequence[Call]) -> None:
    """One of them must fit some version of its operator."""
    reasons = [_call_mismatch(call, range(1 << 30)) for call in alternatives]
    if all(reasons):
        raise InputError(f"{_NEVER}: {reasons[0] if reasons else 'it names no operator'}")


def check_feasible(patterns: Sequence[Pattern], opsets: range | None, rule: str) -> None:
    """A rule's patterns must fit its opsets, and each name must be able to stand for one thing."""
    if opsets is not None and not opsets:
        raise InputError(f"rule {rule} holds in no opset: {opsets} is empty")
    is_standard = all(isinstance(x, Call | Quantizer) and not x.op.domain for x in heads(patterns[0]))
    held = opsets if opsets and is_standard else _USUAL_OPSETS

    @cache
    def why_unmatchable(pattern: Pattern) -> str | None:
        inner = [] if isinstance(pattern, Omittable | Each) else list(map(why_unmatchable, pattern.parts))
        if isinstance(pattern, Either):
            return inner[0] if inner and all(inner) else None
        own = _call_mismatch(pattern, held) if isinstance(pattern, Call) else None
        if reason := own or next(filter(None, inner), None):
            return reason
        if isinstance(pattern, Guarded) and types_of(pattern) == frozenset():
            return f"{pattern} cannot be {pattern.guard}"
        return None

    for reason in filter(None, map(why_unmatchable, patterns)):
        raise InputError(f"{_NEVER} in the opsets of rule {rule}: {reason}")
    uses: dict[str, list[_Use]] = {}
    for pattern in patterns:
        for use in _uses(pattern):
            uses.setdefault(use.name, []).append(use)
    uses.pop("_", None)
    for name, places in uses.items():
        if len(roles := dict.fromkeys(use.role for use in places)) > 1:
            raise InputError(f"{_NEVER}: in rule {rule}, v.{name} stands for {' and for '.join(roles)}")
        check_together(name, [guard for use in places for guard in use.guards])


def _call_mismatch(call: Call, opsets: range) -> str | None:
    """Why no node in these opsets fits the call, said of the newest. Runtimes may know more operators."""
    if call.op in DECLARED and call.op.domain != tf.DOMAIN:
        return _declaration_mismatch(call, DECLARED[call.op])
    reason, until = None, opsets.stop
    for schema in reversed(versions(call.op)):
        if max(schema.since_version, opsets.start) < until:
            checks = (_operand_mismatch, _attribute_mismatch, operand_type_mismatch)
            if (found := next(filter(None, (check(call, schema) for check in checks)), None)) is None:
                return None
            reason, until = reason or f"{call.op} {found}", schema.since_version
    return reason


def _declaration_mismatch(call: Call, declaration: Declaration) -> str | None:
    kinds = {parameter.kind for parameter in declaration.parameters}
    needed = sum(not _may_be_omitted(operand) for operand in call.operands)
    if needed > len(declaration.operands) and Parameter.VAR_POSITIONAL not in kinds:
        names = ", ".join(operand.name for operand in declaration.operands)
        return f"{call.op} takes the operands ({names}), but is given {len(call.operands)}"
    for name in () if Parameter.VAR_KEYWORD in kinds else call.attributes:
        if name not in declaration.attributes:
            return f"{call.op} has no attribute {name!r}{suggest(name, declaration.attributes)}"
    return None


def _operand_mismatch(call: Call, schema: OpSchema) -> str | None:
    operands, starred = call.operands, any(isinstance(x, Each) for x in call.operands)
    needed = max((i + 1 for i, x in enumerate(operands) if not _may_be_omitted(x)), default=0) - starred
    if needed > schema.max_input or (not starred and len(operands) < schema.min_input):
        names = ", ".join(operand.name for operand in schema.inputs)
        return f"takes the operands ({names}), but is given {len(operands)}"
    for operand, formal in zip(() if starred else operands, schema.inputs, strict=False):
        if isinstance(operand, Literal) and operand.value is None and formal.option == _REQUIRED:
            return f"cannot omit its operand {formal.name}"
    return None


def _may_be_omitted(pattern: Pattern) -> bool:
    if isinstance(pattern, Either):
        return any(map(_may_be_omitted, pattern.parts))
    return isinstance(pattern, Omittable | Each) or (isinstance(pattern, Literal) and pattern.value is None)


def _attribute_mismatch(call: Call, schema: OpSchema) -> str | None:
    known = schema.attributes
    for name, expected in call.attributes.items():
        if expected is None or isinstance(expected, Capture):
            continue
        if name not in known:
            return f"has no attribute {name} in the form of opset {schema.since_version}"
        types, description = _ATTRIBUTE_TYPES.get(known[name].type, ((object,), ""))
        if not isinstance(expected, types):
            return f"has {description} as its {name}, not {expected!r}"
    for name, attribute in known.items():
        if attribute.required and name not in call.attributes and call.other_attributes is None:
            return f"always has the attribute {name}; mention it, as in {name}=v._"
    return None


class _Use(NamedTuple):
    name: str
    role: str
    guards: tuple[Guard, ...] = ()


def _uses(pattern: Pattern, guards: tuple[Guard, ...] = ()) -> list[_Use]:
    """The names that every match binds. One inside an alternative or an optional part may stay unbound."""
    if isinstance(pattern, Capture):
        return [_Use(pattern.name, "a value", guards)]
    if isinstance(pattern, Each):
        return [_Use(name, "a list") for name in pattern.captures]
    if isinstance(pattern, Quantizer):
        return [*_uses(pattern.operand), _Use(pattern.qparams.name, "qparams")]
    if isinstance(pattern, Call):
        return [use for operand in pattern.operands for use in _uses(operand)]
    if isinstance(pattern, Guarded):
        dims = pattern.guard.dims if isinstance(pattern, Sized) else ()
        sizes = [_Use(x.name, "several sizes" if x.many else "a size") for x in dims if isinstance(x, Size)]
        return [*_uses(pattern.inner, (*guards, pattern.guard)), *sizes]
    if not isinstance(pattern, Named):
        return []
    inner = _uses(pattern.inner, guards)
    is_node = all(isinstance(head, Call | Quantizer) for head in heads(pattern))
    if is_node and pattern.name != "_" and any(use.name == pattern.name for use in _below(pattern)):
        raise InputError(f"{_NEVER}: v.{pattern.name} would be both {pattern} and a value inside it")
    return [*inner, _Use(pattern.name, "a value", (*guards, *guards_on(pattern)))]


def _below(pattern: Pattern) -> list[_Use]:
    return _below(pattern.inner) if isinstance(pattern, Guarded | Named) else _uses(pattern)
