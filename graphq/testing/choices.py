"""Every decision behind a grown model is a Hypothesis draw, made at a named place.

The first option is the plainest, and the one that a counterexample shrinks towards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from hypothesis import strategies as st

T = TypeVar("T")

Decisions: TypeAlias = Mapping[tuple[str, int], int]

_DEPARTURES = st.integers(0, 11)
"""One decision in twelve departs from the precedent."""


@dataclass
class Record:
    """The decisions of one example. Following a precedent on which a rule fired keeps it firing."""

    draw: st.DrawFn
    precedent: Decisions = field(default_factory=dict)
    decisions: dict[tuple[str, int], int] = field(default_factory=dict)


class Chooser:
    def __init__(self, record: Record, place: str) -> None:
        self._record, self._place, self._made = record, place, 0

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        """A value from any Hypothesis strategy."""
        return self._record.draw(strategy)

    def choose(self, options: Sequence[T]) -> T:
        """One of the options. Repeat an option to make it likelier."""
        self._made += 1
        key, count = (self._place, self._made), len(options)
        index = self._record.precedent.get(key, count)
        if count == 1:
            index = 0
        elif index >= count or self.draw(_DEPARTURES) == 1:
            index = self.draw(st.integers(0, count - 1))
        self._record.decisions[key] = index
        return options[index]

    def chance(self, probability: float) -> bool:
        return self.choose(range(20)) >= 20 * (1 - probability)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left: list[Any] = list(items)
        return [left.pop(self.choose(range(len(left)))) for _ in items]

    def seed(self) -> int:
        """For the contents of an array, which would be slow to draw element by element."""
        return self.choose(range(250))
