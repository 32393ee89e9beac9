"""How a value is spread over its channels, in a form that has bounded size and merges exactly."""

from __future__ import annotations

import numpy as np

from graphq.algorithms.smoothquant import Extremes
from graphq.ir import Array

OCTAVES = 64
"""A channel has a bin for each sign and each octave from 2**-32 up. The first and last take the rest."""

_COUNTED_ROWS = 32
"""How many rows of a batch go into the histogram."""


class ChannelProfile:
    """Each channel's extremes in two halves of the samples and, if `counting`, a coarse histogram."""

    def __init__(self, channels: int, *, counting: bool) -> None:
        self.low = np.full((2, channels), np.inf, np.float32)
        self.high = -self.low
        self.rows = np.zeros(2, np.int64)
        self.counts = np.zeros((channels * counting, 2 * OCTAVES), np.uint32)

    def add(self, rows: Array, half: int) -> None:
        """`rows` is [rows, channels]. Those that are not finite are left out."""
        if not len(rows):
            return
        low, high = rows.min(0), rows.max(0)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            self.add(rows[np.isfinite(rows).all(1)], half)
            return
        self.low[half], self.high[half] = np.minimum(self.low[half], low), np.maximum(self.high[half], high)
        self.rows[half] += len(rows)
        if len(self.counts):
            stride = -(-len(rows) // _COUNTED_ROWS)
            places = _bins_of(rows[stride // 2 :: stride]) + np.arange(0, self.counts.size, 2 * OCTAVES)
            np.add.at(self.counts.reshape(-1), places.ravel(), np.uint32(stride))

    def update(self, other: ChannelProfile) -> None:
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        self.rows, self.counts = self.rows + other.rows, self.counts + other.counts

    @property
    def extremes(self) -> Extremes:
        fit = int(self.rows.argmax())
        return Extremes(
            self.low.min(0), self.high.max(0), self.low[fit], self.high[fit], int(self.rows.sum())
        )

    def draw(self, count: int) -> Array:
        """Rows in which each channel follows its own histogram, independently of the others."""
        random, channels = np.random.default_rng(0), len(self.counts)
        shares = np.cumsum(self.counts, 1) / self.counts.sum(1, keepdims=True)
        offsets = np.arange(channels)[:, None]
        quantiles = (np.arange(count) + 0.5) / count
        bins = np.searchsorted((shares + offsets).ravel(), quantiles + offsets) % (2 * OCTAVES)
        near = np.where(bins < OCTAVES, 1, -1) * np.exp2(bins % OCTAVES - OCTAVES // 2)
        low, high = self.low.min(0)[:, None], self.high.max(0)[:, None]
        start, end = near.clip(low, high), (2 * near).clip(low, high)
        drawn = start + (end - start) * random.random(start.shape)
        return np.ascontiguousarray(random.permuted(drawn, axis=1).T, np.float32)

    def __eq__(self, other: object) -> bool:
        ours = vars(self).items()
        return isinstance(other, ChannelProfile) and all(np.array_equal(x, vars(other)[k]) for k, x in ours)


def _bins_of(values: Array) -> Array:
    bits = np.ascontiguousarray(values, np.float32).view(np.int32)
    octaves = ((bits >> 23 & 0xFF) - (127 - OCTAVES // 2)).clip(0, OCTAVES - 1)
    return np.asarray(octaves + (bits >> 31 & OCTAVES))
