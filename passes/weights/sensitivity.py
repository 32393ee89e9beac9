"""Which weights hurt the outputs most at 4 bits.

A layer's own error says little about that, so the float model is run with some weights swapped for
their 4-bit values. It is loaded once: the weights become inputs that have a default.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphq.evaluate import Comparer, Comparison, pin_draws
from graphq.ir import Array, Model
from graphq.passes.weights.finding import Weight
from graphq.progress import progress
from graphq.runtime import Feed, open_session

_MOST_GROUPS = 32
_MOST_SAMPLES = 8
_ELEMENTS_PER_TRIAL = 1 << 27
"""Weights times samples: a large model is tried on one sample only."""


class _Trial(NamedTuple):
    weights: list[Weight]
    size: int
    noise: float


def most_sensitive(
    model: Model, samples: Sequence[Feed], rounded: Mapping[Weight, Callable[[], Array]], share: float
) -> list[Weight]:
    """Those with the most noise for each element, for as long as they fit in `share` of the elements.

    One that makes most of all the noise is taken even beyond that, if it is under a third of them.
    """
    if len(rounded) < 2 or not share:
        return []
    trials = sorted(_trials(model, samples, rounded), key=lambda trial: -trial.noise / trial.size)
    size, noise = sum(trial.size for trial in trials), sum(trial.noise for trial in trials)
    chosen, room = [], share * size
    for trial in trials:
        dominates = trial.noise >= noise * 2 / 3 and trial.size <= size / 3
        if trial.noise and (trial.size <= room or dominates):
            chosen += trial.weights
            room -= trial.size
    return chosen


def _trials(
    model: Model, samples: Sequence[Feed], rounded: Mapping[Weight, Callable[[], Array]]
) -> Iterator[_Trial]:
    count = min(max(_ELEMENTS_PER_TRIAL // _size(list(rounded)), 1), _MOST_SAMPLES)
    feeds = list(samples[:: -(-len(samples) // count)])
    swappable, comparer = pin_draws(model).copy(), Comparer(model)
    values, inputs = swappable.values(), {}
    for weight in rounded:
        constant = values[weight.value.name]
        fed = swappable.graph.add_input(swappable.graph.context.fresh_name(constant.name), constant.type)
        fed.default, inputs[weight] = constant.const, fed.name
        constant.graph.replace(constant, fed)
        constant.graph.sweep([constant], lambda _: True)
    session = open_session(swappable, optimize=False)
    wanted = [session.run(feed) for feed in feeds]
    for group in progress(_groups(list(rounded)), "Finding the most sensitive weights"):
        swapped = {inputs[weight]: rounded[weight]() for weight in group}
        got = (session.run({**feed, **swapped}) for feed in feeds)
        yield _Trial(group, _size(group), _noise(comparer.compare(zip(wanted, got, strict=True))))


def _groups(weights: list[Weight]) -> list[list[Weight]]:
    """In a deep model, neighbours of one shape are tried together: they tend to play one role."""
    largest = _size(weights) / _MOST_GROUPS if len(weights) > _MOST_GROUPS else 0
    groups: dict[tuple[int, ...], list[list[Weight]]] = {}
    for weight in weights:
        alike = groups.setdefault(weight.tensor.shape, [])
        if not alike or _size([*alike[-1], weight]) > largest:
            alike.append([])
        alike[-1].append(weight)
    return [group for alike in groups.values() for group in alike]


def _noise(comparison: Comparison) -> float:
    """Where there are scores, only they count: a key-value cache is no end in itself."""
    outputs = [output for output in comparison if output.kl_divergence is not None] or list(comparison)
    return sum(10 ** (-output.sqnr_db / 10) for output in outputs if output.kind != "empty")


def _size(weights: Sequence[Weight]) -> int:
    return sum(weight.tensor.size for weight in weights)
