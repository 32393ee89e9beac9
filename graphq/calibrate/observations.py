"""What calibration saw: statistics, and samples of the rows that layers multiply by their weights."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from graphq.calibrate.statistics import Statistics
from graphq.formats.samples.arrays import AnyArray, Spool
from graphq.ir import Array
from graphq.layers import Window
from graphq.numerics.metrics import MASK_MAGNITUDE


@dataclass
class Observations:
    """What calibration saw. Any part may be empty. The rows wait in a temporary file."""

    statistics: Statistics = field(default_factory=Statistics)
    _rows: dict[Window, dict[int, AnyArray]] = field(default_factory=lambda: defaultdict(dict))
    _spool: Spool = field(default_factory=Spool)

    def keep_rows(self, sample: int, rows: Mapping[Window, Array]) -> None:
        for window, some in rows.items():
            self._rows[window][sample] = self._spool.keep(some)

    def rows(self, window: Window | None, most: int | None = None) -> Array | None:
        """[rows, inputs] in the order of the samples, or None if there are none. This reads the file."""
        if window is None or not (chunks := self._rows.get(window)):
            return None
        rows = np.concatenate([chunks[sample] for sample in sorted(chunks)])
        if most is not None and len(rows) > most:
            rows = rows[np.arange(most) * len(rows) // most]
        return rows.astype(np.float32)

    def likely_rows(self, window: Window, most: int) -> Array | None:
        """The sampled rows, or else rows that are drawn from the channels' histograms."""
        rows, profile = self.rows(window, most), self.statistics.channels.get(window.value)
        if rows is None and window.kernel is None and profile is not None and profile.counts.any():
            return profile.draw(most)
        return rows


def sample_rows(window: Window, x: Array, count: int, seed: int) -> Array:
    """Up to `count` rows of the value that hold no mask or NaN. A convolution's are patches."""
    random = np.random.default_rng(seed)
    if window.kernel is None:
        rows = x.reshape(-1, window.channels)
        rows = rows[random.choice(len(rows), min(count, len(rows)), replace=False)]
    else:
        rows = _patches(window, window.kernel, np.moveaxis(x, window.channel_axis, 1), count, random)
    if not -MASK_MAGNITUDE < rows.min().item() <= rows.max().item() < MASK_MAGNITUDE:
        rows = rows[(np.abs(rows, dtype=np.float64) < MASK_MAGNITUDE).all(1)]
    return rows.astype(ml_dtypes.bfloat16)  # half the bytes, and unlike float16 it cannot overflow


def _patches(
    window: Window, kernel: tuple[int, ...], x: Array, count: int, random: np.random.Generator
) -> Array:
    """Around any position: strides and padding barely change the statistics."""
    positions = (len(x), *x.shape[2:])
    total = math.prod(positions)
    batch, *centres = np.unravel_index(random.choice(total, min(count, total), replace=False), positions)
    taps = np.indices(kernel).reshape(len(kernel), -1)
    inside, places = np.ones((len(batch), taps.shape[1]), bool), []
    for centre, tap, size, width, dilation in zip(
        centres, taps, x.shape[2:], kernel, window.dilations, strict=True
    ):
        place = centre[:, None] + (tap - width // 2) * dilation
        inside &= (place >= 0) & (place < size)
        places.append(place.clip(0, size - 1))
    by_channel = x.swapaxes(0, 1).reshape(window.channels, -1)
    patches: Array = by_channel.take(np.ravel_multi_index((batch[:, None], *places), positions), axis=1)
    patches *= inside
    return patches.swapaxes(0, 1).reshape(len(batch), -1)
