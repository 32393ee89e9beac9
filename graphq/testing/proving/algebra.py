"""Terms as polynomials over the real numbers. Whatever is no polynomial becomes an atom of one.

A truth value is 0 or 1. Every float operation widens the radii of its result by one rounding.
"""

import math
from collections.abc import Hashable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphq.numerics import integer_range
from graphq.testing.proving.evaluation import SMOOTH, evaluate
from graphq.testing.proving.polynomials import UNBOUNDED, Coefficient, Polynomial, Range, reciprocal
from graphq.testing.proving.terms import BOOL, NEAREST_LIMIT, Dtype, Term, fold, is_integer

ZERO, ONE = Polynomial(), Polynomial.of(1)

_MAX_EXPONENT = 8
_SAFETY = 1.001
"""Covers the rounding of the radii themselves."""
_NOT_NEGATIVE: Range = (0, math.inf)
_UNIT: Range = (-1, 1)
_RANGES = {"exp": _NOT_NEGATIVE, "erf": _UNIT, "tanh": _UNIT, "sin": _UNIT, "cos": _UNIT}
_ROUNDED = frozenset({"add", "sub", "mul", "div", "sum", "sqrt", "cast", *SMOOTH})


class Atom(NamedTuple):
    function: str
    args: tuple[Polynomial, ...]
    is_whole: bool
    payload: Hashable
    """A variable's term, or what tells an opaque function from others."""


