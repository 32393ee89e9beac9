"""The fast searches against their definitions, written out the slow way."""

from fractions import Fraction

import numpy as np
import scipy.stats
from hypothesis import example, given, settings, strategies as st

from graphq.calibrate.searches import entropy_edge, mse_bin

quick = settings(max_examples=60, derandomize=True, deadline=None)
histograms = st.lists(st.sampled_from([0, 0, 1, 1, 2, 7, 300, 100_000]), min_size=8, max_size=40)


def divergence(h, kept, levels):
    p = np.append(h[: kept - 1], h[kept - 1 :].sum())
    level, occupied = np.arange(kept) * levels // kept, h[:kept] > 0
    shares = np.bincount(level, h[:kept]) / np.maximum(np.bincount(level, occupied), 1)
    q = shares[level] * occupied
    return scipy.stats.entropy(p, q) if q.any() else np.inf


@quick
@given(histograms, st.sampled_from([2, 4, 16]), st.integers(1, 8), st.integers(1, 3))
@example([0] * 9, 4, 2, 1)
def test_entropy(counts, levels, start, stride):
    h = np.array([counts[1], *counts[1:]], float)
    scores = {kept: divergence(h, kept, levels) for kept in range(start, len(h) + 1, stride)}
    expected = max(kept for kept, score in scores.items() if score <= min(scores.values()) + 1e-12)
    assert entropy_edge(np.array(counts), levels, start, stride) == expected


@quick
@given(histograms, st.sampled_from([1, 7, 127]), st.integers(0, 7), st.integers(1, 3))
def test_mse(counts, largest, start, stride):
    centres = [Fraction(2 * index + 1, 2) for index in range(len(counts))]

    def cost(index):
        step = centres[index] / largest
        return sum(
            n * (min(round(x / step), largest) * step - x) ** 2 for n, x in zip(counts, centres, strict=True)
        )

    assert mse_bin(np.array(counts), largest, start, stride) == min(
        range(start, len(counts), stride), key=cost
    )


def test_mse_stops_early_only_where_no_lower_threshold_can_win():
    rng = np.random.default_rng(0)
    samples = [abs(rng.standard_t(freedom, 200_000)) for freedom in (2, 4, 8, 100)]
    counts = np.stack([np.histogram(x, 1024, (0, x.max()))[0] for x in samples])
    centres = np.arange(1024) + 0.5
    steps = centres[128:, None] / 7
    costs = counts @ ((np.minimum(np.rint(centres / steps), 7) * steps - centres) ** 2).T
    np.testing.assert_array_equal(mse_bin(counts, 7, 128), 128 + costs.argmin(axis=1))
