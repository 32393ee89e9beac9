"""Dividing the samples, so that neither calibration nor a search flatters the check."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from graphq.errors import InputError
from graphq.formats.samples import Samples
from graphq.runtime import Feed

_MIN_STRIDE = 4
_MAX_HELD_OUT = 32
_MIN_SEARCH_SAMPLES, _MAX_SEARCH_SAMPLES = 4, 16
_MAX_RUN, _MAX_STEPS = 256, 2048
"""In steps of a stream: those that stay together, and those that a trial runs."""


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

    A stream, or a long part of one, counts as one sample.
    A job that `calibrates` nothing needs the other samples only to search on, and confirms on most.
    """
    runs = _runs(samples)
    count = len(runs)
    every = hold_out_every
    if every is None or not calibrates:
        every = min(max(_MIN_STRIDE, count // _MAX_HELD_OUT), count) if count > 1 else 0
    if every == 1:
        raise InputError("the recipe's hold_out_every of 1 leaves no sample to calibrate on")
    few = _Selection(samples, runs[every - 1 :: every] if every else ())
    rest = _Selection(samples, [run for i, run in enumerate(runs) if not every or (i + 1) % every])
    if not calibrates:
        return Split((), spread_over_streams(few or rest, _MAX_SEARCH_SAMPLES), rest, bool(few), 0)
    searched = min(max(len((few or rest).runs), _MIN_SEARCH_SAMPLES), _MAX_SEARCH_SAMPLES)
    return Split(rest, spread_over_streams(rest, searched), few or rest, bool(few), every)


def spread_over(samples: Sequence[Feed], count: int) -> Sequence[Feed]:
    """At most `count` of the samples, evenly spaced."""
    total = len(samples)
    return samples if total <= count else _Selection(samples, [[i * total // count] for i in range(count)])


def spread_over_streams(samples: Sequence[Feed], count: int) -> Sequence[Feed]:
    """The same, but the steps of a stream stay together, and count as one sample."""
    runs = _runs(samples)
    if len(runs) < len(samples):
        count = min(count, _MAX_STEPS * len(runs) // len(samples))
    return (
        samples
        if len(runs) <= count
        else _Selection(samples, [runs[i * len(runs) // count] for i in range(count)])
    )


def stream_ends(samples: Sequence[Feed]) -> set[int]:
    """Where each stream, or each part of a long one, stops. Empty if the samples are no streams."""
    runs = _runs(samples)
    return {run.stop for run in runs} if len(runs) < len(samples) else set()


def feedback_of(samples: Sequence[Feed]) -> Mapping[str, str] | None:
    """The states that were paired as the samples were read, if any were."""
    return samples.feedback if isinstance(samples, Samples | _Selection) else None


class _Selection(Sequence[Feed]):
    """Some runs of the samples, read only when they are needed."""

    def __init__(self, samples: Sequence[Feed], runs: Sequence[Sequence[int]]) -> None:
        self._samples, self._positions = samples, [position for run in runs for position in run]
        self.feedback: Mapping[str, str] | None = feedback_of(samples)
        self.runs = [range(*ends) for ends in pairwise(accumulate(map(len, runs), initial=0))]

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        found = self._positions[index]
        return (
            _Selection(self._samples, [[x] for x in found])
            if isinstance(index, slice)
            else self._samples[found]
        )


def _runs(samples: Sequence[Feed]) -> Sequence[range]:
    """The positions that stay together. A few long streams are cut, so that a part can be held out."""
    if isinstance(samples, _Selection):
        return samples.runs
    total = len(samples)
    starts = sorted(samples.starts) if isinstance(samples, Samples) and samples.is_streamed else range(total)
    size = _MAX_RUN if len(starts) >= _MIN_STRIDE else min(max(total // _MIN_STRIDE, 1), _MAX_RUN)
    streams = (range(*ends) for ends in pairwise([*starts, total]))
    return [x[start : start + size] for x in streams for start in range(0, len(x), size)]
