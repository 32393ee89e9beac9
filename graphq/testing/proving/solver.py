"""Asking z3. Questions are SMT-LIB text, which is much quicker to build than its Python objects."""

from fractions import Fraction
from functools import lru_cache
from typing import Any

from graphq.errors import needing_extra
from graphq.testing.proving.claims import Undecided

with needing_extra("prove"):
    import z3

MAX_WORK = 10_000_000
"""z3's own count of its steps, a few seconds' worth. Unlike time, it is the same on a busy machine."""

_MAX_MILLISECONDS = 120_000
"""Only for the parts of z3 that do not count their steps."""


@lru_cache(maxsize=1024)
def solve(script: str, max_work: int = MAX_WORK) -> dict[str, Fraction] | None:
    """Numbers for the script's constants that satisfy it, or None if z3 proves that there are none."""
    solver = z3.Solver(ctx=z3.Context())  # in a used context, earlier questions would sway the search
    solver.set(rlimit=max_work, timeout=_MAX_MILLISECONDS, ctrl_c=False)
    solver.from_string(script)
    answer = solver.check()
    if answer == z3.unsat:
        return None
    if answer != z3.sat:
        raise Undecided("z3 reached its limit of work without an answer")
    model = solver.model()
    numbers = {name.name(): _number(model[name]) for name in model.decls() if not name.arity()}
    return {name: number for name, number in numbers.items() if number is not None}


def _number(value: Any) -> Fraction | None:
    if z3.is_bv_value(value) or z3.is_int_value(value):
        return Fraction(value.as_long())
    if z3.is_algebraic_value(value):
        value = value.approx(20)
    return value.as_fraction() if z3.is_rational_value(value) else None
