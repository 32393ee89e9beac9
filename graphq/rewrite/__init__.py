"""Rules: a pattern, and a function that gives the replacement."""

from graphq.numerics import EXACT, ROUNDING, steps
from graphq.rewrite.builder import Builder
from graphq.rewrite.driver import Rewrite, explain
from graphq.rewrite.patterns import DQ, Pattern, Q, op, v
from graphq.rewrite.rules import Rule, Skip, rule

__all__ = [
    "DQ",
    "EXACT",
    "ROUNDING",
    "Builder",
    "Pattern",
    "Q",
    "Rewrite",
    "Rule",
    "Skip",
    "explain",
    "op",
    "rule",
    "steps",
    "v",
]
