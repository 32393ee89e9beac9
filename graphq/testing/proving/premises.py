"""What a rule assumes, as a condition on the terms of a claim."""

import math
from collections.abc import Container, Iterator

import numpy as np

from graphq.numerics import Assumptions, integer_range
from graphq.testing.proving.claims import Claim
from graphq.testing.proving.semantics.elementwise import cast
from graphq.testing.proving.terms import TRUE, Term, apply, is_integer, pairwise, subterms


def assuming(claim: Claim, assumes: Assumptions, inputs: Container[str], *, bit_exact: bool) -> Claim:
    """`inputs` names the tensors that are fed. Real numbers are finite and never overflow in any case."""
    conditions = [TRUE]
    for term in subterms(claim) if assumes else ():
        if term.op == "variable" and assumes.is_bounded and term.payload[0] in inputs:
            conditions += _within(term, assumes.low, assumes.high)
        if term.op == "variable" and assumes.finite and bit_exact and term.dtype.kind == "f":
            conditions.append(_is_finite(term))
        if assumes.no_overflow and bit_exact:
            conditions += _does_not_overflow(term)
    return claim._replace(premise=pairwise(Term.__and__, conditions))


def _within(x: Term, low: float, high: float) -> Iterator[Term]:
    if x.dtype.kind == "f":
        wide = cast(x, np.float64)
        if low > -math.inf:
            yield wide.above(low) | wide.equals(low)
        if high < math.inf:
            yield wide.below(high) | wide.equals(high)
    elif is_integer(x.dtype):
        least, most = integer_range(x.dtype)
        if least < low <= most:
            yield ~x.below(math.ceil(low))
        if least <= high < most:
            yield ~x.above(math.floor(high))


def _is_finite(x: Term) -> Term:
    return apply("abs", x).below(math.inf)


def _does_not_overflow(term: Term) -> Iterator[Term]:
    if term.op not in ("add", "sub", "mul", "div", "neg", "abs", "cast"):
        return
    a, b = term.args[0], term.args[-1]
    if term.dtype.kind == "f":
        excuses = [~_is_finite(x) for x in term.args if x.dtype.kind == "f"]
        yield pairwise(
            Term.__or__, [_is_finite(term), *excuses, *([b.equals(0)] if term.op == "div" else [])]
        )
    elif is_integer(term.dtype) and is_integer(a.dtype):
        match term.op:
            case "add" | "sub":
                yield term.below(a).equals(b.below(0) if term.op == "add" else b.above(0))
            case "mul":
                yield a.equals(0) | (term / a).equals(b)
            case "neg" | "abs" if term.dtype.kind == "i":
                yield ~a.equals(integer_range(a.dtype)[0])
            case "cast":
                yield cast(term, a.dtype).equals(a) & term.below(0).equals(a.below(0))
