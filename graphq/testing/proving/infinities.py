"""From floats to real numbers, among which there is no infinity and no NaN."""

import math

import numpy as np

from graphq.testing.proving.claims import Claim, OutOfScope, Undecided
from graphq.testing.proving.terms import (
    BOOL,
    FALSE,
    TRUE,
    Term,
    apply,
    constant,
    fold,
    make,
    rebuilt,
    subterms,
    where,
)


def over_the_reals(claim: Claim) -> Claim:
    """The claim without its infinite limits and masks, and with the conditions for a real result."""
    results: dict[Term, Term] = {}
    claim = Claim(*(fold(term, _without_infinity, results) for term in claim))
    before, after = ([x for x in subterms([side]) if x.dtype.kind == "f"] for side in claim[:2])
    if any(x.op == "constant" and not math.isfinite(x.payload) for x in before):
        raise OutOfScope("compute with an infinite constant or NaN")
    if any(x.op == "constant" and not math.isfinite(x.payload) for x in after):
        raise Undecided("the rule makes a constant that is not finite")
    narrowest = min((x.dtype.itemsize for x in before), default=math.inf)
    if any(x.dtype.itemsize < narrowest for x in after):
        raise Undecided("the rule brings in floats, or narrower ones, whose loss real numbers cannot show")
    return claim.with_conditions(_domain)


def _without_infinity(term: Term, args: list[Term]) -> Term:
    if term.op in ("max", "min") and term.dtype.kind == "f":
        sign = 1 if term.op == "min" else -1
        for limit, x in (args, args[::-1]):
            if limit.op == "constant" and sign * limit.payload >= float(np.finfo(term.dtype).max):
                return x
    if term.op == "isnan" and args[0].op == "constant":
        return constant(math.isnan(args[0].payload), BOOL)
    if term.op == "exp":
        is_finite, exponent = fold(args[0], _unmasked, {})
        if is_finite is not TRUE:
            return where(is_finite, apply("exp", exponent), constant(0, term.dtype))
    return rebuilt(term, args)


def _unmasked(term: Term, args: list[tuple[Term, Term]]) -> tuple[Term, Term]:
    """The condition under which the term is not a mask's minus infinity, and its value then."""
    if term.op == "constant" and term.payload == -math.inf:
        return FALSE, constant(0, term.dtype)
    conditions, values = [condition for condition, _ in args], [value for _, value in args]
    if term.op == "where":
        choice, (_, if_so, if_not) = term.args[0], conditions
        value = values[1] if if_not is FALSE else values[2] if if_so is FALSE else where(choice, *values[1:])
        return where(choice, if_so, if_not), value
    if term.op == "add" or (term.op == "cast" and term.dtype.kind == "f"):
        return conditions[0] & conditions[-1], rebuilt(term, values)
    return TRUE, term


def _domain(term: Term) -> Term:
    if term.dtype.kind != "f":
        return TRUE
    match term.op:
        case "div":
            return ~term.args[1].equals(0)
        case "sqrt":
            return ~term.args[0].below(0)
        case "log":
            return term.args[0].above(0)
        case "pow" if term.args[1].op == "constant":
            base, exponent = term.args[0], term.args[1].payload
            is_real = TRUE if exponent % 1 == 0 else ~base.below(0)
            return is_real if exponent >= 0 else is_real & ~base.equals(0)
        case "pow" | "opaque":
            return make("opaque", BOOL, term.args, ("has a real result", term.payload))
    return TRUE
