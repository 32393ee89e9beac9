"""What a rule takes for granted about the values that it meets. Its claim holds only where they are true."""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphq.errors import InputError


@dataclass(frozen=True)
class Assumptions:
    """Combined with `&`. The default assumes nothing, and is false in a condition."""

    finite: bool = False
    no_overflow: bool = False
    nonempty: bool = False
    no_unknown_broadcast: bool = False
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_bounded(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    def __and__(self, other: Assumptions) -> Assumptions:
        return Assumptions(
            self.finite or other.finite,
            self.no_overflow or other.no_overflow,
            self.nonempty or other.nonempty,
            self.no_unknown_broadcast or other.no_unknown_broadcast,
            max(self.low, other.low),
            min(self.high, other.high),
        )

    def __bool__(self) -> bool:
        return self != Assumptions()

    def __str__(self) -> str:
        phrases = {
            "finite inputs": self.finite,
            "no overflow": self.no_overflow,
            "no empty tensors": self.nonempty,
            "no broadcasting of unknown sizes": self.no_unknown_broadcast,
            f"inputs from {self.low:g} to {self.high:g}": self.is_bounded,
        }
        return ", ".join(phrase for phrase, holds in phrases.items() if holds) or "nothing"


NOTHING = Assumptions()

FINITE = Assumptions(finite=True)
"""No input or constant of the matched nodes is NaN or infinite."""

NO_OVERFLOW = Assumptions(no_overflow=True)
"""No float overflows and no integer wraps around, in the matched nodes or in their replacement."""

NONEMPTY = Assumptions(nonempty=True)
"""Every tensor that the matched nodes compute on has an element."""

NO_UNKNOWN_BROADCAST = Assumptions(no_unknown_broadcast=True)
"""An axis whose size is known only at run time is not broadcast, though its size may be 1."""


def within(low: float, high: float) -> Assumptions:
    """Every input of the matched nodes, apart from constants, lies in this range, both ends included."""
    if not low <= high:
        raise InputError(f"within({low}, {high}) holds no number")
    return Assumptions(low=low, high=high)
