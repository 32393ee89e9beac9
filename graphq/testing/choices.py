"""Every decision behind a grown model is made at a named place, so that it can be replayed or varied.

The first option is the plainest, and the one that a counterexample shrinks towards.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeAlias, TypeVar

import hypothesis
from hypothesis import strategies as st

from graphq.testing.focus import PLAIN, Focus

T = TypeVar("T")

Decisions: TypeAlias = Mapping[tuple[str, int], int]

_MAX_DEPARTURE_RATE = 1 / 12
_MAX_DEPARTURES = 4
"""From a precedent, on average. A large pattern would hardly ever survive a fixed share."""

_POOL_SIZE = 30
_POOLS: dict[str, list[Any]] = {}


class DeadEnd(Exception):
    """What has been drawn so far cannot become a valid node."""


@dataclass
class Record:
    """The decisions of one example. Following a precedent on which a rule fired keeps it firing.

    Without `random`, the precedent is followed exactly, and the first option taken where it is silent.
    """

    random: Random | None
    precedent: Decisions = field(default_factory=dict)
    focus: Focus = PLAIN
    decisions: dict[tuple[str, int], int] = field(default_factory=dict)

    def decide(self, key: tuple[str, int], count: int) -> int:
        index = self.precedent.get(key, count)
        if count == 1 or self.random is None:
            index %= count
        elif index >= count or self.random.random() < self._departure_rate:
            index = self.random.randrange(count)
        self.decisions[key] = index
        return index

    @property
    def _departure_rate(self) -> float:
        return min(_MAX_DEPARTURE_RATE, _MAX_DEPARTURES / len(self.precedent))


class Chooser:
    def __init__(self, record: Record, place: str) -> None:
        self._record, self._place, self._made = record, place, 0

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        """A value from any Hypothesis strategy."""
        if (key := repr(strategy)) not in _POOLS:
            _POOLS[key] = _some_of(strategy)
        drawn: T = self.choose(_POOLS[key])
        return drawn

    def choose(self, options: Sequence[T]) -> T:
        """One of the options. Repeat an option to make it likelier."""
        if not len(options):
            raise DeadEnd
        self._made += 1
        return options[self._record.decide((self._place, self._made), len(options))]

    def chance(self, probability: float) -> bool:
        return self.choose(range(20)) >= 20 * (1 - probability)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left: list[Any] = list(items)
        return [left.pop(self.choose(range(len(left)))) for _ in items]

    def seed(self) -> int:
        """A seed for the contents of an array, which would be slow to draw element by element."""
        return self.choose(range(250))


def _some_of(strategy: st.SearchStrategy[T]) -> list[T]:
    """The same values every time, the simplest first."""
    seen: list[T] = []

    def note(value: T) -> bool:
        seen.append(value)
        return False

    settings = hypothesis.settings(
        max_examples=_POOL_SIZE,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        hypothesis.find(strategy, note, settings=settings, random=Random(0))
    return seen
