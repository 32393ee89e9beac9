"""How far a rule or a pass may move the numbers."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Kind(IntEnum):
    EXACT = 0
    ROUNDING = 1
    STEPS = 2
    LOSSY = 3


@dataclass(frozen=True, order=True)
class Tolerance:
    """Ordered from strictest to loosest, so that `max` gives what several rewrites keep together."""

    kind: Kind
    steps: float = 0

    def __repr__(self) -> str:
        return f"steps({self.steps:g})" if self.kind is Kind.STEPS else self.kind.name


EXACT = Tolerance(Kind.EXACT)
"""Equal values. NaN equals NaN, and -0 equals 0."""

ROUNDING = Tolerance(Kind.ROUNDING)
"""Equal but for the rounding of floating-point arithmetic done in another order."""

LOSSY = Tolerance(Kind.LOSSY)
"""No bound. For passes that add quantization, whose error is measured on data instead."""


def steps(count: float) -> Tolerance:
    """At most `count` quantization steps."""
    return Tolerance(Kind.STEPS, count)
