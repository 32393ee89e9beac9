"""Patterns are inert data: the matcher, the index, the docs and the test generator read one object."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE
from graphq.errors import InputError
from graphq.ir import Array, Op, Value
from graphq.rewrite.guards import Guard, HasDtype, HasRank, HasShape, IsConstant, Satisfies, SingleUse
from graphq.rewrite.spelling import check_pattern

_OTHER_ATTRIBUTES = "**"


class Pattern:
    """Describes a value. `a | b` matches either, and `*a` any number of operands that each match `a`."""

    def constant(self, test: Callable[[Array], object] | None = None) -> Pattern:
        """Only a constant; with `test`, only one whose array passes it in every element."""
        return Guarded(self, IsConstant(test))

    def dtype(self, *dtypes: DTypeLike) -> Pattern:
        return Guarded(self, HasDtype(tuple(map(np.dtype, dtypes))))

    def rank(self, *ranks: int) -> Pattern:
        return Guarded(self, HasRank(ranks))

    def shape(self, *dims: int | None) -> Pattern:
        """None stands for any size."""
        return Guarded(self, HasShape(dims))

    def single_use(self) -> Pattern:
        """Only a value that one node reads and that is no output."""
        return Guarded(self, SingleUse())

    def where(self, test: Callable[[Value], object]) -> Pattern:
        return Guarded(self, Satisfies(test))

    def named(self, name: str) -> Pattern:
        """Capture the matched value too. Its node is its `producer`."""
        return Named(self, name)

    def optional(self) -> Pattern:
        """The operand may be omitted, and then its captures are None."""
        return Omittable(self)

    def __or__(self, other: Operand) -> Pattern:
        return Either((self, as_pattern(other)))

    def __ror__(self, other: Operand) -> Pattern:
        return Either((as_pattern(other), self))

    def __iter__(self) -> Iterator[Pattern]:
        yield Each(self)

    @property
    def parts(self) -> tuple[Pattern, ...]:
        """The patterns directly inside this one."""
        return ()

    @property
    def captures(self) -> dict[str, None]:
        """The names that a match binds, in order."""
        return {name: None for part in self.parts for name in part.captures}


Operand: TypeAlias = Pattern | ArrayLike | None


@dataclass(frozen=True, eq=False)
class Capture(Pattern):
    """`v.name`: any operand or attribute. `**v.name` is every attribute that is not mentioned."""

    name: str

    @property
    def captures(self) -> dict[str, None]:
        return {} if self.name == "_" else {self.name: None}

    def keys(self) -> list[str]:
        return [_OTHER_ATTRIBUTES]

    def __getitem__(self, key: str) -> Capture:
        return self

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Literal(Pattern):
    """A constant of exactly this shape and, in its own type, this value. None is an omitted operand."""

    value: Array | None

    def __str__(self) -> str:
        return str(None if self.value is None else self.value.tolist())


@dataclass(frozen=True, eq=False)
class Call(Pattern):
    """A result of a node: the first, or the one chosen with `[index]`."""

    op: Op
    operands: tuple[Pattern, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    other_attributes: Capture | None = None
    index: int | None = None
    whole: Call | None = None
    """The pattern that was indexed. All results chosen from it must come from one node."""

    def __getitem__(self, index: int) -> Call:
        return replace(self, index=index, whole=self.whole or self)

    @property
    def parts(self) -> tuple[Pattern, ...]:
        attributes = (*self.attributes.values(), self.other_attributes)
        return (*self.operands, *(part for part in attributes if isinstance(part, Capture)))

    def __str__(self) -> str:
        arguments = [*map(str, self.operands), *(f"{name}={x}" for name, x in self.attributes.items())]
        if self.other_attributes:
            arguments.append(f"**{self.other_attributes}")
        return f"{self.op}({', '.join(arguments)})" + ("" if self.index is None else f"[{self.index}]")


@dataclass(frozen=True, eq=False)
class Quantizer(Pattern):
    """A QuantizeLinear or DequantizeLinear whose constant grid is captured as one `QParams`."""

    op: Op
    operand: Pattern
    grid: Capture

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return self.operand, self.grid

    def __str__(self) -> str:
        return f"{'Q' if self.op == QUANTIZE else 'DQ'}({self.operand}, {self.grid})"


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    """The captures of the alternatives that did not match are None."""

    alternatives: tuple[Pattern, ...]

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return self.alternatives

    def __str__(self) -> str:
        return " | ".join(map(str, self.alternatives))


@dataclass(frozen=True, eq=False)
class Wrapper(Pattern):
    inner: Pattern

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return (self.inner,)

    def __str__(self) -> str:
        return str(self.inner)


@dataclass(frozen=True, eq=False)
class Guarded(Wrapper):
    guard: Guard


@dataclass(frozen=True, eq=False)
class Named(Wrapper):
    name: str

    @property
    def captures(self) -> dict[str, None]:
        return {self.name: None, **self.inner.captures}


class Omittable(Wrapper):
    def __str__(self) -> str:
        return f"{self.inner}?"


class Each(Wrapper):
    """Any number of operands. Each capture inside becomes a list with one entry an operand."""

    def __str__(self) -> str:
        return f"*{self.inner}"


def as_pattern(operand: Operand) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if operand is None:
        return Literal(None)
    if isinstance(operand, Real | np.generic | np.ndarray | list | tuple):
        value = np.asarray(operand)
        if value.dtype.kind not in "OU":
            return Literal(value)
    hint = "; call it" if callable(operand) else ""
    raise InputError(
        f"an operand in a pattern is a pattern like v.x, a number or None, not {operand!r}{hint}"
    )


def _as_attribute(name: str, wanted: Any) -> Any:
    if isinstance(wanted, Pattern) and not isinstance(wanted, Capture):
        raise InputError(
            f"the attribute {name} takes a value or a bare capture; test it in the rule's function"
        )
    return wanted.tolist() if isinstance(wanted, np.generic) else wanted


def heads(pattern: Pattern) -> list[Pattern]:
    """The pattern's alternatives, without their guards and names."""
    if isinstance(pattern, Guarded | Named | Either):
        return [head for part in pattern.parts for head in heads(part)]
    return [pattern]


