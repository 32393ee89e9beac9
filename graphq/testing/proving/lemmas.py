"""Facts of IEEE 754 that z3 would take long to find. Each replaces a term by one with the same bits."""

import math

from graphq.numerics import integer_range
from graphq.testing.proving.evaluation import SMOOTH, evaluate
from graphq.testing.proving.terms import (
    BOOL,
    FALSE,
    NEAREST_LIMIT,
    TRUE,
    Term,
    apply,
    constant,
    is_integer,
    rebuilt,
    where,
)


def simplified(term: Term, args: list[Term]) -> Term:
    """The term on these operands, which are simplified already."""
    term = rebuilt(term, args)
    if term.op == "pow" and _value(term.args[1]) == 1:
        return term.args[0]
    if term.op in ("variable", "opaque", *SMOOTH) or (term.op == "sum" and term.dtype.kind == "f"):
        return term
    if all(arg.op == "constant" for arg in term.args):
        return constant(evaluate(term).item(), term.dtype)
    if term.op == "where":
        condition, chosen, otherwise = term.args
        return chosen if condition is TRUE else otherwise if condition is FALSE else where(*term.args)
    if term.op in ("and", "or"):
        decisive = FALSE if term.op == "and" else TRUE
        open_ = [arg for arg in dict.fromkeys(term.args) if arg.op != "constant"]
        return decisive if decisive in term.args else open_[0] if len(open_) == 1 else term
    if term.op == "isnan":
        return _is_nan(term.args[0])
    if (x := _sole_operand(term)) is None:
        return term
    if term.op in ("mul", "div") and _value(_other_operand(term, x)) == 1:
        return x
    if term.op in ("add", "sub") and is_integer(term.dtype) and _value(_other_operand(term, x)) == 0:
        return x
    if x.op in ("max", "min") and _is_monotonic(term, x):  # f(max(a, b)) = max(f(a), f(b))
        parts = [simplified(term, [part if arg is x else arg for arg in term.args]) for part in x.args]
        return apply(x.op, *parts)
    return term


def _value(term: Term) -> float:
    return term.payload if term.op == "constant" else math.nan


def _sole_operand(term: Term) -> Term | None:
    """x, if the term is f(x), x - c or x / c, or a commutative operation on x and a constant."""
    open_ = [arg for arg in term.args if arg.op != "constant"]
    is_second = term.op in ("sub", "div") and term.args[0].op == "constant"
    return open_[0] if len(open_) == 1 and not is_second else None


def _other_operand(term: Term, x: Term) -> Term:
    return term.args[term.args[0] is x]


def _is_nan(term: Term) -> Term:
    if term.op == "constant":
        return constant(math.isnan(term.payload), BOOL)
    if term.dtype.kind != "f":
        return FALSE
    if term.op in ("max", "min"):
        parts = [_is_nan(arg) for arg in term.args]
        return simplified(parts[0] | parts[1], parts)
    x = _sole_operand(term)
    return _is_nan(x) if x is not None and _is_monotonic(term, x) else apply("isnan", term)


def _is_monotonic(term: Term, x: Term) -> bool:
    """Whether the term never falls as x rises, and is NaN exactly where x is.

    `nearest` has no NaN to give, but it is used only where its operand is known to be a number.
    """
    if term.op in ("floor", "ceil", "round", "nearest", "saturate"):
        return True
    if term.op == "cast" and term.dtype.kind == "f":
        return x.dtype != BOOL
    if term.dtype.kind == "f" and term.op in ("add", "sub", "mul", "div"):
        other = _value(_other_operand(term, x))
        return math.isfinite(other) and (other > 0 or term.op in ("add", "sub"))
    return term.op in ("cast", "add", "sub") and _unwrapped_range(term) is not None


def _unwrapped_range(term: Term) -> tuple[int, int] | None:
    """Bounds on an integer cast, sum or difference, unless it may wrap around."""
    if not all(is_integer(x.dtype) for x in (term, *term.args)):
        return None
    (low, high), *others = map(_range, term.args)
    for least, most in others:
        low, high = (low + least, high + most) if term.op == "add" else (low - most, high - least)
    least, most = integer_range(term.dtype)
    return (low, high) if least <= low and high <= most else None


def _range(term: Term) -> tuple[int, int]:
    if term.op == "constant":
        return term.payload, term.payload
    if term.op == "nearest":
        return -NEAREST_LIMIT, NEAREST_LIMIT
    if term.op in ("max", "min"):
        lows, highs = zip(*map(_range, term.args), strict=True)
        return min(lows), max(highs)
    return (term.op in ("cast", "add", "sub") and _unwrapped_range(term)) or integer_range(term.dtype)
