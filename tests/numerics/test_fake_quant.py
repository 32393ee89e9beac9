import numpy as np
import pytest

from graphq.numerics.fake_quant import covering_range, fake_quant, nudge

PROBES = [-99, 0, 0.26, 1, 99]


@pytest.mark.parametrize(
    ("x", "low", "high", "expected"),
    [
        (PROBES, 0, 6, [0, 0, 0.25882354, 1.0117648, 6]),
        (PROBES, -0.1, 63.65, [0, 0, 0.25, 1, 63.75]),
        (PROBES, 0.5, 64.25, [0, 0, 0.25, 1, 63.75]),
        (PROBES, 0, 0, [0, 0, 0, 0, 0]),
        ([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5], -128, 127, [-2, -1, 0, 1, 2, 3]),
    ],
)
def test_the_range_is_shifted_to_hold_zero_and_ties_go_up(x, low, high, expected):
    np.testing.assert_allclose(fake_quant(np.float32(x), low, high), expected, rtol=1e-6)


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("bits", [2, 8, 16])
@pytest.mark.parametrize("extremes", [(-3, 1), (0.5, 2), (-2, -1)])
def test_a_symmetric_range_has_zero_at_its_middle_code(extremes, bits, narrow):
    low, high = covering_range(*extremes, bits, narrow=narrow, symmetric=True)
    assert low <= extremes[0] and extremes[1] <= high
    assert abs(nudge(low, high, bits, narrow).zero_point - 2 ** (bits - 1)) <= (not narrow)


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (8, True), (4, False), (2, True), (12, False)])
def test_tensorflow_picks_the_same_levels(bits, narrow):
    tf = pytest.importorskip("tensorflow")
    rng = np.random.default_rng(bits)
    x, low = rng.normal(size=(200, 50)).astype(np.float32), rng.normal(-1, 1, 50).astype(np.float32)
    high = low + rng.uniform(0.1, 4, 50).astype(np.float32)
    expected = tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high, bits, narrow).numpy()
    levels_apart = np.rint(
        (fake_quant(x, low, high, bits, narrow) - expected) / nudge(low, high, bits, narrow).scale
    )
    # Some builds multiply by the reciprocal of the scale, which can tip a near tie.
    assert np.abs(levels_apart).max() <= 1 and np.count_nonzero(levels_apart) <= 2
