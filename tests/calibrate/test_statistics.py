import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from graphq import GraphqError
from graphq.calibrate import Statistics
from graphq.calibrate.collection import collect_statistics
from graphq.calibrate.ranges import METHODS, choose_range
from graphq.numerics import QParams, sqnr
from tests.calibrate.models import branching, feeds

FLOAT_MIN = np.finfo(np.float32).min


def statistics_of(*arrays):
    statistics = Statistics()
    for array in arrays:
        statistics.add("x", np.asarray(array))
    return statistics


@settings(max_examples=40)
@given(st.data(), st.sampled_from([1, 5, 13_000, 70_000]), st.lists(st.floats(width=32), max_size=6))
def test_any_split_order_or_batching_gives_the_same_counts(data, width, oddities):
    rng = np.random.default_rng(width)
    rows = np.float32(rng.normal(size=(6, width)) * 10.0 ** rng.integers(-9, 9, (6, 1)))
    rows.ravel()[rng.integers(rows.size, size=len(oddities))] = oddities
    shuffled = rows[data.draw(st.permutations(range(6)))]
    batches = np.split(shuffled, sorted(data.draw(st.lists(st.integers(0, 6), max_size=4))))
    cut = data.draw(st.integers(0, len(batches)))
    assert statistics_of(*batches[cut:]).merge(statistics_of(*batches[:cut])) == statistics_of(rows)


def test_collecting_in_parts_equals_collecting_at_once():
    model, samples = branching(), feeds(12)
    whole = collect_statistics(model, samples)
    assert collect_statistics(model, samples[:4:-1]).merge(collect_statistics(model, samples[:5])) == whole
    assert whole.samples == 12
    taken = [x["x"] @ np.float32([[1, -2], [3, 4]]) for x in samples if x["x"].sum() > 0]
    assert whole["inner"].low == pytest.approx(-np.concatenate(taken).max())
    assert whole["inner"].histogram[1].sum() == np.concatenate(taken).size


@pytest.mark.parametrize("position", [0, 11])
def test_a_sample_that_fails_stops_the_collection(position):
    samples = feeds(12)
    samples[position] = {"x": np.ones((1, 3), np.float32)}
    with pytest.raises(GraphqError, match="cannot run"):
        collect_statistics(branching(), samples)


def test_merging_leaves_its_operands_alone():
    one, other = statistics_of([1.0]), statistics_of([-2.0])
    merged = one.merge(other)
    merged.add("x", np.ones(3))
    assert (merged["x"].low, merged["x"].high) == (-2, 1)
    assert (one, other) == (statistics_of([1.0]), statistics_of([-2.0]))


@pytest.mark.parametrize("size", [5, 300_000])
def test_what_is_not_finite_is_noted_and_not_counted(size):
    x = np.ones((2, size), np.float32)
    x[0, :4], x[1] = [np.nan, -np.inf, FLOAT_MIN, 7], np.nan
    found = statistics_of(x)["x"]
    assert (found.low, found.high, found.has_nan, found.has_infinity) == (FLOAT_MIN, 7, True, True)
    assert found.histogram[1].sum() == pytest.approx(size - 2, rel=1e-3)
    assert statistics_of([np.nan], [])["x"].empty


@pytest.mark.parametrize("channels", [61, 64, 59 * 61])
def test_the_stride_visits_every_channel_alike(channels):
    x = np.zeros((1, 1_000_000 // channels, channels), np.float32)
    x[..., 3] = 1
    _, (zeros, ones) = statistics_of(x)["x"].histogram
    assert ones / (zeros + ones) == pytest.approx(1 / channels, rel=0.25)


DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "rectified": lambda rng, shape: np.maximum(rng.laplace(size=shape), 0),
    "negative": lambda rng, shape: -rng.exponential(size=shape),
    "skewed": lambda rng, shape: rng.standard_t(5, shape) + 3,
}


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("kind", DRAWS)
def test_mse_beats_the_extremes_on_unseen_values(kind, symmetric):
    seen, unseen = np.float32(DRAWS[kind](np.random.default_rng(0), (2, 4, 200_000)))
    found = statistics_of(seen)["x"]

    def quality(method):
        ends = choose_range(found, method, symmetric=symmetric)
        return sqnr(unseen, QParams.from_range(*ends, symmetric=symmetric).snap(unseen))

    assert quality("mse") > quality("minmax") + 0.2


def test_mse_keeps_an_outlier_that_every_sample_has():
    x = np.float32(np.random.default_rng(0).normal(size=(8, 100_000)))
    x[:, 12_345] = 200
    assert choose_range(statistics_of(x)["x"])[1] > 185


def test_percentile_and_entropy_clip_an_outlier():
    x = np.random.default_rng(0).random(10_000)
    found = statistics_of(x, [5.0])["x"]
    assert choose_range(found, "percentile", percentile=90) == (
        0,
        pytest.approx(np.quantile(x, 0.9), rel=0.01),
    )
    assert choose_range(found, "entropy") == (0, pytest.approx(1, rel=0.05))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("x", [[], [0], [-2], [1e-44], [-1e-44, 3], [FLOAT_MIN, 1], [FLOAT_MIN, -FLOAT_MIN]])
def test_degenerate_ranges(x, dtype, method):
    ends = choose_range(statistics_of(np.float32(x))["x"], method, dtype=dtype)
    assert ends == pytest.approx((min([0, *x]), max([0, *x])), rel=0.01)


def test_an_unknown_method():
    with pytest.raises(GraphqError, match="did you mean 'minmax'"):
        choose_range(statistics_of([1.0])["x"], "min_max")
