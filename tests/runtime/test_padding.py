import pickle

import numpy as np
import pytest

from graphq import load
from graphq.runtime.padding import find_padding, without_padding
from tests.passes.texts import parse

PENALTIES = {
    "ones": (
        "int64",
        "f = Cast<to=1>(a)  n = Sub(one, f)  p = Mul(n, low)",
        lambda real: real.astype(np.int64),
    ),
    "zeros": ("bool", "p = Where(a, low, nought)", lambda real: ~real),
    "additive": ("float", "p = Identity(a)", lambda real: np.where(real, 0, -np.inf).astype(np.float32)),
}
ATTENTION = """k = Transpose<perm=[0,2,1]>(h)  s = MatMul(h, k)  q = Unsqueeze(p, second)  m = Add(s, q)
    w = Softmax(m)  y = MatMul(w, h)"""
POSITIONS = "u = Mul(e, nought)  o = Add(u, one)  c = CumSum(o, axis)  h = Add(e, c)"
SPANS = {"right": [(0, 6), (0, 2), (0, 4), (0, 2)], "left": [(0, 6), (4, 6), (2, 6), (4, 6)]}


def encoder(kind="ones", positions="h = Identity(e)", mixing=ATTENTION, length="S"):
    """Its mask is `a`. The input called `mask` holds segments."""
    dtype, penalty, _ = PENALTIES[kind]
    text = f"""(int64[N,{length}] ids, int64[N,{length}] mask, {dtype}[N,{length}] a, float[9,4] Table)
        => (float[N,{length},4] y)
        <float one = {{1}}, float nought = {{0}}, float low = {{-1e9}},
         int64[1] second = {{1}}, int64 axis = {{1}}>
        {{ t = Gather(Table, ids)  g = Gather(Table, mask)  e = Add(t, g)
           {positions}  {penalty}  {mixing} }}"""
    return load(parse(text))


def padded(side, kind="ones"):
    real = np.array([[start <= i < stop for i in range(6)] for start, stop in SPANS[side]])
    ids = np.where(real, np.arange(24).reshape(4, 6) % 8 + 1, 0)
    return {"ids": ids, "mask": np.tile(np.int64([0, 0, 0, 1, 1, 1]), (4, 1)), "a": PENALTIES[kind][2](real)}


def rows(feeds):
    return sorted(row.tolist() for feed in feeds for row in feed["ids"])


def real_rows(feed):
    return sorted(row[row > 0].tolist() for row in feed["ids"])


@pytest.mark.parametrize("side", SPANS)
@pytest.mark.parametrize("kind", PENALTIES)
def test_each_sample_is_cut_to_its_real_tokens(kind, side):
    feed = padded(side, kind)
    mask, feeds = find_padding(encoder(kind), [feed])
    assert mask == "a" and rows(feeds) == real_rows(feed)
    assert len(feeds) == 3 and rows(pickle.loads(pickle.dumps(feeds[1:]))) == rows(list(feeds)[1:])


def test_absolute_positions_keep_the_padding_on_the_left():
    left, right = padded("left"), padded("right")
    feeds = without_padding(encoder(positions=POSITIONS), [left, right])
    assert rows(feeds) == sorted(left["ids"].tolist() + real_rows(right))


@pytest.mark.parametrize(
    "model",
    [{"length": "6"}, {"mixing": "y = Tanh(h)"}, {"mixing": ATTENTION.replace("Add(s, q)", "Identity(s)")}],
    ids=["a fixed length", "flags that mask nothing", "padding that is attended to"],
)
def test_other_samples_stay_as_they_are(model):
    feeds = [padded("right")]
    assert without_padding(encoder(**model), feeds) is feeds
