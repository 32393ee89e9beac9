"""The fewest layers to leave in float so as to meet the floor."""

import bisect
from collections.abc import Callable, Collection, Sequence
from functools import cache

_MOST_LAYERS_RECONSIDERED = 8


def fewest_to_raise(ranked: Sequence[str], suffices: Callable[[Collection[str]], bool]) -> list[str] | None:
    """A short list of the ranked layers that is enough to leave in float; None if all of them are not."""

    @cache
    def enough(names: tuple[str, ...]) -> bool:
        return suffices(names)

    # Doubling first: the answer is usually small, and a model with few float layers loads fastest.
    high = 1
    while not enough(tuple(ranked[:high])):
        if high >= len(ranked):
            return None
        high *= 2
    counts = range(high // 2 + 1, min(high, len(ranked)) + 1)
    raised = list(ranked[: counts[bisect.bisect_left(counts, True, key=lambda n: enough(tuple(ranked[:n])))]])
    for name in raised[-2::-1][:_MOST_LAYERS_RECONSIDERED]:
        if enough(rest := tuple(other for other in raised if other != name)):
            raised = list(rest)
    return raised
