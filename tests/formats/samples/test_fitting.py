import numpy as np
import pytest

import graphq
from graphq.runtime.samples import read_samples
from tests.formats.samples.helpers import assert_feeds, random, taking

IMAGES = random(8, 3, 4, 5)


@pytest.mark.parametrize("batch", [1, 2, "N"])
@pytest.mark.parametrize(
    "data",
    [IMAGES, IMAGES.astype(np.float64), list(IMAGES), list(IMAGES[:, None]), IMAGES[:, None]],
    ids=["stacked", "float64", "no batch axis", "batch axis", "stacked batches"],
)
def test_every_layout_gives_the_same_feeds(batch, data):
    expected = [{"x": rows} for rows in np.split(IMAGES, 4 if batch == 2 else 8)]
    assert_feeds(read_samples(data, taking(f"float[{batch}, 3, 4, 5] x")), expected)


def test_a_last_short_batch_repeats_its_rows():
    with pytest.warns(UserWarning, match="repeated to fill the model's fixed batch: 1"):
        samples = read_samples([IMAGES[:3], IMAGES[3:6], IMAGES[6:]], taking("float[3, 3, 4, 5] x"))
    assert_feeds(samples, [{"x": IMAGES[rows]} for rows in ([0, 1, 2], [3, 4, 5], [6, 7, 6])])


def test_rows_share_a_fixed_batch_only_with_their_like():
    data = [{"x": IMAGES[i : i + 1], "rate": np.float32(i % 2)} for i in range(4)]
    expected = [{"x": IMAGES[[i, i + 2]], "rate": np.asarray(np.float32(i))} for i in range(2)]
    assert_feeds(read_samples(data, taking("float[2, 3, 4, 5] x, float rate")), expected)


CONSTANTS = "<int64 zero = {0}, int64[1] flat = {-1}, int64[2] row = {1, 4}, float[40,1,1] place = {%s}>"


@pytest.mark.parametrize("symbol", ["batch", "time"])
@pytest.mark.parametrize(
    ("body", "feeds"),
    [
        ("y = Softmax(x)", 40),
        ("y = Transpose(x)", 40),
        ("y = Reshape(x, flat)", 40),
        ("y = Squeeze(x)", 40),
        ("y = Reshape(x, row)", 40),
        ("r = RandomNormalLike(x)  y = Add(x, r)", 40),
        ("r = Relu(x)  y = NonZero(r)", 40),
        ("y = CumSum(x, zero)", 1),
        ("y = Softmax<axis=0>(x)", 1),
        ("y = ReduceMax<axes=[0]>(x)", 1),
        ("y = Add(x, place)", 1),
        ("r = RandomNormalLike(x)  n = Add(x, r)  y = CumSum(n, zero)", 1),
        ("c = CumSum(x, zero)  y = ArgMax<axis=1>(c)", 1),
        ("c = CumSum(x, zero)  y = NonZero(c)", 1),
    ],
)
def test_a_stack_is_cut_only_if_its_pieces_give_the_same_results(symbol, body, feeds):
    constants = CONSTANTS % ",".join(map(str, range(40)))
    samples = read_samples(random(40, 1, 4), taking(f"float[{symbol}, 1, 4] x", f"{constants} {{ {body} }}"))
    assert len(samples) == feeds
    np.testing.assert_array_equal(np.concatenate([feed["x"] for feed in samples]), random(40, 1, 4))


def test_shapes_may_vary_and_integers_are_widened():
    data = [np.arange(length, dtype=np.int32) for length in (3, 5, 5)]
    assert_feeds(read_samples(data, taking("int64[N, S] x")), [{"x": np.arange(len(x))[None]} for x in data])


@pytest.mark.parametrize(
    ("declared", "data", "rows"),
    [
        ("float[N, 4]", np.ones((320, 4)), [10] * 32),
        ("float[N, 4]", [np.ones((40, 4))] * 2, [40, 40]),
        ("float[N, 3, 224, 224]", [np.ones((2, 3, 224, 224), np.float32)] * 2, [1] * 4),
        ("int64[N, S]", [np.ones((4, 512), int)] * 2, [2] * 4),
        ("float[N]", np.ones(64), [2] * 32),
        ("float[N, N]", np.ones((40, 40)), [40]),
        ("float[sequence, 1, 4]", np.ones((40, 1, 4)), [1] * 40),
    ],
)
def test_stacks_are_cut_to_a_modest_size(declared, data, rows):
    assert [len(feed["x"]) for feed in read_samples(data, taking(f"{declared} x"))] == rows


