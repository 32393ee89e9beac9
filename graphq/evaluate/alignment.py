"""Outputs whose length may move: audio is judged by aligned spectra, other frames by an aligned SQNR."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphq.evaluate.criteria import Criterion, Ratio, distance_criterion
from graphq.evaluate.floor import Floor
from graphq.evaluate.signals import SignalMeter
from graphq.ir import Array

_WINDOW, _HOP = 1024, 256
_BAND_EDGES = np.unique(np.geomspace(2, _WINDOW // 2, 48).astype(int))[:-1]
_SILENCE = 1e-4
"""As a share of the bands' mean power. Differences far below it are not heard."""

_MAX_FRAMES = 2000
"""Aligning takes the square of this. Of a longer pair, the same leading share of each is compared."""

_MAX_LENGTH_RATIO = 1.25


class AlignedMeter(SignalMeter):
    def __init__(self, name: str, floor: Floor) -> None:
        super().__init__(name, floor)
        self._distance = Ratio()

    def add(self, expected: Array, actual: Array) -> None:
        sizes = zip(expected.shape, actual.shape, strict=False)
        moved = [axis for axis, (a, b) in enumerate(sizes) if a != b]
        shorter, longer = sorted((expected.size, actual.size))
        if expected.ndim != actual.ndim or len(moved) > 1 or longer > _MAX_LENGTH_RATIO * shorter:
            self.add_mismatch()
        elif _is_waveform(expected) and _is_waveform(actual) and moved in ([], [expected.ndim - 1]):
            self._add_audio(expected, actual)
        elif moved:
            a, b = (np.moveaxis(x, moved[0], 0).reshape(x.shape[moved[0]], -1) for x in (expected, actual))
            left, right = align(a, b)
            self.add_error([(a[left], b[right])])
        else:
            super().add(expected, actual)

    def _add_audio(self, expected: Array, actual: Array) -> None:
        """The SQNR is that of the aligned bands' amplitudes, as the phase may move without being heard."""
        if not np.isfinite(actual).all():
            self.add_mismatch()
            return
        pieces, distance, frames = [], 0.0, 0
        for clips in zip(*(x.reshape(-1, x.shape[-1]) for x in (expected, actual)), strict=True):
            a, b = map(_band_powers, clips)
            silence = _SILENCE * a.mean() + 1e-20
            a_db, b_db = 10 * np.log10(a + silence), 10 * np.log10(b + silence)
            left, right = align(a_db, b_db)
            distance += float(np.abs(a_db[left] - b_db[right]).mean(-1).sum())
            frames += len(left)
            pieces.append((np.sqrt(a[left]), np.sqrt(b[right])))
        self._distance.add(distance, frames)
        self.add_error(pieces)

    def criteria(self) -> Iterator[Criterion]:
        if self._distance.errors and self.floor.min_sqnr is None and np.isfinite(self._max_error):
            yield distance_criterion(self._distance, self.floor.defaults.max_spectral_distance)
        else:
            yield from super().criteria()

    def figures(self) -> dict[str, Any]:
        return (
            {"kind": "audio", "spectral_distance_db": self._distance.value} if self._distance.errors else {}
        )


def _is_waveform(x: Array) -> bool:
    """A few long rows of finite floats."""
    length = x.shape[-1] if x.ndim else 0
    return x.dtype.kind in "fi" and length >= 2 * _WINDOW and x.size // length <= 16


def _band_powers(clip: Array) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(clip, _WINDOW)[::_HOP] * np.hanning(_WINDOW)
    return np.add.reduceat(np.abs(np.fft.rfft(frames)) ** 2, _BAND_EDGES, axis=1)


def align(a: Array, b: Array) -> tuple[Array, Array]:
    """The pairs of rows along the cheapest path from both first rows to both last: dynamic time warping."""
    share = min(_MAX_FRAMES / max(len(a), len(b)), 1)
    a, b = (np.nan_to_num(x[: round(share * len(x))].astype(np.float32)) for x in (a, b))
    totals = np.full((len(a) + 1, len(b) + 1), np.inf)
    totals[0, 0] = 0
    for i, row in enumerate(a):
        costs = np.abs(b - row).mean(-1, dtype=np.float64)
        entered, run = np.minimum(totals[i, :-1], totals[i, 1:]) + costs, np.cumsum(costs)
        totals[i + 1, 1:] = run + np.minimum.accumulate(entered - run)  # steps along the row, all at once
    path = [(len(a), len(b))]
    while path[-1] != (1, 1):
        i, j = path[-1]
        steps = [(i - 1, j - 1), (i - 1, j), (i, j - 1)]
        path.append(min((step for step in steps if min(step)), key=lambda step: totals[step]))
    left, right = np.array(path[::-1]).T - 1
    return left, right
