import pytest

from graphq import load
from graphq.passes.speed import HoistSlices
from tests.passes.texts import SYMBOLS, parse, rewritten

BLOCK = """(float[N,S,4] x, float[N,1,S,S] mask,
    float[4,4] Q, float[4,4] K, float[4,4] V, float[4,4] O, float[4] G)
    => (%s) <int64[4] heads = {0,0,2,2}, int64[3] whole = {0,0,4}, int64 first = {0}, int64 last = {-1},
             int64[1] one = {1}, int64[1] two = {2}, int64[1] back = {-2},
             int64[1] end = {9223372036854775807}> {
    [query] q = MatMul(x, Q) qh = Reshape(q, heads) qt = Transpose<perm=[0,2,1,3]>(qh)
    [key] k = MatMul(x, K) kh = Reshape(k, heads) kt = Transpose<perm=[0,2,3,1]>(kh)
    [value] v = MatMul(x, V) vh = Reshape(v, heads) vt = Transpose<perm=[0,2,1,3]>(vh)
    scores = MatMul(qt, kt) masked = Add(scores, mask) p = Softmax(masked) mixed = MatMul(p, vt)
    rows = Transpose<perm=[0,2,1,3]>(mixed) joined = Reshape(rows, whole)
    [out] o = MatMul(joined, O) sum = Add(o, x) n = LayerNormalization(sum, G)
    gate = Sigmoid(n) h = Mul(n, gate) y = %s }"""


def rows(model):
    return {
        node.name: node.output.shape[1] for node in model.graph.nodes if node.name in ("query", "key", "out")
    }


@pytest.mark.parametrize("index", ["first", "last"])
def test_the_last_block_computes_only_the_token_that_is_read(index):
    model = rewritten(HoistSlices(), BLOCK % ("float[N,4] y", f"Gather<axis=1>(h, {index})"))
    found = rows(model)
    assert found["query"] == found["out"] != found["key"] == "S"
    assert model.graph.nodes[-1].is_op("Squeeze")


def test_a_slice_moves_too():
    found = rows(rewritten(HoistSlices(), BLOCK % ("float[N,?,4] y", "Slice(h, back, end, one)")))
    assert found["query"] != found["key"] == "S"


def test_it_stops_at_a_value_that_is_read_in_full():
    model = rewritten(HoistSlices(), BLOCK % ("float[N,4] y, float[N,S,4] sum", "Gather<axis=1>(h, first)"))
    assert set(rows(model).values()) == {"S"}
    assert model.values()["sum"].users[0].is_op("Slice")


def test_a_cut_of_the_channels_stops_at_the_normalization():
    model = rewritten(
        HoistSlices(), BLOCK % ("float[N,S] y", "Gather<axis=2>(h, first)"), symbols=SYMBOLS[:2]
    )
    assert model.values()["n"].shape == ("N", "S", 4)


@pytest.mark.parametrize(
    ("inputs", "nodes", "opset"),
    [
        ("float[N,S,4] x", "h = Softmax<axis=1>(x)", 17),
        ("float[N,S,4] x", "h = Softmax<axis=0>(x)", 11),
        ("float[N,S,4] x", "h = CumSum(x, one)", 17),
        ("float[N,S,4] x, float[4] G", "h = LayerNormalization<axis=1>(x, G)", 17),
        ("float[N,S,4] x, float[N,T,4] z", "h = Add(x, z)", 17),
    ],
    ids=["softmax", "flattening softmax", "running sum", "normalization", "either may broadcast"],
)
def test_rows_that_depend_on_one_another_are_all_computed(inputs, nodes, opset):
    text = f"({inputs}) => (float[N,4] y) <int64 one = {{1}}> {{ {nodes} y = Gather<axis=1>(h, one) }}"
    assert not HoistSlices().apply(load(parse(text, opset)))


def test_a_slice_that_keeps_most_rows_stays():
    text = BLOCK % ("float[N,?,4] y", "Slice(h, one, end, one)")
    assert not HoistSlices().apply(load(parse(text)))


def test_a_value_that_is_read_along_two_axes_stays_whole():
    text = """(float[4,4] x) => (float[4] y) <int64 one = {1}>
        { e = Exp(x) t = Transpose(e) h = Add(e, t) y = Gather(h, one) }"""
    assert rewritten(HoistSlices(), text).values()["e"].shape == (4, 4)


def test_a_quantized_layer_stays_next_to_its_dequantizers():
    text = """(uint8[N,S,4] x, int8[4,4] W) => (float[N,4] y) <float s = {0.1}, int64 one = {1}>
        { a = DequantizeLinear(x, s) w = DequantizeLinear(W, s)
          h = MatMul(a, w) y = Gather<axis=1>(h, one) }"""
    assert not HoistSlices().apply(load(parse(text)))