@pytest.mark.parametrize("batch", [1, "N"])
@pytest.mark.parametrize("rate", [np.float32(2), np.arange(4, dtype=np.float32)], ids=["shared", "each"])
def test_inputs_without_a_batch_axis_beside_a_stack(batch, rate):
    model = taking(f"float[{batch}, 3] x, float rate, float[3] gain")
    data = {"x": random(4, 3), "rate": rate, "gain": random(3)}
    rates = np.broadcast_to(rate, 4)
    expected = [{**data, "x": data["x"][i : i + 1], "rate": np.asarray(rates[i])} for i in range(4)]
    assert_feeds(read_samples(data, model), expected)


def test_an_input_with_a_default_is_optional():
    model = taking("float[N, 2] x, float[2] gain = {1, 1}")
    data = [{"x": random(1, 2)}, {"x": random(1, 2), "gain": random(2)}]
    assert_feeds(read_samples(data, model), data)
    assert_feeds(read_samples(random(2), model), data[:1])


def test_an_empty_cache_is_an_input_like_any_other(tmp_path):
    feed = {"x": np.ones((1, 5), np.int64), "past": random(1, 2, 0, 4)}
    np.savez(tmp_path / "a.npz", **feed)
    assert_feeds(read_samples(tmp_path, taking("int64[N, S] x, float[N, 2, P, 4] past")), [feed])


def test_masks():
    additive = np.float32([[0, -np.inf]])
    assert_feeds(read_samples(additive, taking("float[N, 2] x")), [{"x": additive}])
    assert_feeds(read_samples(np.uint8([[0, 1]]), taking("float[N, 2] x")), [{"x": np.float32([[0, 1]])}])
    assert_feeds(read_samples(np.int64([[0, 1]]), taking("bool[N, 2] x")), [{"x": np.array([[False, True]])}])


def test_text_keeps_its_trailing_zero_bytes():
    samples = read_samples(iter([b"RIFF\0\0", "wörd"]), taking("string x"))
    assert [feed["x"].item() for feed in samples] == [b"RIFF\0\0", "wörd"]


@pytest.mark.parametrize(
    ("inputs", "sample", "cause"),
    [
        ("float[N, 3] x", random(2, 4), r"shape \[2, 4\] where the model takes float32\[N,3\]$"),
        ("float[4, 3] x", random(2, 3), r"shape \[2, 3\]"),
        ("float[4] x", random(8), r"shape \[8\]"),
        ("float[N, 3, H, W] x", random(2, 8, 8, 3), "channels last, the model first"),
        ("float[1, 3, 8, 8] x", random(8, 8, 3), "channels last, the model first"),
        ("float[N, 8, 8, 3] x", random(2, 3, 8, 8), "channels first, the model last"),
        ("float[N, 1, 8, 8] x", random(5, 8, 8), "lacks the axis of its one channel"),
        ("float[N, 8, 8, 1] x", random(5, 8, 8), "lacks the axis of its one channel"),
        ("float[N, 3] x", np.uint8([[0, 128, 255]]), "uint8 pixels"),
        ("float[N, 2] x", [1, np.nan], "'x' holds NaN"),
        ("float[N, 2] x", [1, np.inf], "infinity"),
        ("float[N, 2] x", [1, -np.inf], "infinity"),
        ("float16[N, 2] x", [1, 1e6], "too large for float16"),
        ("int64[N, 2] x", [1, 1.5], "holds 1.5"),
        ("int32[N, 2] x", [1, 2**40], "int32 cannot"),
        ("float[N, 2] x", ["a", "b"], "text"),
        ("float[N, 2] x", [[1], [1, 2]], "not an array"),
        ("float[N, 2] x, float[N] z", random(1, 2), "'z' is missing"),
        ("float[N, 2] x, float[N] z", {"x": random(3, 2), "z": random(2)}, "'z' has 2 rows but 'x' has 3"),
    ],
)
def test_refusals(inputs, sample, cause):
    with pytest.raises(graphq.GraphqError, match=f"^data, sample 0: .*{cause}"):
        read_samples([sample], taking(inputs))


def test_the_first_convolution_reveals_channels_last():
    model = taking("float[N, C, H, W] x", "<float[1, 3, 1, 1] w = {1, 2, 3}> { y = Conv(x, w) }")
    with pytest.raises(graphq.GraphqError, match="channels last"):
        read_samples(random(2, 8, 8, 3), model)
