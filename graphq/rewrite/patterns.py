"""Patterns are inert data: the matcher, the index, the docs and the test generator read one object."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE
from graphq.errors import InputError
from graphq.ir import Array, Op, Value
from graphq.rewrite.guards import (
    Guard,
    HasDtype,
    HasRank,
    HasShape,
    IsConstant,
    Satisfies,
    SingleUse,
    Size,
    check_together,
)
from graphq.rewrite.spelling import check_result

OTHER_ATTRIBUTES = "**"


class Pattern:
    """Describes a value. `a | b` matches either, and `*a` any number of operands that each match `a`."""

    def constant(self, test: Callable[[Array], object] | None = None) -> Pattern:
        """Only a constant; with `test`, only one whose array passes it in every element."""
        return Guarded(self, IsConstant(test))

    def dtype(self, *dtypes: DTypeLike) -> Pattern:
        return Guarded(self, HasDtype(tuple(map(np.dtype, dtypes))))

    def rank(self, *ranks: int) -> Pattern:
        return Guarded(self, HasRank(ranks))

    def shape(self, *dims: int | str | Pattern | EllipsisType | None) -> Pattern:
        """None is any size, and `v.N` one size wherever it appears. `...` and `*v.name` are any number."""
        guard = HasShape(tuple(map(_as_size, dims)))
        return Sized(self, guard) if guard.variables else Guarded(self, guard)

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

    def maybe(self) -> Pattern:
        """The node may be absent. Its first operand then takes its place, and its captures are None."""
        firsts = {head.parts[0] if _has_operand(head) else None for head in heads(self)}
        if len(firsts) > 1 or (first := firsts.pop()) is None:
            raise InputError(
                f"maybe() is for one node, whose first operand can stand in for it, not for {self}; "
                "an operand that may be omitted is optional()"
            )
        return Maybe((self, first))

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
        """The names that a match binds, in order, but for the shape variables."""
        return {name: None for part in self.parts for name in part.captures}

    @property
    def sizes(self) -> dict[str, None]:
        """The names of the shape variables, in order."""
        own = self.guard.variables if isinstance(self, Sized) else {}
        return {name: None for part in self.parts for name in part.sizes} | own


Operand: TypeAlias = Pattern | ArrayLike | None


@dataclass(frozen=True, eq=False)
class Capture(Pattern):
    """`v.name`: any operand or attribute. `**v.name` is every attribute that is not mentioned."""

    name: str

    @property
    def captures(self) -> dict[str, None]:
        return {} if self.name == "_" else {self.name: None}

    def keys(self) -> list[str]:
        return [OTHER_ATTRIBUTES]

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
class Approximate(Literal):
    """A constant of exactly this shape that is within `atol + rtol * abs(value)` of this value."""

    value: Array
    rtol: float
    atol: float

    @property
    def margin(self) -> Array:
        return np.asarray(self.atol + self.rtol * np.abs(np.where(np.isfinite(self.value), self.value, 0)))

    def __str__(self) -> str:
        return f"approx({super().__str__()})"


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
        check_result(self.op, index)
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
    """A QuantizeLinear or DequantizeLinear whose constant qparams are captured as one `QParams`."""

    op: Op
    operand: Pattern
    qparams: Capture

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return self.operand, self.qparams

    def __str__(self) -> str:
        return f"{'Q' if self.op == QUANTIZE else 'DQ'}({self.operand}, {self.qparams})"


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    """The captures of the alternatives that did not match are None."""

    alternatives: tuple[Pattern, ...]

    @property
    def parts(self) -> tuple[Pattern, ...]:
        return self.alternatives

    def __str__(self) -> str:
        return " | ".join(map(str, self.alternatives))


class Maybe(Either):
    """A node, or else its first operand. The node holds every name, so a chain of them is walked once."""

    @property
    def captures(self) -> dict[str, None]:
        return self.alternatives[0].captures

    @property
    def sizes(self) -> dict[str, None]:
        return self.alternatives[0].sizes

    def __str__(self) -> str:
        return f"{self.alternatives[0]}?"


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

    def __post_init__(self) -> None:
        check_together(self.inner, guards_on(self))


@dataclass(frozen=True, eq=False)
class Sized(Guarded):
    """A guard on the shape that also binds shape variables."""

    guard: HasShape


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


def approx(value: ArrayLike, *, rtol: float = 1e-6, atol: float = 0) -> Pattern:
    """A constant of this shape that is close to `value`, or is the nearest number of its own type."""
    literal = as_pattern(value)
    if not isinstance(literal, Literal) or literal.value is None:
        raise InputError(f"approx takes a number or an array, not {literal}")
    if np.isnan(literal.value).any() or not (rtol >= 0 and atol >= 0):
        raise InputError(f"nothing is close to {literal} with rtol={rtol} and atol={atol}")
    return Approximate(literal.value, rtol, atol)


def _as_size(dim: object) -> int | str | Size | None:
    many = dim is ... or isinstance(dim, Each)
    variable = v._ if dim is ... else dim.inner if isinstance(dim, Each) else dim
    if isinstance(variable, Capture):
        return Size(variable.name, many) if many or variable.captures else None
    if dim is None or isinstance(dim, str):
        return dim
    if isinstance(dim, Integral | float) and float(dim).is_integer() and int(dim) >= 0:
        return int(dim)
    raise InputError(
        f"no axis has the size {dim}; give shape() a number, None, a bare capture or ... for each"
    )


def _has_operand(head: Pattern) -> bool:
    first = head.operands[:1] if isinstance(head, Call) else head.parts[:1]
    return isinstance(head, Call | Quantizer) and bool(first) and not isinstance(first[0], Each | Omittable)


def guards_on(pattern: Pattern) -> list[Guard]:
    """The guards on the very value that the pattern matches."""
    inner = guards_on(pattern.inner) if isinstance(pattern, Guarded | Named) else []
    return [*inner, pattern.guard] if isinstance(pattern, Guarded) else inner


def heads(pattern: Pattern) -> list[Pattern]:
    """The pattern's alternatives, without their guards and names."""
    if isinstance(pattern, Guarded | Named | Either):
        return [head for part in pattern.parts for head in heads(part)]
    return [pattern]


class _Captures:
    """`v.x` captures under the name x, and `v._` matches anything without capturing it."""

    def __getattr__(self, name: str) -> Capture:
        if name.startswith("__"):
            raise AttributeError(name)
        return Capture(name)


v = _Captures()


def Q(value: Operand, qparams: Capture) -> Pattern:
    """A QuantizeLinear with constant integer qparams, which are captured as a `QParams`."""
    return _quantizer(QUANTIZE, value, qparams)


def DQ(quantized: Operand, qparams: Capture) -> Pattern:
    """A DequantizeLinear with constant integer qparams, which are captured as a `QParams`."""
    return _quantizer(DEQUANTIZE, quantized, qparams)


def _quantizer(kind: Op, operand: Operand, qparams: Capture) -> Pattern:
    if not isinstance(qparams, Capture):
        raise InputError(
            f"Q and DQ capture whole qparams, as in Q(v.x, v.qparams); {qparams} is not a plain capture"
        )
    return Quantizer(kind, as_pattern(operand), qparams)
