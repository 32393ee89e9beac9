"""`op`, which makes the pattern for a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphq.errors import InputError
from graphq.ir import Op
from graphq.rewrite.feasibility import check_calls
from graphq.rewrite.patterns import (
    OTHER_ATTRIBUTES,
    Call,
    Capture,
    Each,
    Either,
    Operand,
    Pattern,
    as_pattern,
)
from graphq.rewrite.spelling import check_pattern, standard_operators
from graphq.rewrite.stubs import StandardPatterns


class _Domain:
    """The operators of one domain. Any name is taken."""

    def __init__(self, domain: str) -> None:
        self._domain = domain

    def __getattr__(self, name: str) -> Callable[..., Call]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *operands, **attributes: _call(Op(self._domain, name), operands, attributes)

    def any_of(self, *names: str) -> Callable[..., Pattern]:
        return lambda *operands, **attributes: Either(
            tuple(_call(Op(self._domain, name), operands, attributes) for name in names)
        )


class _Standard(StandardPatterns):
    """`op.Relu(v.x)`; in another domain `op["tf"].Relu(v.x)`; either of two `op.any_of("Min", "Max")`."""

    def __getitem__(self, domain: str) -> _Domain:
        return _Domain(domain)

    if not TYPE_CHECKING:  # a type checker is to know only the operators in the stubs

        def __getattr__(self, name: str) -> Callable[..., Call]:
            if name.startswith("__"):
                raise AttributeError(name)
            return lambda *operands, **attributes: _checked([name], operands, attributes)[0]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *standard_operators()]

    def any_of(self, *names: str) -> Callable[..., Pattern]:
        return lambda *operands, **attributes: Either(_checked(names, operands, attributes))


op = _Standard()


def _checked(
    names: Sequence[str], operands: Sequence[Operand], attributes: Mapping[str, Any]
) -> tuple[Call, ...]:
    calls = tuple(_call(Op("", name), operands, attributes) for name in names)
    for call in calls:
        check_pattern(call.op.name, call.attributes)
    check_calls(calls)
    return calls


def _call(kind: Op, operands: Sequence[Operand], attributes: Mapping[str, Any]) -> Call:
    patterns = tuple(map(as_pattern, operands))
    if sum(isinstance(pattern, Each) for pattern in patterns) > 1:
        raise InputError(f"a pattern for {kind.name} can have only one starred operand")
    named = {name: _as_attribute(name, x) for name, x in attributes.items() if name != OTHER_ATTRIBUTES}
    return Call(kind, patterns, named, attributes.get(OTHER_ATTRIBUTES))


def _as_attribute(name: str, expected: Any) -> Any:
    if isinstance(expected, Pattern) and not isinstance(expected, Capture):
        raise InputError(
            f"the attribute {name} takes a value or a bare capture; test it in the rule's function"
        )
    return expected.tolist() if isinstance(expected, np.generic) else expected
