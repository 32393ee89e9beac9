"""Deciding `ROUNDING` and `steps(n)`: as polynomials, and with z3 where those do not settle it."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from graphq.testing.proving.algebra import Algebra, Atom
from graphq.testing.proving.claims import Assignment, Claim, OutOfScope, Undecided
from graphq.testing.proving.infinities import over_the_reals
from graphq.testing.proving.polynomials import (
    UNBOUNDED,
    Monomial,
    Polynomial,
    Range,
    magnitude,
    monomial_range,
)
from graphq.testing.proving.solver import MAX_WORK, solve
from graphq.testing.proving.terms import NEAREST_LIMIT, Term

_MAX_WORK = MAX_WORK // 20
"""z3 counts far fewer steps a second on real numbers than on bits."""

_MAX_NOISE = 0.2

_FACTS = {
    "identity": "(= {y} {x})",
    "max": "(= {y} (ite (< {x} {other}) {other} {x}))",
    "not negative": "(= {y} (ite (< {x} 0) 0 1))",
    "not zero": "(= {y} (ite (= {x} 0) 0 1))",
    "sqrt": "(=> (>= {x} 0) (= (* {y} {y}) {x}))",
    "exp": "(and (> {y} 0) (>= {y} (+ 1 {x})) (= (< {x} 0) (< {y} 1)) (= (= {x} 0) (= {y} 1)))",
    "floor": "(= {y} (to_int {x}))",
    "ceil": "(= {y} (- (to_int (- {x}))))",
    "round": "(and (is_int {y}) (<= (- {x} 0.5) {y} (+ {x} 0.5)))",
    "nearest": "(and (or (<= {y} (+ {x} 0.5)) (= (- {y}) {end})) (or (>= {y} (- {x} 0.5)) (= {y} {end})))",
}
"""What z3 is told of y = f(x). Of other functions it knows the range, and that they are functions."""

_DETERMINED = _FACTS.keys() - {"exp", "round", "nearest"}


def counterexamples(claim: Claim, allowed: Fraction | None = None) -> Iterator[Assignment]:
    """Yields nothing only if both sides are defined for the same real inputs, and agree there.

    They must be equal but for rounding or, given `allowed`, at most that far apart however they round.
    """
    claim, worst_case = over_the_reals(claim), allowed is not None
    try:
        if allowed and _quantizes_nearby_values(claim, math.floor(allowed)):
            return
        general = claim.generalized(lambda term: term.dtype.kind == "f")  # an integer would lose its range
        if general != claim:
            with contextlib.suppress(Undecided):
                if _Question(general, allowed, worst_case=worst_case).is_settled:
                    return
        question = _Question(claim, allowed, worst_case=worst_case)
        if not question.is_settled and question.differs_by_underflow:
            raise OutOfScope("have coefficients that underflow")
        if not question.is_settled and (found := question.ask(glaring=False)) is not None:
            with contextlib.suppress(Undecided):
                yield _Question(claim, allowed, worst_case=False).ask(glaring=True) or found
            yield found
            if (
                worst_case
                and _Question(claim._replace(actual=claim.expected), allowed, worst_case=True).is_noisy
            ):
                raise OutOfScope("can themselves lose a fifth of a step to rounding")
    except OverflowError:
        raise Undecided("a coefficient is beyond the range of float64") from None


def _quantizes_nearby_values(claim: Claim, steps: int) -> bool:
    """The usual case, which needs no solver: values under n apart round to integers at most n apart."""
    a, b = claim.expected, claim.actual
    if not a.op == b.op == "saturate" or a.dtype != b.dtype:
        return False
    ours, theirs = ({*x.args[0].args} if x.args[0].op == "add" else set() for x in (a, b))
    if len(ours & theirs) != 1 or [x.op for x in ours ^ theirs] != ["nearest"] * 2:  # but for the zero point
        return False
    algebra = Algebra(worst_case=True)
    x, y = (algebra.polynomial(term.args[0]) for term in ours ^ theirs)
    if (algebra.polynomial(claim.expected_defined) - algebra.polynomial(claim.actual_defined)).terms:
        return False
    return magnitude((x - y).range(algebra.ranges)) < steps


class _Question:
    """Whether some inputs break a claim. For the `worst_case` it is linear, with products as unknowns."""

    def __init__(self, claim: Claim, allowed: Fraction | None, *, worst_case: bool) -> None:
        self._algebra, self._allowed = Algebra(worst_case=worst_case), allowed
        self._dtype = claim.expected.dtype
        self._expected, self._actual, *self._defined = map(self._algebra.polynomial, claim[:4])
        self._premise = claim.premise
        self._difference = self._expected - self._actual
        agree = self._difference.is_negligible
        self.is_settled = agree and not (self._defined[0] - self._defined[1]).terms
        self._values_agree = agree
        self._lines: list[str] = []
        self._products: dict[Monomial, str] = {}

    @property
    def differs_by_underflow(self) -> bool:
        """Whether the sides differ only in coefficients that are below the normal floats in the original."""
        if self._values_agree or self._dtype.kind != "f":
            return False
        tiny, original = float(np.finfo(self._dtype).tiny), self._expected.terms
        differing = ((m, x) for m, x in self._difference.terms.items() if x.size > x.radius)
        return all(m in original and 0 < original[m].size < tiny and x.size < tiny for m, x in differing)

    @property
    def is_noisy(self) -> bool:
        """Whether rounding can take so much of a step that no rewrite is sure to stay within one."""
        quantized = (atom.args[0] for atom in self._algebra.atoms if atom.function == "nearest")
        return any(self._error_parts(x)[0] > _MAX_NOISE for x in quantized)

    def ask(self, *, glaring: bool) -> Assignment | None:
        """Inputs that break the claim; if `glaring`, modest ones and by so much that floats will show it."""
        self._lines, self._products = [], {}
        atoms, premises = self._algebra.atoms, list(map(self._algebra.polynomial, _conjuncts(self._premise)))
        for number, atom in enumerate(atoms):
            self._declare(f"a{number}", atom, self._algebra.ranges[number])
        for kin in self._algebra.kin.values() if not self._algebra.worst_case else ():
            for i, j in itertools.combinations(kin if atoms[kin[0]].function not in _DETERMINED else (), 2):
                pairs = zip(atoms[i].args, atoms[j].args, strict=True)
                equal = " ".join(f"(= {self._formula(x - y)} 0)" for x, y in pairs)
                self._assert(f"(=> (and true {equal}) (= a{i} a{j}))")
        inputs = {
            f"a{number}": atom.payload for number, atom in enumerate(atoms) if atom.function == "variable"
        }
        before, after = map(self._formula, self._defined)
        for premise in premises:
            self._assert(f"(= {self._formula(premise)} 1)")
        self._assert(f"(or (distinct {before} {after}) (and (= {before} 1) {self._apart(glaring)}))")
        for name, variable in inputs.items() if glaring else ():
            if isinstance(variable, Term) and variable.dtype.kind == "f":
                largest = min(float(np.finfo(variable.dtype).max) ** 0.5, 1e9)
                self._assert(f"(<= {_absolute(name)} {_number(largest)})")
        for number, atom in enumerate(atoms if glaring else ()):
            if atom.function == "not negative":  # rounding the inputs to floats must not tip a comparison
                x = f"a{number}x0"
                self._assert(f"(or (= {x} 0) (> {_absolute(x)} (* 4 {self._error(atom.args[0])})))")
        found = solve("\n".join(self._lines), _MAX_WORK)
        if found is None:
            return None
        return {
            x: (float if x.dtype.kind == "f" else int)(found[name])
            for name, x in inputs.items()
            if name in found and isinstance(x, Term)
        }

    def _apart(self, glaring: bool) -> str:
        if self._values_agree:
            return "false"
        gap = _absolute(self._formula(self._difference))
        if self._dtype.kind != "f":
            return f"(>= {gap} {math.floor(self._allowed or 0) + 1 + (glaring and bool(self._allowed))})"
        if not glaring:
            rounding = self._error(self._difference) if self._allowed else "0"
            return f"(> {gap} (+ {_number(self._allowed or 0)} {rounding}))"
        sizes = " ".join(_absolute(self._formula(side)) for side in (self._expected, self._actual))
        return f"(> {gap} (+ {_number(2 * (self._allowed or 0))} (* 0.01 (+ 1 {sizes}))))"

    def _assert(self, formula: str) -> None:
        self._lines.append(f"(assert {formula})")

    def _unknown(self, name: str, within: Range, *, is_whole: bool = False) -> str:
        self._lines.append(f"(declare-const {name} {'Int' if is_whole else 'Real'})")
        for relation, bound in zip((">=", "<="), within, strict=True):
            if not isinstance(bound, float):
                self._assert(f"({relation} {name} {_number(bound)})")
        return name

    def _declare(self, name: str, atom: Atom, within: Range) -> None:
        self._unknown(name, within, is_whole=atom.is_whole)
        if atom.function not in _FACTS:
            return
        for index, arg in enumerate(atom.args):
            x = self._formula(arg)
            if self._algebra.worst_case:
                error, bound = self._unknown(f"{name}e{index}", UNBOUNDED), self._error(arg)
                self._assert(f"(<= (- {bound}) {error} {bound})")
                x = f"(+ {x} {error})"
            self._lines.append(f"(define-fun {name}x{index} () Real {x})")
        self._assert(
            _FACTS[atom.function].format(x=f"{name}x0", other=f"{name}x1", y=name, end=NEAREST_LIMIT)
        )

    def _formula(self, polynomial: Polynomial) -> str:
        parts = (f"(* {_number(x.value)} {self._product(m)})" for m, x in polynomial.terms.items() if x.value)
        return f"(+ 0.0 {' '.join(parts)})"

    def _error(self, polynomial: Polynomial) -> str:
        """The most that rounding can add to the polynomial."""
        fixed, unbounded = self._error_parts(polynomial)
        parts = (f"(* {_number(radius)} {_absolute(self._product(m))})" for m, radius in unbounded.items())
        return f"(+ {_number(fixed)} {' '.join(parts)})"

    def _error_parts(self, polynomial: Polynomial) -> tuple[Fraction, dict[Monomial, float]]:
        fixed, unbounded = Fraction(0), {}
        for monomial, (_, radius) in polynomial.terms.items():
            largest = magnitude(monomial_range(monomial, self._algebra.ranges))
            if not isinstance(largest, float):
                fixed += Fraction(radius) * largest
            elif radius:
                unbounded[monomial] = radius
        return fixed, unbounded

    def _product(self, monomial: Monomial) -> str:
        if not monomial:
            return "1"
        if len(monomial) == 1 and monomial[0][1] == 1:
            return f"a{monomial[0][0]}"
        if monomial not in self._products:
            name = self._products[monomial] = f"m{len(self._products)}"
            self._unknown(name, monomial_range(monomial, self._algebra.ranges))
            if not self._algebra.worst_case:
                above, below = (
                    f"(* 1 {' '.join(f'a{atom}' for atom, n in monomial for _ in range(sign * n))})"
                    for sign in (1, -1)
                )
                self._assert(f"(or (= {below} 0) (= (* {name} {below}) {above}))")
        return self._products[monomial]


def _conjuncts(term: Term) -> list[Term]:
    return [x for arg in term.args for x in _conjuncts(arg)] if term.op == "and" else [term]


def _absolute(formula: str) -> str:
    return f"(abs {formula})"


def _number(value: Fraction | float) -> str:
    numerator, denominator = value.as_integer_ratio()
    text = f"(/ {abs(numerator)}.0 {denominator}.0)"
    return f"(- {text})" if numerator < 0 else text
