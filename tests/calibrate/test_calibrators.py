"""The behaviour that users of NVIDIA's calibrators rely on, and the defects that are left out."""

import numpy as np
import pytest

from graphq import GraphqError
from graphq.calibrate import HistogramCalibrator, MaxCalibrator

SHAPE = (11, 7, 3, 3)
METHODS = ("entropy", "mse", "percentile")
either_back_end = pytest.mark.parametrize("torch_hist", [True, False])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fed(calibrator, *batches):
    for batch in batches:
        calibrator.collect(batch)
    return calibrator


def with_outlier(array, value):
    array[1, 1, 1, 1] = value
    return array


@pytest.mark.parametrize("unsigned", [False, True])
def test_max_is_the_larger_maximum(rng, unsigned):
    a, b = rng.random(129), rng.random(127)
    amax = fed(MaxCalibrator(8, None, unsigned), a, b).compute_amax()
    assert amax == max(a.max(), b.max())
    assert amax.shape == ()


@pytest.mark.parametrize(("axis", "reduced"), [(0, (1, 2, 3)), (-4, (1, 2, 3)), ((0, -1), (1, 2))])
def test_max_along_axes(rng, axis, reduced):
    a, b = rng.normal(size=(2, 31, 63, 7, 7))
    calibrator = fed(MaxCalibrator(8, axis, False), a, b)
    expected = np.maximum(abs(a), abs(b)).max(reduced, keepdims=True)
    np.testing.assert_array_equal(calibrator.compute_amax(), expected, strict=True)
    calibrator.reset()
    assert calibrator.compute_amax() is None


def test_max_refuses_a_new_shape():
    calibrator = fed(MaxCalibrator(8, 0, False), np.ones((32, 63, 7, 7)))
    with pytest.raises(RuntimeError, match="shape changed"):
        calibrator.collect(np.ones((33, 63, 7, 7)))


def test_max_tracks_each_batch_until_reset(rng):
    a, b = rng.random(129), rng.random(127)
    calibrator = fed(MaxCalibrator(8, None, False, track_amax=True), a, b)
    assert calibrator.compute_amax() == max(a.max(), b.max())
    assert calibrator.amaxs == [a.max(), b.max()]
    calibrator.reset()
    assert calibrator.amaxs == []


def test_max_of_the_most_negative_integer():
    assert fed(MaxCalibrator(), np.int8([-128, 5])).compute_amax() == 128


def test_before_any_data():
    assert "track_amax=True" in repr(MaxCalibrator(track_amax=True))
    for unsigned in (False, True):
        calibrator = fed(HistogramCalibrator(8, None, unsigned), np.empty((0, 3)))
        assert f"unsigned={unsigned}" in repr(calibrator)
        assert [calibrator.compute_amax(method) for method in METHODS] == [None] * 3


@pytest.mark.parametrize(
    ("grow", "method", "amax"), [("stretch", "entropy", 255.1245), ("append", "mse", 255.06226)]
)
def test_a_larger_batch_appends_bins(grow, method, amax):
    calibrator = fed(HistogramCalibrator(grow_method=grow), [0] + [255] * 5, [0] + [255] * 4 + [256])
    assert calibrator.compute_amax(method) == pytest.approx(amax, abs=1e-4)
    assert len(calibrator._calib_hist) == 2057


def test_skip_zeros():
    batches = [0] * 5 + [1, 2, 3, 4, 5], [0] * 5 + [6, 7, 8, 9, 10]
    calibrator = fed(HistogramCalibrator(skip_zeros=True), [0, 0], *batches)
    assert calibrator.compute_amax("percentile", percentile=50) == pytest.approx(4.99755859)
    assert calibrator._calib_hist.sum() == 10


def test_back_ends_agree_and_computing_changes_nothing(rng):
    a, c = np.float32(rng.random(1023)), np.float32(1 + rng.random(1023))
    a[0] = c[0] = 0
    one, other = (fed(HistogramCalibrator(num_bins=19, torch_hist=x), a) for x in (True, False))
    np.testing.assert_array_equal(one._calib_hist, np.histogram(a, 19)[0])
    for rounds in range(1, 4):
        fed(one, c, a), fed(other, c, a)
        for method in METHODS:
            one.compute_amax(method)
        np.testing.assert_array_equal(one._calib_hist, other._calib_hist)
        np.testing.assert_array_equal(one._calib_bin_edges, other._calib_bin_edges)
        assert len(one._calib_bin_edges) == len(one._calib_hist) + 1
        assert one._calib_hist.sum() == 1023 * (1 + 2 * rounds)


@pytest.mark.parametrize("unsigned", [False, True])
def test_entropy_clips_an_outlier(rng, unsigned):
    calibrator = HistogramCalibrator(8, None, unsigned, grow_method="stretch")
    assert fed(calibrator, with_outlier(rng.random(SHAPE), 10)).compute_amax("entropy") < 1.1


@either_back_end
def test_entropy_over_two_batches(rng, torch_hist):
    batches = with_outlier(rng.random(SHAPE), 10), rng.random(SHAPE)
    assert fed(HistogramCalibrator(torch_hist=torch_hist), *batches).compute_amax("entropy") < 1.1


@either_back_end
def test_mse_stays_with_the_mass(torch_hist):
    calibrator = fed(HistogramCalibrator(torch_hist=torch_hist), with_outlier(np.full(SHAPE, 255.0), 256))
    assert calibrator.compute_amax("mse") == 255.0625
    assert fed(calibrator, np.full(SHAPE, 255.0)).compute_amax("mse") == 255.0625


