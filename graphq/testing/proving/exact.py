"""Deciding `EXACT`: bit for bit, by trying every case where there are few, and otherwise with z3."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from graphq.ir import Array
from graphq.testing.proving import bits
from graphq.testing.proving.claims import Assignment, Claim, Undecided
from graphq.testing.proving.evaluation import SMOOTH, evaluate
from graphq.testing.proving.lemmas import simplified
from graphq.testing.proving.solver import MAX_WORK
from graphq.testing.proving.terms import NEAREST_LIMIT, Term, apply, fold, subterms

_MAX_CASES = 1 << 18


def counterexamples(claim: Claim) -> Iterator[Assignment]:
    """Yields nothing only if, wherever the original is defined, the result is defined and equal to it."""
    results: dict[Term, Term] = {}

    def simplify(term: Term) -> Term:
        return fold(term, simplified, results)

    claim = claim.with_conditions()
    simple = Claim(*map(simplify, claim))
    goals = [] if simple.actual_defined is simple.expected_defined else [simple.actual_defined]
    if simple.expected is not simple.actual and not any(
        _holds(simplify(_same(x))) for x in _generalizations(claim, simple)
    ):
        goals.insert(0, _same(simple))
    for goal in goals:
        if (found := _falsify(simplify(~(simple.premise & simple.expected_defined) | goal))) is not None:
            yield found


def _generalizations(claim: Claim, simple: Claim) -> Iterator[Claim]:
    """Easier claims that imply this one, unless it is easy. Lemmas both make and break shared terms."""
    if _count(subterms(simple[:2])) > _MAX_CASES:
        for source, is_wanted in (
            (claim, _has_few_cases),
            (simple, _has_few_cases),
            (simple, lambda _: True),
        ):
            if (general := source.generalized(is_wanted)) != source:
                yield general


def _has_few_cases(term: Term) -> bool:
    return term.dtype.itemsize <= 2 or term.op == "nearest"


def _holds(goal: Term) -> bool:
    with contextlib.suppress(Undecided):
        return _falsify(goal, MAX_WORK // 10) is None
    return False


def _same(claim: Claim) -> Term:
    equal = claim.expected.equals(claim.actual)
    if claim.expected.dtype.kind != "f":
        return equal
    return equal | (apply("isnan", claim.expected) & apply("isnan", claim.actual))


def _falsify(goal: Term, max_work: int = MAX_WORK) -> Assignment | None:
    terms = subterms([goal])
    if _count(terms) > _MAX_CASES:
        return bits.falsify(goal, max_work)
    unknowns = [term for term in terms if term.op == "variable"]
    cases = dict(zip(unknowns, np.meshgrid(*map(_cases, unknowns), copy=False), strict=True))
    failing = np.flatnonzero(~evaluate(goal, cases))
    return {term: values.flat[failing[0]] for term, values in cases.items()} if failing.size else None


def _count(terms: list[Term]) -> float:
    """How many cases would have to be tried."""
    if any(term.op in ("opaque", "sum", *SMOOTH) for term in terms):
        return math.inf
    return math.prod(_case_count(term) for term in terms if term.op == "variable")


def _stands_for_nearest(variable: Term) -> bool:
    name, index = variable.payload
    return bool(name == "nearest" and index < 0)


def _case_count(variable: Term) -> int:
    return 2 * NEAREST_LIMIT + 1 if _stands_for_nearest(variable) else 1 << bits.width(variable.dtype)


def _cases(variable: Term) -> Array:
    counted = np.arange(_case_count(variable))
    if _stands_for_nearest(variable):
        return (counted - NEAREST_LIMIT).astype(variable.dtype)
    return bits.from_bits(counted, variable.dtype)
