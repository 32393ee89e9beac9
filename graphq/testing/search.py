"""Looking for a failure, and shrinking it, within a budget."""

from collections.abc import Callable, Iterator
from random import Random
from typing import TypeAlias

from graphq.testing.choices import Decisions, Record
from graphq.testing.examples import Example
from graphq.testing.trial import Failure

Grow: TypeAlias = Callable[[Record], Example | None]
Attempt: TypeAlias = Callable[[Example], Failure | None]

_SHRINKING_ATTEMPTS = 120
_OTHER_FEEDS = 6


def search(grow: Grow, attempt: Attempt, most: int, satisfied: Callable[[], bool]) -> Failure | None:
    """The first failure among at most `most` examples, shrunk. The same call draws the same examples."""
    for seed in range(most):
        if satisfied():
            break
        if (example := grow(Record(Random(seed)))) and (failure := attempt(example)):
            return shrunk(failure, grow, attempt)
    return None


def shrunk(failure: Failure, grow: Grow, attempt: Attempt) -> Failure:
    """The failure with as few demands of its focus, and as many first options, as leave it failing."""
    seen = {_key(failure.example)}

    def improve(record: Record, *, at_any_size: bool = False) -> bool:
        nonlocal failure
        if len(seen) > _SHRINKING_ATTEMPTS or (example := grow(record)) is None or _key(example) in seen:
            return False
        seen.add(_key(example))
        if (found := attempt(example)) is None or not (at_any_size or found.size <= failure.size):
            return False
        failure = found
        return True

    def loosen() -> bool:
        example = failure.example
        return any(
            improve(Record(None, example.decisions, x), at_any_size=True) for x in example.focus.loosened()
        )

    while loosen():
        pass
    for seed in range(_OTHER_FEEDS):
        if failure.hard:  # ordinary values may show the fault too
            improve(Record(None, {**failure.example.decisions, ("feeds", 1): seed}, failure.example.focus))
    for _ in range(2):
        for keys in _spans(failure.example.decisions):
            example = failure.example
            if any(example.decisions.get(key) for key in keys):
                kept = {key: index for key, index in example.decisions.items() if key not in keys}
                improve(Record(None, kept, example.focus))
    return failure.with_plain_inputs()


def _key(example: Example) -> tuple[bytes, int]:
    return example.proto.SerializeToString(deterministic=True), example.seed


def _spans(decisions: Decisions) -> Iterator[set[tuple[str, int]]]:
    """All the decisions of each place, and then each by itself."""
    for place in dict.fromkeys(place for place, _ in decisions):
        yield {key for key in decisions if key[0] == place}
    yield from ({key} for key in decisions)
