"""Dividing the samples, so that neither calibration nor a search flatters the check."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphq.errors import InputError
from graphq.runtime import Feed

_MIN_STRIDE = 4
_MAX_HELD_OUT = 32
_MIN_SEARCH_SAMPLES, _MAX_SEARCH_SAMPLES = 4, 16


class Split(NamedTuple):
    calibration: Sequence[Feed]
    search: Sequence[Feed]
    """To try candidates on. They may have been calibrated on, so a search must expect to be flattered."""
    confirmation: Sequence[Feed]
    """To check the result on."""
    is_held_out: bool
    """Whether the confirmation's samples are in neither other part."""
    hold_out_every: int
    """Put this in the recipe, and the same samples give the same split."""


def split_samples(
    samples: Sequence[Feed], hold_out_every: int | None = None, *, calibrates: bool = True
) -> Split:
    """Every Nth sample is held out: by default one in four, up to about 32. 0 holds none out.

    A job that `calibrates` nothing needs the other samples only to search on, and confirms on most.
    """
    count = len(samples)
    every = hold_out_every
    if every is None or not calibrates:
        every = min(max(_MIN_STRIDE, count // _MAX_HELD_OUT), count) if count > 1 else 0
    if every == 1:
        raise InputError("the recipe's hold_out_every of 1 leaves no sample to calibrate on")
    few = _Selection(samples, range(every - 1, count, every) if every else ())
    rest = _Selection(samples, [i for i in range(count) if not every or (i + 1) % every])
    if not calibrates:
        return Split((), spread_over(few or rest, _MAX_SEARCH_SAMPLES), rest, bool(few), 0)
    searched = min(max(len(few or rest), _MIN_SEARCH_SAMPLES), _MAX_SEARCH_SAMPLES)
    return Split(rest, spread_over(rest, searched), few or rest, bool(few), every)


def spread_over(samples: Sequence[Feed], count: int) -> Sequence[Feed]:
    """At most `count` of the samples, evenly spaced."""
    total = len(samples)
    return samples if total <= count else _Selection(samples, [i * total // count for i in range(count)])


class _Selection(Sequence[Feed]):
    """Some of the samples, read only when they are needed."""

    def __init__(self, samples: Sequence[Feed], positions: Sequence[int]) -> None:
        self._samples, self._positions = samples, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        found = self._positions[index]
        return _Selection(self._samples, found) if isinstance(index, slice) else self._samples[found]
