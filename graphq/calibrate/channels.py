"""How a value's magnitude is spread over its channels."""

from collections.abc import Mapping

import numpy as np

from graphq.ir import Array


class ChannelProfile:
    """Extremes and moments of each channel.

    `fit_low` and `fit_high` come from every other sample only. Scales fitted to them can then be
    judged on `low` and `high`, which shows what they would do to samples that they have not seen.
    """

    def __init__(self, channels: int) -> None:
        self.channels = channels
        self.rows = self.samples = 0

    def add(self, rows: Array) -> None:
        """`rows` is [rows, channels]. Those that are not finite are left out."""
        if not len(rows):
            return
        low, high = rows.min(0), rows.max(0)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            self.add(rows[np.isfinite(rows).all(1)])
            return
        if not self.rows:
            self.low, self.high, self.fit_low, self.fit_high = low, high, low, high
            self._sums = np.zeros((2, len(low)))
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        if self.samples % 2 == 0:
            self.fit_low, self.fit_high = np.minimum(self.fit_low, low), np.maximum(self.fit_high, high)
        with np.errstate(over="ignore"):
            self._sums += rows.sum(0), np.einsum("rc,rc->c", rows, rows)
        self.rows += len(rows)
        self.samples += 1

    @property
    def rows_per_sample(self) -> float:
        return self.rows / max(self.samples, 1)

    @property
    def mean(self) -> Array:
        mean: Array = self._sums[0] / self.rows
        return mean

    @property
    def variance(self) -> Array:
        variance: Array = np.maximum(self._sums[1] / self.rows - self.mean**2, 0)
        return variance


class ChannelProfiles(dict[tuple[str, int], ChannelProfile]):
    """By value name and channel axis."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self]

    def add(self, values: Mapping[str, Array]) -> None:
        for (name, axis), profile in self.items():
            if (x := values[name]).size:
                profile.add(np.moveaxis(x, axis, -1).reshape(-1, profile.channels))
