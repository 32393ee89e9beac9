"""What to record of each sample. Threads and Dask workers both run this."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphq.calibrate.channels import ChannelProfile
from graphq.calibrate.growth import growing_values
from graphq.calibrate.observations import sample_rows
from graphq.calibrate.statistics import Statistics
from graphq.ir import Array, Model
from graphq.layers import Window
from graphq.runtime import CannotRun, Feed, Session
from graphq.runtime.taps import open_taps


@dataclass(frozen=True)
class Watch:
    values: Sequence[str] = ()
    """These get a distribution and a shape."""
    channels: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """These get a `ChannelProfile`; each with the axis and the number of its channels."""
    windows: Sequence[Window] = ()
    rows_per_sample: float = 0
    """For each window. Without any rows, the channels get histograms instead."""
    dynamic_axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The axes of each input along which to look for ranges that grow."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.values, *self.channels, *(x.value for x in self.windows)]))

    def open(self, model: Model, provider: str | None, threads: int) -> Session:
        try:
            return open_taps(model, self.names, provider=provider, optimize=True, threads=threads)
        except CannotRun:  # a fusion may stumble over an inner value that has become an output
            return open_taps(model, self.names, provider=provider, threads=threads)

    def record(self, session: Session, index: int, feed: Feed, statistics: Statistics) -> dict[Window, Array]:
        """Run the sample with this index, add it to the statistics, and give its rows."""
        if index == 0:
            statistics.growing |= growing_values(session, feed, self.dynamic_axes)
        values = session.run(feed)
        statistics.add_sample({name: values[name] for name in self.values})
        half = _half_of(feed) if self.channels else 0
        for name, (axis, channels) in self.channels.items():
            if name not in statistics.channels:
                statistics.channels[name] = ChannelProfile(channels, counting=not self.rows_per_sample)
            statistics.channels[name].add(np.moveaxis(values[name], axis, -1).reshape(-1, channels), half)
        due = round((index + 1) * self.rows_per_sample) - round(index * self.rows_per_sample)
        present = (window for window in self.windows if due and values[window.value].size)
        rows = {window: sample_rows(window, values[window.value], due, index) for window in present}
        return {window: some for window, some in rows.items() if len(some)}


def _half_of(feed: Feed) -> int:
    """Which half of the samples a feed is in.

    Its contents decide, so that the order of the samples plays no part.
    """
    numbers = (np.asarray(feed[name]) for name in sorted(feed))
    return sum(zlib.crc32(x.tobytes()) for x in numbers if not x.dtype.hasobject) % 2
