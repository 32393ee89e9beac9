"""Calibrators watch tensors and pick `amax`, the largest magnitude that symmetric qparams cover."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from graphq.calibrate.reductions import as_batch, finite_peaks
from graphq.calibrate.searches import check_percentile, entropy_edge, mse_bin, percentile_bin
from graphq.errors import GraphqError, InputError
from graphq.ir import Array

START_BIN = 128

_MAX_BINS = 1 << 15
_MIN_AMAX = 2.0**-24
"""At or below it, the quantizers that these calibrators serve give only zeros."""


class ShapeChanged(InputError, RuntimeError):
    """A batch has another number of channels than those before it."""


class UnknownMethod(InputError, TypeError):
    """There is no such way to choose a range."""


class UnsupportedAxis(GraphqError, NotImplementedError):
    """A histogram covers a whole tensor."""


class MaxCalibrator:
    """The greatest magnitude seen: of the whole tensor, or for each index along the axes in `axis`."""

    def __init__(
        self,
        num_bits: int = 8,
        axis: int | tuple[int, ...] | None = None,
        unsigned: bool = False,
        track_amax: bool = False,
    ) -> None:
        self._num_bits, self._axis, self._unsigned, self._track_amax = num_bits, axis, unsigned, track_amax
        self.reset()

    @property
    def amaxs(self) -> list[Array]:
        """With `track_amax`, each batch's own maximum."""
        return self._amaxs

    def collect(self, x: Any) -> None:
        """Take in a NumPy array, or a PyTorch tensor on any device. A refused batch changes nothing."""
        batch = as_batch(x)
        reduced = self._reduced_axes(len(batch.shape))
        if 0 in batch.shape:
            return
        amax = finite_peaks(batch, reduced)
        if self._axis is None:
            amax = amax.reshape(())
        before = amax if self._calib_amax is None else self._calib_amax
        if before.shape != amax.shape:
            raise ShapeChanged(f"amax shape changed from {list(before.shape)} to {list(amax.shape)}")
        self._calib_amax: Array | None = np.asarray(np.maximum(before, amax))
        if self._track_amax:
            self._amaxs.append(amax)

    def compute_amax(self) -> Array | None:
        """A scalar, or with `axis` an array whose other axes have length 1. None before any data."""
        return None if self._calib_amax is None else self._calib_amax.copy()[()]

    def reset(self) -> None:
        self._calib_amax = None
        self._amaxs: list[Array] = []

    def _reduced_axes(self, rank: int) -> tuple[int, ...]:
        kept = [] if self._axis is None else np.ravel(self._axis).tolist()
        if not all(-rank <= axis < rank for axis in kept):
            raise InputError(f"axis {self._axis} is out of range for a tensor of rank {rank}")
        return tuple(axis for axis in range(rank) if axis not in kept and axis - rank not in kept)

    def __repr__(self) -> str:
        return (
            f"MaxCalibrator(num_bits={self._num_bits}, axis={self._axis}, unsigned={self._unsigned}, "
            f"track_amax={self._track_amax})"
        )


