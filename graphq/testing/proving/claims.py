"""What is to be shown of one element of an output."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from graphq.testing.proving.terms import TRUE, Term, fold, make, pairwise, rebuilt, subterms, where

Assignment: TypeAlias = dict[Term, Any]
"""A number for each of some variables."""


class Undecided(Exception):
    """The claim could be neither proved nor refuted. The message says why."""


class OutOfScope(Exception):
    """A model is of a kind that proofs leave out. The message completes "models that ..."."""


class Claim(NamedTuple):
    """The element before and after the rewrite, the conditions under which each is defined, and a premise."""

    expected: Term
    actual: Term
    expected_defined: Term = TRUE
    actual_defined: Term = TRUE
    premise: Term = TRUE

    def pattern(self) -> Hashable:
        """Equal for claims that differ only in the names of their variables."""
        places: dict[Term, int] = {}
        rows = []
        for term in subterms(self):
            places[term] = len(places)
            payload = None if term.op == "variable" else repr(term.payload)
            rows.append((term.op, term.dtype, payload, *(places[arg] for arg in term.args)))
        return (*rows, *(places[term] for term in self))

    def with_conditions(self, domain: Callable[[Term], Term] | None = None) -> Claim:
        """Move each `given` into the conditions, together with the `domain` of each operation."""

        def step(term: Term, args: list[tuple[Term, Term]]) -> tuple[Term, Term]:
            values, defined = [value for value, _ in args], [condition for _, condition in args]
            if term.op == "given":
                return values[1], defined[0] & values[0] & defined[1]
            value = rebuilt(term, values)
            if term.op == "where":  # the branch that is not taken may be undefined
                return value, defined[0] & where(values[0], defined[1], defined[2])
            if term.op == "isnan" and domain and defined[0] is not TRUE:  # it may tell NaN from infinity
                return ~defined[0] & make("opaque", term.dtype, [defined[0], *values], "is NaN"), TRUE
            return value, pairwise(
                Term.__and__, list(dict.fromkeys([*defined, domain(value) if domain else TRUE]))
            )

        results: dict[Term, tuple[Term, Term]] = {}
        expected, actual, premise = (fold(x, step, results) for x in (*self[:2], self.premise))
        return Claim(expected[0], actual[0], expected[1], actual[1], premise[0])

    def generalized(self, is_wanted: Callable[[Term], bool]) -> Claim:
        """With a variable for each wanted term that both sides share. If that holds, so does this claim.

        A new variable's payload is the operation that it stands for, and a negative number.
        """
        ours = set(subterms([self.expected]))
        theirs = (x for x in subterms([self.actual]) if x.args and not x.is_constant)
        shared = [x for x in theirs if x in ours and is_wanted(x)]
        if not shared:
            return self
        results = {term: make("variable", term.dtype, (), (term.op, ~i)) for i, term in enumerate(shared)}
        return Claim(*(fold(term, rebuilt, results) for term in self))
