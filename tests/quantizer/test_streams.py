"""Models with state, against a plain loop in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphq
from graphq.errors import InputError
from graphq.evaluate import split_samples
from graphq.formats import to_bytes
from graphq.runtime.samples import read_samples
from graphq.runtime.states import certain_feedback
from tests.quantizer.models import NO_FLOOR, build, random_weight

INTEGRATOR = build(
    """(float[N,16] x, float[N,24] h) => (float[N,8] y, float[N,24] next) <float leak = {0.97}> {
        [write] a = MatMul(x, W)  kept = Mul(h, leak)  next = Add(kept, a)  [read] y = MatMul(h, V)
    }""",
    W=(16, 24), V=(24, 8),
)  # fmt: skip

ENTANGLED = build(
    """(float[1,16] x, float[1,8] p, float[1,8] q) => (float[1,8] y, float[1,8] q2, float[1,8] p2) {
        a = MatMul(x, W)  b = Add(a, p)  y = Sub(b, q)  p2 = Tanh(y)  q2 = Sin(y)
    }""",
    W=(16, 8),
)


def streams(count=4, steps=24):
    return list(np.random.default_rng(0).normal(0.5, 1, (count, steps, 16)).astype(np.float32))


def loop(model, frames):
    """The feeds and the signal of each step."""
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else to_bytes(model)
    session, state, feeds, signal = onnxruntime.InferenceSession(data), np.zeros((1, 24), "f"), [], []
    for frame in frames:
        feeds.append({"x": frame[None], "h": state})
        y, state = session.run(None, feeds[-1])
        signal.append(y)
    return feeds, np.array(signal)


FORMS = {
    "rows": streams,
    "named rows": lambda: [{"x": x} for x in streams()],
    "steps of a batch": lambda: [x[:, None] for x in streams()],
    "a first state": lambda: [{"x": x[:, None], "h": np.zeros((1, 24), "f")} for x in streams()],
    "a recorded loop": lambda: [feed for x in streams() for feed in loop(INTEGRATOR, x)[0]],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_check_sees_the_error_of_the_real_loop(form):
    recipe = "activations { granularity: PER_TENSOR move_outliers: false centre: false }"
    result = graphq.quantize(INTEGRATOR, FORMS[form](), recipe=recipe)
    held_out = streams()[3]
    error = np.abs(loop(INTEGRATOR, held_out)[1] - loop(result.model, held_out)[1]).max()
    assert result.report.comparison["y"].max_abs_error == pytest.approx(error, rel=1e-3)
    assert result.report.comparison.samples == 24
    assert {x.scheme for x in result.report.decisions.values()} == {"static"}  # the state has a true range
    assert any("next as h" in note for note in result.report.notes)


@pytest.mark.parametrize("state", [{}, {"h": np.zeros((1, 24), "f")}], ids=["missing", "zeros"])
def test_samples_of_one_step_each_are_one_stream(state):
    [frames] = streams(1, 40)
    data = [{"x": x[None], **state} for x in frames]
    found = read_samples(data, graphq.load(INTEGRATOR))
    np.testing.assert_allclose(
        [x["h"] for x in found], [x["h"] for x in loop(INTEGRATOR, frames)[0]], atol=1e-5
    )
    assert [x.position for x in split_samples(found).confirmation] == list(range(30, 40))
    model = graphq.quantize(INTEGRATOR, data, mode="weights").model
    error = np.abs(loop(INTEGRATOR, frames)[1] - loop(model, frames)[1]).max()
    assert graphq.compare(INTEGRATOR, model, data)["y"].max_abs_error == pytest.approx(error, rel=1e-3)


def test_states_that_are_given_stay_as_they_are():
    states = np.random.default_rng(1).normal(size=(6, 1, 24)).astype("f")
    data = [{"x": x[None], "h": h} for x, h in zip(streams()[0], states, strict=False)]
    np.testing.assert_array_equal([x["h"] for x in read_samples(data, graphq.load(INTEGRATOR))], states)


def test_a_stream_counts_as_one_batch_in_the_margin():
    model = graphq.quantize(INTEGRATOR, streams(), mode="weights", **NO_FLOOR).model
    exact, rounded = (np.array([loop(x, frames)[1] for frames in streams()]) for x in (INTEGRATOR, model))
    noise, signal = (np.square(x, dtype=float).sum((1, 2, 3)) for x in (exact - rounded, exact))
    spread = np.std(noise - noise.sum() / signal.sum() * signal, ddof=1) * 2 / noise.sum()
    found = graphq.compare(INTEGRATOR, model, streams())["y"]
    assert found.spread_db == pytest.approx(10 * np.log10(1 + spread), rel=0.01)


def test_the_flag_pairs_what_is_ambiguous_and_a_recipe_keeps_it(tmp_path):
    np.save(path := tmp_path / "frames.npy", streams(1, 16)[0])
    with pytest.raises(InputError, match=r"'p' is missing.*--state"):
        graphq.quantize(ENTANGLED, path)
    data = graphq.Data(path, state="p2=p, q2=q")
    first, second = read_samples(data, graphq.load(ENTANGLED))[:2]
    y = first["x"] @ random_weight((16, 8))
    np.testing.assert_allclose([second["p"], second["q"]], [np.tanh(y), np.sin(y)], atol=1e-5)
    result = graphq.quantize(ENTANGLED, data, mode="weights")
    assert [x.kind for x in result.report.comparison][1:] == ["state", "state"]
    again = graphq.quantize(ENTANGLED, path, recipe=result.report.recipe)
    assert to_bytes(again.model) == to_bytes(result.model)


def test_the_flag_can_say_that_there_is_no_state(tmp_path):
    np.savez(path := tmp_path / "data.npz", x=streams()[0][:, None], h=np.ones((24, 1, 24), "f"))
    comparison = graphq.compare(INTEGRATOR, INTEGRATOR, graphq.Data(path, state="none"))
    assert (comparison["next"].kind != "state", comparison.samples) == (True, 24)


@pytest.mark.parametrize(
    ("state", "words"),
    [("next", "OUTPUT=INPUT"), ("next=h,y=h", "each name once"), ("h=next", "no output 'h'"),
     ("next=hh", "no input 'hh'"), ("y=h", "takes float32")],
)  # fmt: skip
def test_a_wrong_pair_is_refused(state, words, tmp_path):
    np.save(path := tmp_path / "frames.npy", streams()[0])
    with pytest.raises(InputError, match=words):
        graphq.quantize(INTEGRATOR, graphq.Data(path, state=state))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v = Add(x, a)  u = Add(v, b)  y = Relu(u)", {"u": "b", "v": "a"}),
        ("v = Add(x, a)  u = Add(x, b)  y = Relu(x)", {}),
        ("v = Relu(a)  u = Relu(b)  y = Sum(x, u, v)", {}),
        ("y = Sum(x, a, b)  u = Relu(y)  v = Tanh(y)", {}),
    ],
    ids=["stacked layers", "no effect on the signal", "no memory of the signal", "entangled"],
)
def test_states_are_paired_only_where_that_is_unambiguous(body, expected):
    proto = build(
        f"(float[4] x, float[4] a, float[4] b) => (float[4] y, float[4] u, float[4] v) {{ {body} }}"
    )
    assert certain_feedback(graphq.load(proto)) == expected


def test_one_long_sequence_is_cut_into_steps_that_carry_an_lstms_state():
    proto = build(
        """(float[T,1,16] x, float[1,1,8] h, float[1,1,8] c)
        => (float[T,1,1,8] y, float[1,1,8] cn, float[1,1,8] hn)
        { y, hn, cn = LSTM<hidden_size=8>(x, W, R, "", "", h, c) }""",
        W=(1, 32, 16), R=(1, 32, 8),
    )  # fmt: skip
    x, zeros = streams(1, 96)[0][:, None], np.zeros((1, 1, 8), "f")
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    steps = [session.run(["y"], feed)[0] for feed in read_samples({"x": x}, graphq.load(proto))]
    assert len(steps) == 32
    whole = session.run(["y"], {"x": x, "h": zeros, "c": zeros})[0]
    np.testing.assert_allclose(np.concatenate(steps), whole, atol=1e-5)
