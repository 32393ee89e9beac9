import numpy as np
import onnx
import pytest
from google.protobuf import text_format

from graphq.errors import InputError
from graphq.formats.models import load
from graphq.protos import graphdef_pb2
from graphq.runtime.taps import open_taps

X = np.array([[1, -2], [-3, -4], [5, 6]], np.float32)


def tap(text, names, feed, opset=17):
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = load(onnx.parser.parse_model(header + text))
    model.make_names_unique()
    before = str(model)
    results = open_taps(model, names).run(feed)
    assert str(model) == before
    assert list(results) == names
    return {name: array.tolist() for name, array in results.items()}


CHAIN = """g (float[3,2] x, float unused) => (float[3,2] y) <float two = {2}> {
    a = Mul(x, two)
    y = Relu(a)
}"""


def test_inputs_constants_inner_values_and_outputs():
    found = tap(CHAIN, ["y", "x", "two", "a"], {"x": X, "unused": np.zeros((), np.float32)})
    assert found == {"y": np.maximum(2 * X, 0).tolist(), "x": X.tolist(), "two": 2, "a": (2 * X).tolist()}


def test_no_names():
    assert tap(CHAIN, [], {"x": X, "unused": np.zeros((), np.float32)}) == {}


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="no value named 'twoo'; did you mean 'two'"):
        tap(CHAIN, ["twoo"], {})


@pytest.mark.parametrize("taken", [True, False])
def test_values_of_unknown_type_in_and_out_of_branches(taken):
    text = """g (float[3,2] x, bool c) => (float[3,2] y) {
        a = com.microsoft.Gelu(x)
        y = If(c) <
            then_branch = t () => (float[3,2] p) { b = Neg(a)  p = Abs(b) },
            else_branch = e () => (float[3,2] q) { q = Neg(x) }>
    }"""
    found = tap(text, ["a", "b", "q"], {"x": X, "c": np.array(taken)})
    assert found["a"][2] == pytest.approx([5, 6], abs=1e-4)
    assert found["b"] == ((-np.ravel(found["a"])).tolist() if taken else [])
    assert found["q"] == ([] if taken else (-X).ravel().tolist())


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(("trips", "expected"), [(0, []), (3, [1, 1, -1, 1, -1, -1, 1])])
def test_a_loop_whose_values_grow(opset, trips, expected):
    text = """g (float[N] x, int64 n) => (float[M] y, int64[K] steps) {
        y, steps = Loop(n, , x) <body = b (int64 i, bool c, float[A] s) => (bool d, float[B] t, int64 j) {
            d = Identity(c)
            j = Identity(i)
            negated = Neg(s)
            t = Concat<axis = 0>(s, negated)
        }>
    }"""
    found = tap(text, ["s", "i", "y", "steps"], {"x": np.ones(1, np.float32), "n": np.array(trips)}, opset)
    assert found["s"] == expected
    assert found["i"] == found["steps"] == list(range(trips))
    assert len(found["y"]) == 2**trips


@pytest.mark.parametrize("opset", [11, 17])
def test_a_branch_inside_a_backward_scan(opset):
    text = """g (float[2,3] x) => (float[2] y, float[3,2] all) <float[2] start = {0, 0}, float zero = {0}> {
        y, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = b (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
                next = Add(sum, row)
                top = ReduceMax<keepdims = 0>(row)
                positive = Greater(top, zero)
                out = If(positive) <
                    then_branch = t () => (float[2] p) { p = Neg(row) },
                    else_branch = e () => (float[2] q) { q = Abs(row) }>
            }>
    }"""
    found = tap(text, ["next", "p", "q", "y"], {"x": X.T.copy()}, opset)
    assert found == {"next": [5, 6, 2, 2, 3, 0], "p": [-5, -6, -1, 2], "q": [3, 4], "y": [3, 0]}


def test_a_graphdef():
    text = """
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "twice" op: "Add" input: "x" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
        node { name: "y" op: "Relu" input: "twice" attr { key: "T" value { type: DT_FLOAT } } }"""
    found = open_taps(load(text_format.Parse(text, graphdef_pb2.GraphDef())), ["twice", "x"]).run({"x": X})
    assert {name: x.tolist() for name, x in found.items()} == {"twice": (2 * X).tolist(), "x": X.tolist()}


@pytest.mark.parametrize("opset", [11, 17])
def test_a_scan_without_a_state(opset):
    text = """g (float[3,2] x) => (float[3,2] y) {
        y = Scan(x) <num_scan_inputs = 1, body = b (float[2] row) => (float[2] out) {
            inner = Neg(row)  out = Abs(inner)
        }>
    }"""
    assert tap(text, ["inner"], {"x": X}, opset) == {"inner": (-X).ravel().tolist()}
