"""Polynomials with exact coefficients, each of which carries a bound on how far rounding can move it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from graphq.testing.proving.claims import Undecided

Monomial: TypeAlias = tuple[tuple[int, int], ...]
"""Pairs of an atom's number and its exponent, which may be negative. Sorted, and empty for a constant."""

Exact: TypeAlias = int | Fraction
"""Integers stay as they are, which is many times quicker."""
Bound: TypeAlias = Exact | float
"""A float only if it is infinite."""
Range: TypeAlias = tuple[Bound, Bound]

UNBOUNDED: Range = (-math.inf, math.inf)
_MAX_PRODUCTS = 20_000


class Coefficient(NamedTuple):
    value: Exact
    radius: float = 0

    @property
    def size(self) -> float:
        return abs(float(self.value))

    def __abs__(self) -> Coefficient:
        return Coefficient(-self.value, self.radius) if self.value < 0 else self

    def times(self, other: Coefficient) -> Coefficient:
        if not (self.radius or other.radius):
            return Coefficient(self.value * other.value)
        radius = self.size * other.radius + self.radius * (other.size + other.radius)
        return Coefficient(self.value * other.value, radius)

    def inverse(self) -> Coefficient:
        if 2 * self.radius >= self.size:
            raise Undecided("a divisor cancels to within its rounding error")
        return Coefficient(1 / Fraction(self.value), self.radius / self.size / (self.size - self.radius))

    def root(self) -> Coefficient:
        root = math.sqrt(self.value)
        return Coefficient(Fraction(root), self.radius / root if root else math.sqrt(self.radius))


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, Coefficient]] = ()) -> None:
        added: dict[Monomial, Coefficient] = {}
        for monomial, new in terms:
            old = added.get(monomial)
            added[monomial] = Coefficient(old.value + new.value, old.radius + new.radius) if old else new
        self.terms = {monomial: each for monomial, each in added.items() if each.value or each.radius}

    @classmethod
    def of(cls, value: Fraction | float, radius: float = 0) -> Polynomial:
        return cls([((), Coefficient(value if isinstance(value, int) else Fraction(value), radius))])

    @classmethod
    def atom(cls, number: int, exponent: int = 1) -> Polynomial:
        return cls([(((number, exponent),), Coefficient(1))])

    @classmethod
    def sum(cls, parts: Iterable[Polynomial]) -> Polynomial:
        return cls(item for part in parts for item in part.terms.items())

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.sum((self, other))

    def __neg__(self) -> Polynomial:
        return Polynomial((monomial, Coefficient(-x.value, x.radius)) for monomial, x in self.terms.items())

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        if len(self.terms) * len(other.terms) > _MAX_PRODUCTS:
            raise Undecided("the polynomials grow too large")
        pairs = ((ours, theirs) for ours in self.terms.items() for theirs in other.terms.items())
        return Polynomial((_product(m, n), a.times(b)) for (m, a), (n, b) in pairs)

    def scaled(self, factor: Coefficient, by: Monomial = ()) -> Polynomial:
        return self * Polynomial([(by, factor)])

    def rounded(self, error: float) -> Polynomial:
        """The polynomial after an operation whose relative error is at most `error`."""
        items = self.terms.items()
        return Polynomial((m, Coefficient(x.value, x.radius + error * (x.size + x.radius))) for m, x in items)

    @property
    def constant(self) -> Coefficient | None:
        """The only coefficient, if there are no atoms."""
        return None if any(self.terms) else self.terms.get((), Coefficient(0))

    @property
    def is_negligible(self) -> bool:
        """Whether rounding explains every coefficient."""
        return all(abs(x).value <= x.radius < math.inf for x in self.terms.values())

    def normalized(self) -> tuple[Coefficient, Polynomial]:
        """A factor, and the rest. Multiples of one polynomial have the same rest."""
        clear = [monomial for monomial, x in self.terms.items() if x.size > 4 * x.radius]
        if not clear:
            return Coefficient(1), self
        lead = self.terms[max(clear)]
        return lead, self.scaled(lead.inverse())

    def common_monomial(self) -> Monomial:
        """Each atom with the least exponent that it has in any term."""
        exponents = [dict(monomial) for monomial in self.terms]
        atoms = sorted({atom for each in exponents for atom in each})
        least = ((atom, min(each.get(atom, 0) for each in exponents)) for atom in atoms)
        return tuple((atom, exponent) for atom, exponent in least if exponent)

    def range(self, atoms: Sequence[Range]) -> Range:
        low: Bound = 0
        high = low
        for monomial, (value, radius) in self.terms.items():
            margin = Fraction(radius) if radius else 0
            least, most = _times((value - margin, value + margin), monomial_range(monomial, atoms))
            low, high = low + least, high + most
        return low, high


def reciprocal(monomial: Monomial) -> Monomial:
    return tuple((atom, -exponent) for atom, exponent in monomial)


def monomial_range(monomial: Monomial, atoms: Sequence[Range]) -> Range:
    result: Range = (1, 1)
    for atom, exponent in monomial:
        low, high = atoms[atom]
        if exponent < 0:
            power: Range = (0, math.inf) if low >= 0 or exponent % 2 == 0 else UNBOUNDED
        else:
            ends = [low**exponent, high**exponent, *([0] if low < 0 < high else [])]
            power = min(ends), max(ends)
        result = _times(result, power)
    return result


def magnitude(within: Range) -> Bound:
    return max(-within[0], within[1])


def _times(a: Range, b: Range) -> Range:
    ends = [x * y if x and y else 0 for x in a for y in b]
    return min(ends), max(ends)


def _product(a: Monomial, b: Monomial) -> Monomial:
    if not (a and b):
        return a or b
    exponents = dict(a)
    for atom, exponent in b:
        exponents[atom] = exponents.get(atom, 0) + exponent
    return tuple(sorted(item for item in exponents.items() if item[1]))
