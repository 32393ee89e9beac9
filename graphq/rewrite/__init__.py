"""Rules: a pattern, and a function that gives the replacement."""

from graphq.numerics import (
    EXACT,
    FINITE,
    LOSSY,
    NO_OVERFLOW,
    NO_UNKNOWN_BROADCAST,
    NONEMPTY,
    ROUNDING,
    QParams,
    Tolerance,
    steps,
    within,
)
from graphq.rewrite.builder import Builder
from graphq.rewrite.driver import Rewrite
from graphq.rewrite.explanation import explain
from graphq.rewrite.operators import op
from graphq.rewrite.patterns import DQ, Pattern, Q, approx, v
from graphq.rewrite.rules import Rule, Skip, rule

__all__ = [
    "DQ",
    "EXACT",
    "FINITE",
    "LOSSY",
    "NONEMPTY",
    "NO_OVERFLOW",
    "NO_UNKNOWN_BROADCAST",
    "ROUNDING",
    "Builder",
    "Pattern",
    "Q",
    "QParams",
    "Rewrite",
    "Rule",
    "Skip",
    "Tolerance",
    "approx",
    "explain",
    "op",
    "rule",
    "steps",
    "v",
    "within",
]
