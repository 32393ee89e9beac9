"""Each kind of output, on pairs of arrays whose error is planted."""

import numpy as np
import pytest

import graphq
from graphq.evaluate import Comparer, Floor
from tests.quantizer.models import build

LINEAR = "(float[N,8] x) => (float[N,K] y) { y = MatMul(x, W) }"
SOFTMAX = "(float[N,8] x) => (float[N,K] y) { a = MatMul(x, W)  y = Softmax(a) }"
SIGNAL = "(float[N,8] x) => (float[N,K] y) { a = MatMul(x, W)  y = Tanh(a) }"
WORDS = "(int64[N,T] x) => (float[N,T,300] y) { a = Gather(E, x)  y = MatMul(a, W) }"
DETECTOR = """(float[1,9,8] x) => (float[n,4] boxes, float[n] scores) <int64 two = {2}, int64[1] most = {9}> {
    b = MatMul(x, W)  s = MatMul(V, b)  kept = NonMaxSuppression(b, s, most)  i = Gather<axis=1>(kept, two)
    boxes = Gather(b, i)  scores = Gather(s, i)
}"""
VOICE = """(float[1,8] x) => (float[1,L] y) <float zero = {0}, float one = {1}> {
    a = MatMul(x, W)  n = ReduceSum<keepdims=0>(a)  t = Range(zero, n, one)  s = Sin(t)  y = Mul(s, a)
}"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def comparer(text, floor=None, **weights):
    return Comparer(graphq.load(build(text, **{"W": (8, 10)} | weights)), floor)


def compare(comparer, expected, actual):
    return comparer.compare(({"y": a}, {"y": b}) for a, b in zip(expected, actual, strict=True))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("text", "shape", "form", "kind"),
    [
        (SIGNAL, (4, 10), np.asarray, "signal"),
        (LINEAR, (4, 10), np.asarray, "scores"),
        (SOFTMAX, (4, 10), softmax, "scores"),
        (WORDS, (1, 4, 300), np.asarray, "language"),
    ],
)
def test_half_the_error_power_gives_three_decibels(text, shape, form, kind):
    clean, noise, checker = 4 * normal(8, *shape), normal(8, *shape, seed=1), comparer(text, E=(300, 8))
    loud, quiet = (
        compare(checker, form(clean), form(clean + noise * size)) for size in (0.01, 0.01 / 2**0.5)
    )
    assert loud["y"].kind == kind
    assert quiet.headroom_db - loud.headroom_db == pytest.approx(3, abs=0.2)
    assert loud["y"].error_share == pytest.approx(2 * quiet["y"].error_share, rel=0.05)
    assert compare(checker, form(clean), form(clean + 2 * noise)).shortfall.startswith("output 'y' has")


def test_uneven_batches_need_a_margin():
    clean, noise = normal(8, 50, 10), normal(8, 50, 10, seed=1) * 10 ** (-22 / 20)
    even = compare(comparer(SIGNAL), clean, clean + noise)
    uneven = compare(comparer(SIGNAL), clean, clean + noise * np.float32([8**0.5, *[0] * 7])[:, None, None])
    assert uneven.sqnr_db == pytest.approx(even.sqnr_db, abs=1)
    assert even.shortfall is None and "margin" in uneven.shortfall
    assert even["y"].spread_db < 0.3 and uneven["y"].spread_db > 2


@pytest.mark.parametrize(
    ("noise", "agreement", "passes"), [(0.11, 0.98, range(34, 41)), (0.85, 0.85, range(2))]
)
def test_thirty_samples_tell_a_good_classifier_from_a_poor_one(noise, agreement, passes):
    clean = 4 * normal(40, 1, 30, 10)
    noisy = clean + noise * normal(*clean.shape, seed=1)
    assert np.mean(clean.argmax(-1) == noisy.argmax(-1)) == pytest.approx(agreement, abs=0.02)
    checker = comparer(LINEAR, Floor(min_sqnr=0, min_agreement=0.95))
    assert sum(not compare(checker, a, b).shortfall for a, b in zip(clean, noisy, strict=True)) in passes


def test_probabilities_are_compared_along_their_own_axis():
    clean = 4 * normal(2, 1, 3, 9, 9)
    noisy = clean + normal(*clean.shape, seed=1)
    found = compare(comparer(SOFTMAX), softmax(clean, 2), softmax(noisy, 2))["y"]
    assert found.top1_agreement == pytest.approx(np.mean(clean.argmax(2) == noisy.argmax(2)))


@pytest.mark.parametrize(
    ("reader", "kind"),
    [
        ("z = MatMul(y, x)", "signal"),
        ('d = Dropout(y)  z = Einsum<equation="nqk,nkd->nqd">(d, x)', "signal"),
        ("z = MatMul(y, W)", "scores"),
    ],
)
def test_an_attention_map_chooses_nothing(reader, kind):
    text = f"""(float[N,8,8] x) => (float[N,8,8] y, float[N,8,K] z)
        {{ s = MatMul(x, x)  y = Softmax(s)  {reader} }}"""
    clean = normal(4, 16, 8, 8) / 100  # so flat that any error changes the largest
    found = compare(comparer(text), softmax(clean), softmax(clean + normal(*clean.shape, seed=1) / 100))
    assert (found["y"].kind, found.shortfall is None) == (kind, kind == "signal")


@pytest.mark.parametrize("shape", [(4, 9, 10), (4, 1, 9, 10)])
def test_an_offset_that_a_row_shares_does_not_flatter_it(shape):
    clean = normal(*shape) / 10 + 50
    found = compare(comparer(LINEAR), clean, clean + normal(*shape, seed=1) / 10)
    assert found.sqnr_db > 50 and "mean" in found.shortfall


def test_scores_along_a_sequence_are_held_to_their_agreement():
    winners = np.random.default_rng(0).integers(10, size=(4, 1, 50))
    clean = normal(4, 1, 50, 10) + 12 * np.eye(10, dtype=np.float32)[winners]
    clean[:, :, :5, :2] = 20.01, 20  # near-ties, which a small error flips
    noisy = clean.copy()
    noisy[:, :, :5, 1] += 0.02
    found = compare(comparer(LINEAR), clean, noisy)
    assert (found["y"].kind, found["y"].top1_agreement) == ("scores", pytest.approx(0.9))
    assert "agreement" in found.shortfall
    assert compare(comparer(LINEAR), clean / 20, noisy / 20).shortfall is None  # as flat as a spectrum
    assert (
        "agreement" in compare(comparer(LINEAR, Floor(min_agreement=0.95)), clean / 20, noisy / 20).shortfall
    )


@pytest.mark.parametrize(
    "body", ["a = MatMul(x, A)  b = MatMul(x, B)  y = Concat<axis=1>(a, b)", "y = MatMul(x, W)"]
)
def test_a_quiet_part_is_judged_by_itself(body):
    sizes = np.float32([600] * 4 + [1] * 6)
    text = f"(float[N,8] x) => (float[N,10] y) {{ {body} }}"
    checker = comparer(text, Floor(min_agreement=0), A=(8, 4), B=(8, 6), W=normal(8, 10) * sizes)
    clean, noise = normal(4, 9, 10) * sizes, normal(4, 9, 10, seed=1)
    assert compare(checker, clean, clean + noise * sizes / 100).shortfall is None
    found = compare(checker, clean, clean + noise)
    assert found.sqnr_db > 40 and "in the part" in found.shortfall


@pytest.mark.parametrize("output", [np.empty((0, 10), np.float32), np.full((2, 10), np.nan, np.float32)])
def test_an_output_with_nothing_in_it_meets_no_floor(output):
    assert "nothing to compare" in compare(comparer(SIGNAL), [output], [output]).shortfall


def test_detections_match_in_any_order_and_may_cross_the_threshold():
    boxes, scores = 100 + 30 * normal(8, 4), np.linspace(0.95, 0.501, 8, dtype=np.float32)
    checker = comparer(DETECTOR, W=(8, 4), V=(1, 9))

    def keeping(*rows):
        actual = {"boxes": boxes[[*rows]] + 0.1, "scores": scores[[*rows]] - 0.002}
        return checker.compare([({"boxes": boxes, "scores": scores}, actual)] * 2)

    found = keeping(1, 0, 2, 3, 5, 4, 6)
    assert (found["boxes"].kind, found["boxes"].top1_agreement, found.shortfall) == ("detections", 1, None)
    assert found.sqnr_db > 40
    assert "agreement" in keeping(2, 3, 4, 5, 6, 7).shortfall
    assert "agreement of 0.0%" in keeping().shortfall


def test_audio_may_be_a_frame_longer_and_of_another_phase():
    def tune(lengths, phase=0, pitch=1):
        notes = [
            np.sin(pitch * f * np.arange(n) + phase) for f, n in zip((0.1, 0.4, 0.2), lengths, strict=True)
        ]
        return np.float32(np.concatenate(notes) + normal(sum(lengths), seed=phase) / 300)[None]

    checker, clean = comparer(VOICE, W=(8, 1)), [tune((5120, 5120, 5120))] * 2
    found = compare(checker, clean, [tune((5376, 5120, 5120), phase=2)] * 2)
    assert (found["y"].kind, found.shortfall) == ("audio", None)
    assert "spectral distance" in compare(checker, clean, [clean[0] + normal(15360) / 10] * 2).shortfall
    assert compare(checker, clean, [clean[0][:, :4000]] * 2).shortfall


def test_an_ignored_output_is_measured_but_held_to_nothing():
    text = "(float[N,8] x) => (float[N,K] y, float[N,K] z) { a = MatMul(x, W)  y = Tanh(a)  z = Sin(a) }"
    clean = normal(4, 10)
    pair = {"y": clean, "z": clean}, {"y": clean * 1.01, "z": clean * 2}
    found = comparer(text, Floor(ignored=frozenset("z"))).compare([pair])
    assert (found.shortfall, found["z"].sqnr_db, round(found.sqnr_db)) == (None, pytest.approx(0), 40)
    with pytest.raises(graphq.GraphqError, match="no output 'w'"):
        comparer(text, Floor(ignored=frozenset("w")))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y = Gather(a, i)", "detections"),
        ("g = Gather(a, i)  y = Mul(g, g)", "signal"),
        ("on = NonZero(s)  at = Transpose(on)  g = GatherND(a, at)  y = ScatterND(a, at, g)", "signal"),
    ],
)
def test_picked_rows_are_detections_unless_they_are_mixed_back_in(body, kind):
    text = f"""(float[N,8] x) => (float[M,K] y) <int64[1] k = {{3}}> {{
        a = MatMul(x, W)  s = MatMul(x, V)  best, i = TopK(s, k)  {body}
    }}"""
    rows = [normal(3, 4096)]
    assert compare(comparer(text, V=(8,)), rows, rows)["y"].kind == kind