class HistogramCalibrator:
    """A histogram of magnitudes, from which `compute_amax` picks a threshold.

    The first batch that is not all zeros spans `num_bins` bins, and larger values add bins of the same
    width. `grow_method` and `torch_hist` are accepted and have no effect.
    """

    def __init__(
        self,
        num_bits: int = 8,
        axis: None = None,
        unsigned: bool = False,
        num_bins: int = 2048,
        grow_method: str | None = None,
        skip_zeros: bool = False,
        torch_hist: bool = True,
    ) -> None:
        if axis is not None:
            raise UnsupportedAxis("a histogram covers a whole tensor; for channels, see calibrate_weights")
        check_at_least(1, num_bins=num_bins)
        self._qmax = qmax(num_bits, unsigned)
        self._num_bits, self._unsigned = num_bits, unsigned
        self._num_bins, self._skip_zeros = num_bins, skip_zeros
        self.reset()

    @property
    def _calib_bin_edges(self) -> Array | None:
        return None if self._calib_hist is None else np.arange(len(self._calib_hist) + 1) * self._width

    def collect(self, x: Any) -> None:
        """Take in a NumPy array, or a PyTorch tensor on any device. A refused batch changes nothing."""
        batch = as_batch(x)
        if 0 in batch.shape:
            return
        peak = finite_peaks(batch, tuple(range(len(batch.shape)))).item()
        if peak > float(np.finfo(np.float32).max):
            raise InputError(f"cannot calibrate on {peak:g}, which is infinity in float32")
        peak = float(np.float32(peak))
        if peak == 0 and self._skip_zeros:
            return
        counts = self._covering(peak)
        if peak == 0:
            counts[0] += math.prod(batch.shape)
        else:
            added = batch.histogram(self._width, len(counts) + 1)
            counts += added[:-1]
            counts[-1] += added[-1]  # the last bin includes its upper edge
            counts[0] -= batch.count_zeros() if self._skip_zeros else 0
        self._calib_hist: Array | None = counts

    def compute_amax(
        self, method: str, *, stride: int = 1, start_bin: int = START_BIN, percentile: float = 99.99
    ) -> Array | None:
        """Choose amax by "entropy", "mse" or "percentile".

        The first two try every `stride`th bin from `start_bin`.
        """
        check_method(method, ("entropy", "mse", "percentile"), percentile)
        check_at_least(1, stride=stride)
        check_at_least(0, start_bin=start_bin)
        if self._calib_hist is None:
            return None
        options = (self._qmax, percentile, start_bin, stride)
        return threshold(method, self._calib_hist, np.asarray(self._width), *options)[()]

    def reset(self) -> None:
        self._calib_hist = None
        self._width = 0.0

    def _covering(self, peak: float) -> Array:
        """A copy of the counts with bins enough for `peak`. Too many bins are merged in pairs."""
        counts = np.zeros(self._num_bins, np.int64) if self._calib_hist is None else self._calib_hist
        if not self._width:
            self._width = peak / self._num_bins
            return counts.copy()
        while peak > self._width * max(_MAX_BINS, 2 * self._num_bins):
            counts = np.add.reduceat(counts, np.arange(0, len(counts), 2))
            self._width *= 2
        needed = math.ceil(peak / self._width * (1 - 2.0**-50))  # a rounded width must not add a bin
        return np.pad(counts, (0, max(needed - len(counts), 0)))

    def __repr__(self) -> str:
        return (
            f"HistogramCalibrator(num_bits={self._num_bits}, unsigned={self._unsigned}, "
            f"num_bins={self._num_bins}, skip_zeros={self._skip_zeros})"
        )


def threshold(
    method: str,
    counts: Array,
    width: Array,
    largest: int,
    percentile: float,
    start: int = START_BIN,
    stride: int = 1,
) -> Array:
    """The amax of a histogram whose bins have this width; except by entropy, of one in each row."""
    if method == "percentile":
        position = percentile_bin(counts, percentile)
    elif method == "mse":
        with np.errstate(divide="ignore"):
            unusable = np.floor(_MIN_AMAX / width + 0.5)
        position = mse_bin(counts, largest, start, stride, unusable) + 0.5
    else:
        position = np.asarray(entropy_edge(counts, largest + 1, start, stride))
    return np.asarray(position * width, np.float32)


def qmax(num_bits: object, unsigned: bool) -> int:
    if not isinstance(num_bits, Integral) or num_bits not in range(2 - unsigned, 17):
        raise InputError(f"num_bits must be an integer from {2 - unsigned} to 16, not {num_bits!r}")
    return (1 << (int(num_bits) - 1 + bool(unsigned))) - 1


def check_method(method: str, known: tuple[str, ...], percentile: float) -> None:
    if method not in known:
        raise UnknownMethod(f"unknown calibration method {method!r}; there are {', '.join(known)}")
    if method == "percentile":
        check_percentile(percentile)


def check_at_least(least: int, **options: object) -> None:
    for name, number in options.items():
        if not isinstance(number, Integral) or int(number) < least:
            raise InputError(f"{name} must be at least {least}, and an integer, not {number!r}")
