"""The three searches for a clipping threshold. Each reads counts of magnitudes and gives a bin's index.

None needs the bins' width. Those that take several histograms, one a row, search them all together.
"""

import numpy as np

from graphq.errors import InputError
from graphq.ir import Array

_CELLS_AT_ONCE = 1 << 17
"""Candidates are scored in blocks whose tables stay in the cache."""

_TIE = 1e-12
"""Results that are equal on paper differ by less than this after rounding."""


def check_percentile(percentile: float) -> None:
    if not 0 <= percentile <= 100:
        raise InputError(f"the percentile {percentile} is out of range: it must lie in [0, 100]")


def percentile_bin(counts: Array, percentile: float) -> Array:
    """The first bin at which the running count reaches the percentile. Bins may have any widths."""
    check_percentile(percentile)
    running = counts.cumsum(axis=-1)
    target = running[..., -1:] * (percentile / 100 * (1 - _TIE))
    return np.asarray((running >= target).argmax(axis=-1))


def quantization_errors(
    counts: Array, centres: Array, steps: Array, least: Array | int, greatest: Array | int
) -> Array:
    """The squared error of each histogram, rounded to `least` to `greatest` multiples of each step."""
    errors = centres[:, None] / steps
    np.rint(errors, out=errors)
    np.clip(errors, least, greatest, out=errors)
    errors *= steps
    errors -= centres[:, None]
    return np.asarray(counts @ np.square(errors, out=errors))


def mse_bin(counts: Array, qmax: int, start: int, stride: int = 1, unusable: Array | int = 0) -> Array:
    """The first bin whose centre, as the threshold, gives the least squared error.

    Lengths are in units that make every centre and step an integer. The sums are then exact, so the
    answer does not depend on how many histograms are searched together. The first `unusable` bins of
    a histogram are chosen only if there is no other.
    """
    rows = np.atleast_2d(counts).astype(np.float64)
    size = rows.shape[1]
    centres = (2.0 * np.arange(size) + 1) * qmax
    candidates = np.arange(min(start, size - 1), size, stride)
    best, least_error = np.zeros(len(rows), np.intp), np.full(len(rows), np.inf)
    open_rows, first_usable = np.arange(len(rows)), np.broadcast_to(unusable, len(rows))
    for block in reversed(_blocks(candidates, size)):
        errors = quantization_errors(rows, centres, 2.0 * block + 1, 0, qmax)
        errors[block < first_usable[open_rows, None]] = np.inf
        lowest = errors.min(axis=1)
        better = lowest <= least_error[open_rows]
        best[open_rows[better]] = block[errors.argmin(axis=1)[better]]
        least_error[open_rows[better]] = lowest[better]
        # Lower thresholds only clip more: a row is settled once clipping alone costs more than its best.
        clipping = rows[:, block[0] :] @ np.square(centres[block[0] :] - centres[block[0]])
        if not (unsettled := clipping <= least_error[open_rows]).any():
            break
        rows, open_rows = rows[unsettled], open_rows[unsettled]
    return best.reshape(counts.shape[:-1])


def entropy_edge(counts: Array, levels: int, start: int, stride: int = 1) -> int:
    """How many bins to keep so that merging them into `levels` loses the least information.

    With P the kept counts (the clipped ones join the last) and Q their merged form, the divergence is
    (sum P ln P - sum P ln Q) / sum P + ln(sum Q / sum P). Q is constant within a level, so running
    sums give each candidate's score in one term a level, instead of one a bin.
    """
    size = len(counts)
    counts = counts.astype(np.float64)
    counts[0] = counts[min(1, size - 1)]
    mass, occupied, information = (
        np.append(0, np.cumsum(x)) for x in (counts, counts > 0, _x_ln_y(counts, counts))
    )

    def divergences(kept: Array) -> Array:
        bounds = -(-kept[:, None] * np.arange(levels + 1) // levels)
        level_mass = np.diff(mass[bounds])
        shares = level_mass / np.maximum(np.diff(occupied[bounds]), 1)
        last, clipped = counts[kept - 1], mass[-1] - mass[kept]
        last_share = shares[np.arange(len(kept)), (kept - 1) * levels // kept]
        p_ln_p = information[kept - 1] + _x_ln_y(last + clipped, last + clipped)
        p_ln_q = _x_ln_y(level_mass, shares).sum(axis=1) + _x_ln_y(clipped, last_share)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = (p_ln_p - p_ln_q) / mass[-1] + np.log(mass[kept] / mass[-1])
        return np.where((mass[kept] == 0) | ((last == 0) & (clipped > 0)), np.inf, scores)

    candidates = np.arange(min(max(start, 1), size), size + 1, stride)
    scores = np.concatenate([divergences(block) for block in _blocks(candidates, levels)])
    return int(candidates[scores <= scores.min() + _TIE][-1])


def _blocks(candidates: Array, cells_each: int) -> list[Array]:
    length = max(_CELLS_AT_ONCE // cells_each, 1)
    return [candidates[first : first + length] for first in range(0, len(candidates), length)]


def _x_ln_y(x: Array, y: Array) -> Array:
    """0 where y is 0."""
    return np.asarray(x * np.log(np.where(y > 0, y, 1)))
