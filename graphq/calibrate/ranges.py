"""From a tensor's distribution to the range that its qparams should cover."""

import numpy as np
from numpy.typing import DTypeLike

from graphq.calibrate.distribution import BIN_SHIFT, SIGN, Distribution
from graphq.calibrate.searches import entropy_edge, mse_bin, percentile_bin, quantization_errors
from graphq.errors import InputError, suggest
from graphq.ir import Array
from graphq.numerics import integer_range

METHODS = ("minmax", "mse", "percentile", "entropy")

_LINEAR_BINS = 2048
_MIN_BINS_KEPT = 128
_MSE_STRIDE = 16
_FRACTIONS_TRIED = np.geomspace(1, _MIN_BINS_KEPT / _LINEAR_BINS, 64)

_TAIL_SHARE = 1e-3
_TAIL_WEIGHT = 4
"""The rarest values count this many times in the squared error. Samples understate a tail, and
clipping errs always in one direction, where rounding errors cancel in the next layer's sums."""


def choose_range(
    distribution: Distribution,
    method: str = "mse",
    *,
    dtype: DTypeLike = np.uint8,
    symmetric: bool = False,
    percentile: float = 99.99,
) -> tuple[float, float]:
    """The range for `QParams.from_range`. It holds zero, and otherwise lies within what was seen."""
    if method not in METHODS:
        raise InputError(f"unknown calibration method {method!r}{suggest(method, METHODS)}")
    low, high = min(distribution.low, 0.0), max(distribution.high, 0.0)
    reach = max(-low, high)
    least, greatest = integer_range(np.dtype(dtype))
    steps = (greatest - least) // 2 if symmetric else greatest - least
    two_sided = low < 0 < high and not symmetric
    if method == "minmax" or reach < np.finfo(np.float32).tiny:
        return low, high
    if method == "percentile":
        magnitudes, counts = _magnitudes(distribution)
        reach = float(_lower_edge(magnitudes + 1)[percentile_bin(counts, percentile)])
    elif steps >= _LINEAR_BINS:
        pass  # the steps are finer than the bins, and clipping would gain nothing that they can show
    elif method == "entropy":
        levels = (steps // 2 if two_sided else steps) + 1
        counts = _spread(*_magnitudes(distribution), reach)
        reach *= entropy_edge(counts, levels, max(levels, _MIN_BINS_KEPT)) / _LINEAR_BINS
    elif two_sided:
        return _least_error_range(distribution, steps)
    else:
        counts = _wary_of_tail(_spread(*_magnitudes(distribution), reach))
        reach *= (int(mse_bin(counts, steps, _MIN_BINS_KEPT - 1, _MSE_STRIDE)) + 1) / _LINEAR_BINS
    return max(low, -reach), min(high, reach)


def _least_error_range(distribution: Distribution, steps: int) -> tuple[float, float]:
    """Move each end in turn. The ends interact only through the step, so this settles at once."""
    bins, counts = distribution.histogram
    low, high, negative = distribution.low, distribution.high, bins >= SIGN
    below = _wary_of_tail(_spread(bins[negative] - SIGN, counts[negative], -low))
    above = _wary_of_tail(_spread(bins[~negative], counts[~negative], high))
    positions = (np.arange(_LINEAR_BINS) + 0.5) / _LINEAR_BINS
    counts, centres = np.append(below, above), np.append(positions * low, positions * high)
    counts, centres = counts[counts > 0], centres[counts > 0]

    def best(lows: Array | float, highs: Array | float) -> int:
        step = np.subtract(highs, lows) / steps
        first = np.rint(lows / step)
        return int(quantization_errors(counts, centres, step, first, first + steps).argmin())

    lows, highs = low * _FRACTIONS_TRIED, high * _FRACTIONS_TRIED
    low = lows[best(lows, highs[best(low, highs)])]
    return float(low), float(highs[best(low, highs)])


def _magnitudes(distribution: Distribution) -> tuple[Array, Array]:
    bins, counts = distribution.histogram
    magnitudes, places = np.unique(bins % SIGN, return_inverse=True)
    return magnitudes, np.bincount(places, counts)


def _spread(bins: Array, counts: Array, reach: float) -> Array:
    """Counts in equal bins from 0 to `reach`, taking each logarithmic bin to be evenly filled."""
    if not len(bins):
        return np.zeros(_LINEAR_BINS)
    running = np.cumsum(counts)
    edges = np.minimum(np.column_stack([_lower_edge(bins), _lower_edge(bins + 1)]), reach)
    below_edges = np.column_stack([running - counts, running])
    inner = np.interp(np.arange(1, _LINEAR_BINS) * (reach / _LINEAR_BINS), edges.ravel(), below_edges.ravel())
    return np.asarray(np.diff(inner, prepend=0, append=running[-1]).clip(min=0))


def _wary_of_tail(counts: Array) -> Array:
    from_top = np.cumsum(counts[::-1])
    # However few values there are, the largest one is part of the tail.
    in_tail = np.minimum(from_top, max(_TAIL_SHARE * from_top[-1], 1))
    return np.asarray(counts + (_TAIL_WEIGHT - 1) * np.diff(in_tail, prepend=0)[::-1])


def _lower_edge(bins: Array) -> Array:
    return (bins.astype(np.uint32) << BIN_SHIFT).view(np.float32).astype(np.float64)