def test_unsigned_mse():
    calibrator = fed(HistogramCalibrator(unsigned=True), with_outlier(np.full(SHAPE, 512.0), 513))
    assert calibrator.compute_amax("mse") == pytest.approx(512.12329, abs=1e-4)


@either_back_end
@pytest.mark.parametrize(
    ("unsigned", "more", "percentile", "amax"),
    [(False, [], 90, 88.99365), (True, [], 80, 78.98730), (False, np.arange(0, 50, 0.5), 99, 96.96973)],
)
def test_percentiles_that_sit_on_ties(torch_hist, unsigned, more, percentile, amax):
    calibrator = fed(HistogramCalibrator(unsigned=unsigned, torch_hist=torch_hist), np.arange(100), more)
    assert calibrator.compute_amax("percentile", percentile=percentile) == pytest.approx(amax, abs=1e-4)


def test_a_percentile_tie_is_settled_by_whole_counts(rng):
    x = rng.normal(size=20_000)
    amax = fed(HistogramCalibrator(), x).compute_amax("percentile")
    assert 0 <= np.sort(abs(x))[-3] - amax < abs(x).max() / 2048


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda c: c.compute_amax("percentile", percentile=-10), ValueError, "range"),
        (lambda c: c.compute_amax("percentile", percentile=200), ValueError, "range"),
        (lambda c: c.compute_amax("median"), TypeError, "unknown calibration method"),
        (lambda c: c.compute_amax("mse", stride=0), ValueError, "stride"),
        (lambda c: c.collect([1e300]), ValueError, "infinity"),
        (lambda c: c.collect(["1"]), ValueError, "type"),
        (lambda c: HistogramCalibrator(8, 0, False), NotImplementedError, "whole tensor"),
        (lambda c: HistogramCalibrator(0), ValueError, "num_bits"),
        (lambda c: MaxCalibrator(axis=2).collect([[1.0]]), ValueError, "axis 2"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(fed(HistogramCalibrator(), np.arange(100)))
    assert isinstance(caught.value, GraphqError)


@pytest.mark.parametrize(("bad", "words"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_batch_that_is_not_finite_is_refused_whole(bad, words):
    histogram, maximum = fed(HistogramCalibrator(), [1.0]), fed(MaxCalibrator(), [1.0])
    for calibrator in (histogram, maximum):
        with pytest.raises(GraphqError, match=words):
            calibrator.collect([5.0, bad])
    assert (len(histogram._calib_hist), histogram._calib_hist.sum(), maximum.compute_amax()) == (2048, 1, 1)


def test_smaller_later_values_are_counted():
    assert fed(HistogramCalibrator(torch_hist=False), [5, 6], [1, 2])._calib_hist.sum() == 4


def test_zeros_do_not_fix_the_width():
    calibrator = fed(HistogramCalibrator(), np.zeros(5))
    assert [calibrator.compute_amax(method) for method in METHODS] == [0, 0, 0]
    calibrator.collect([4.0])
    assert (calibrator._calib_hist[0], calibrator._calib_hist[-1], calibrator._calib_bin_edges[-1]) == (
        5,
        1,
        4,
    )


@pytest.mark.parametrize("tiny", [1e-9, 1e-44])
def test_a_tiny_first_batch_does_not_explode_the_bins(rng, tiny):
    x = rng.random(10_000)
    calibrator = fed(HistogramCalibrator(), [tiny], x)
    assert len(calibrator._calib_hist) <= 1 << 15
    assert calibrator._calib_hist.sum() == 10_001
    assert calibrator.compute_amax("percentile", percentile=50) == pytest.approx(np.median(x), abs=1e-3)
    calibrator.reset()
    assert len(fed(calibrator, x)._calib_hist) == 2048


@pytest.mark.parametrize("num_bins", [1, 19])
def test_fewer_bins_than_start_bin_clip_nothing(num_bins):
    calibrator = fed(HistogramCalibrator(num_bins=num_bins), np.arange(20))
    assert calibrator.compute_amax("entropy") == 19
    assert calibrator.compute_amax("mse") == pytest.approx(19 - 9.5 / num_bins)


@pytest.mark.parametrize("num_bins", [7, 49, 100])
def test_a_value_on_an_edge_belongs_to_the_upper_bin(num_bins):
    x = np.arange(num_bins + 1) * 49
    assert fed(HistogramCalibrator(num_bins=num_bins), x, x)._calib_hist.tolist() == [2] * (num_bins - 1) + [
        4
    ]


def test_mse_avoids_thresholds_that_would_give_only_zeros():
    x = np.append(np.full(100_000, 2.0**-25), 2.0**-23)
    assert fed(HistogramCalibrator(num_bits=2), x).compute_amax("mse") > 2.0**-24


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: HistogramCalibrator(8.0), "num_bits"),
        (lambda: HistogramCalibrator(num_bins=2e3), "num_bins"),
        (lambda: HistogramCalibrator().compute_amax("mse", stride=1.5), "stride"),
        (lambda: HistogramCalibrator().compute_amax("mse", start_bin=-1), "start_bin"),
        (lambda: MaxCalibrator().collect([np.ones(1), np.ones(2)]), "this list"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, words):
    with pytest.raises(GraphqError, match=words):
        call()