class _Ops:
    """`op.Relu(v.x)`; in another domain `op["tf"].Relu(v.x)`; either of two `op.any_of("Min", "Max")`."""

    def __init__(self, domain: str | None = None) -> None:
        self._domain = domain

    def __getitem__(self, domain: str) -> _Ops:
        return _Ops(domain)

    def __getattr__(self, name: str) -> Callable[..., Call]:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(*operands: Operand, **attributes: Any) -> Call:
            patterns = tuple(map(as_pattern, operands))
            if sum(isinstance(pattern, Each) for pattern in patterns) > 1:
                raise InputError(f"a pattern for {name} can have only one starred operand")
            others = attributes.pop(_OTHER_ATTRIBUTES, None)
            if self._domain is None:
                check_pattern(name, attributes)
            wanted = {key: _as_attribute(key, attribute) for key, attribute in attributes.items()}
            return Call(Op(self._domain or "", name), patterns, wanted, others)

        return call

    def any_of(self, *names: str) -> Callable[..., Pattern]:
        def call(*operands: Operand, **attributes: Any) -> Pattern:
            return Either(tuple(getattr(self, name)(*operands, **attributes) for name in names))

        return call


class _Captures:
    """`v.x` captures under the name x, and `v._` matches anything without capturing it."""

    def __getattr__(self, name: str) -> Capture:
        if name.startswith("__"):
            raise AttributeError(name)
        return Capture(name)


op = _Ops()
v = _Captures()


def Q(value: Operand, grid: Capture) -> Pattern:
    """A QuantizeLinear with a constant integer grid, which is captured as a `QParams`."""
    return _quantizer(QUANTIZE, value, grid)


def DQ(codes: Operand, grid: Capture) -> Pattern:
    """A DequantizeLinear with a constant integer grid, which is captured as a `QParams`."""
    return _quantizer(DEQUANTIZE, codes, grid)


def _quantizer(kind: Op, operand: Operand, grid: Capture) -> Pattern:
    if not isinstance(grid, Capture):
        raise InputError(f"Q and DQ capture a whole grid, as in Q(v.x, v.grid); {grid} is no bare capture")
    return Quantizer(kind, as_pattern(operand), grid)