class Algebra:
    """With `worst_case`, the radii enclose every result that floats can give, short of over- and underflow.

    Without it, a function gives one atom for all arguments that are equal but for rounding.
    """

    def __init__(self, *, worst_case: bool) -> None:
        self.worst_case = worst_case
        self.atoms: list[Atom] = []
        self.ranges: list[Range] = []
        self.kin: dict[Hashable, list[int]] = {}
        """The numbers of the atoms of each function."""
        self._results: dict[Term, Polynomial] = {}

    def polynomial(self, term: Term) -> Polynomial:
        return fold(term, self._step, self._results)

    def _step(self, term: Term, args: list[Polynomial]) -> Polynomial:
        result = self._exact_result(term, args)
        if term.dtype.kind == "f" and term.op in _ROUNDED:
            spacing = float(np.finfo(term.dtype).eps)
            if not self.worst_case:
                return result.rounded(spacing)
            roundings = len(args) - 1 if term.op == "sum" else 1
            return result.rounded(math.expm1(roundings * spacing / 2) * _SAFETY)
        if is_integer(term.dtype) and term.op in ("add", "sub", "mul", "sum", "neg", "abs", "cast"):
            (low, high), (least, most) = result.range(self.ranges), integer_range(term.dtype)
            if low < least or most < high:
                return self._atom("wrap", [result], term.dtype, term.dtype)
        return result

    def _exact_result(self, term: Term, args: list[Polynomial]) -> Polynomial:
        x, y = [*args, ZERO, ZERO][:2]
        match term.op:
            case "constant":
                return Polynomial.of(term.payload)
            case "variable":
                return self._atom("variable", [], term.dtype, term)
            case "add" | "sum":
                return Polynomial.sum(args)
            case "sub":
                return x - y
            case "neg":
                return -x
            case "mul" | "and":
                return x * y
            case "div" if term.dtype.kind == "f":
                return x * self._inverse(y)
            case "pow" if y.constant and y.constant.value in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1):
                exponent = int(y.constant.value)
                return reduce(
                    Polynomial.__mul__, [x if exponent >= 0 else self._inverse(x)] * abs(exponent), ONE
                )
            case "pow" if y.constant and abs(y.constant.value) == Fraction(1, 2):
                return self._root(x) if y.constant.value > 0 else self._inverse(self._root(x))
            case "sqrt":
                return self._root(x)
            case "abs":
                return self._maximum(x, -x)
            case "max":
                return self._maximum(x, y)
            case "min":
                return -self._maximum(-x, -y)
            case "saturate":
                low, high = map(Polynomial.of, integer_range(term.dtype))
                return -self._maximum(-self._maximum(x, low), -high)
            case "lt":
                return ONE - self._is_not_negative(x - y)
            case "eq":
                return ONE - self._is_not_zero(x - y)
            case "isnan":
                return ZERO
            case "not":
                return ONE - x
            case "or":
                return x + y - x * y
            case "where" if term.dtype == BOOL:
                return x * y + (ONE - x) * args[2]
            case "where":
                return self._indicator(x) * y + self._indicator(ONE - x) * args[2]
            case "cast" if term.dtype == BOOL:
                return self._is_not_zero(x)
            case "cast" if term.args[0].dtype == BOOL:
                return self._indicator(x)
            case "cast" if term.dtype.kind == "f" or term.args[0].dtype.kind != "f":
                return x
        return self._function(term, args)

    def _function(self, term: Term, args: list[Polynomial]) -> Polynomial:
        if term.is_constant and not self.worst_case and np.isfinite(value := evaluate(term).item()):
            return Polynomial.of(value)
        match term.op:
            case "exp":
                return self._exponential(args[0])
            case "nearest":
                return self._atom("nearest", args, term.dtype, within=(-NEAREST_LIMIT, NEAREST_LIMIT))
            case "cast":
                return self._atom("truncate", args, term.dtype, term.dtype)
        return self._atom(term.op, args, term.dtype, term.payload, _RANGES.get(term.op))

    def _atom(
        self,
        function: str,
        args: list[Polynomial],
        dtype: Dtype | None = None,
        payload: Hashable = None,
        within: Range | None = None,
    ) -> Polynomial:
        is_whole = dtype is not None and dtype.kind != "f"
        atom = Atom(function, tuple(args), is_whole, payload)
        kin = self.kin.setdefault((function, is_whole, payload, len(args)), [])
        for number in kin:
            if self._has_the_same_arguments(atom, self.atoms[number]):
                return Polynomial.atom(number)
        if within is None and dtype is not None and is_whole:
            within = (0, 1) if dtype == BOOL else integer_range(dtype)
        kin.append(len(self.atoms))
        self.atoms.append(atom)
        self.ranges.append(within or UNBOUNDED)
        return Polynomial.atom(len(self.atoms) - 1)

    def _has_the_same_arguments(self, a: Atom, b: Atom) -> bool:
        differences = (x - y for x, y in zip(a.args, b.args, strict=True))
        return all(not x.terms if self.worst_case else x.is_negligible for x in differences)

    def _inverse(self, x: Polynomial) -> Polynomial:
        """1 / x. Where x is 0 the result does not matter, because the division's condition fails."""
        if not x.terms:
            return ZERO
        if len(x.terms) == 1:
            [(monomial, coefficient)] = x.terms.items()
            return Polynomial([(reciprocal(monomial), coefficient.inverse())])
        # Only an exponential is sure not to be 0, as what is moved in or out of a divisor must be.
        common = reciprocal(
            tuple(item for item in x.common_monomial() if self.atoms[item[0]].function == "exp")
        )
        factor, rest = x.scaled(Coefficient(1), common).normalized()
        return self._inverse(self._atom("identity", [rest], within=rest.range(self.ranges))).scaled(
            factor.inverse(), common
        )

    def _root(self, x: Polynomial) -> Polynomial:
        if x.constant:
            return Polynomial([((), x.constant.root())]) if x.constant.value >= 0 else ZERO
        factor, rest = x.normalized()
        root = self._atom("sqrt", [rest if factor.value > 0 else -rest], within=_NOT_NEGATIVE)
        return root.scaled(abs(factor).root())

    def _exponential(self, x: Polynomial) -> Polynomial:
        """exp(a - b) = exp(a) / exp(b), so that a softmax is the same with and without its maximum."""
        if self.worst_case:
            return self._atom("exp", [x], within=_NOT_NEGATIVE)
        real = {m: each for m, each in x.terms.items() if not all(self.atoms[atom].is_whole for atom, _ in m)}
        plain = {m: each for m, each in real.items() if abs(each.value) == 1}
        rest = Polynomial(item for item in x.terms.items() if item[0] not in plain and item[1].value)
        result = self._atom("exp", [rest], within=_NOT_NEGATIVE) if rest.terms else ONE
        for monomial, each in plain.items():
            part = Polynomial([(monomial, each._replace(value=1))])
            factor = self._atom("exp", [part], within=_NOT_NEGATIVE)
            result *= factor if each.value > 0 else self._inverse(factor)
        return result

    # A choice between values is an atom. Written as b + c (a - b), a huge b would lend its radius to a.

    def _indicator(self, truth: Polynomial) -> Polynomial:
        return truth if truth.constant else self._atom("identity", [truth], BOOL)

    def _maximum(self, x: Polynomial, y: Polynomial) -> Polynomial:
        low, high = self._range_of_sign(x - y)
        if low >= 0 or high <= 0:
            return x if low >= 0 else y
        x, y = sorted((x, y), key=lambda each: sorted(each.terms.items(), reverse=True), reverse=True)
        factor = abs(x.normalized()[0])
        args = [each.scaled(factor.inverse()) for each in (x, y)]
        lows, highs = zip(*(arg.range(self.ranges) for arg in args), strict=True)
        return self._atom("max", args, within=(max(lows), max(highs))).scaled(factor)

    def _range_of_sign(self, x: Polynomial) -> Range:
        return (x.constant.value,) * 2 if x.constant and not self.worst_case else x.range(self.ranges)

    def _is_not_negative(self, x: Polynomial) -> Polynomial:
        low, high = self._range_of_sign(x)
        if low >= 0 or high < 0:
            return ONE if low >= 0 else ZERO
        factor, rest = x.normalized()
        return self._atom("not negative", [rest if factor.value > 0 else -rest], BOOL)

    def _is_not_zero(self, x: Polynomial) -> Polynomial:
        low, high = self._range_of_sign(x)
        if low > 0 or high < 0 or low == high:
            return ZERO if low == high == 0 else ONE
        atoms = {self.atoms[atom].function for monomial in x.terms for atom, _ in monomial}
        if atoms == {"exp"} and all(each.value > each.radius for each in x.terms.values()):
            return ONE
        return self._atom("not zero", [x.normalized()[1]], BOOL)
