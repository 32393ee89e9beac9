"""A model with declared operators gives what ONNX Runtime gives for the standard ones that they copy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from graphq.operators import Type, composite, elementwise, kernel
from graphq.runtime import CannotRun, open_session
from graphq.runtime.declared import open_declared
from graphq.runtime.taps import open_taps
from tests.operators.models import LEAKIES, leaky_as_kernel, load, parse

X = np.linspace(-3, 2, 12, dtype=np.float32).reshape(4, 3)

MODELS = {
    "chain": """
        m (float[N,3] x) => (float[N,3] y, float[N,3] a, float[N,3] same, float[3] k)
        <float[3] c = {-1, 2, -3}> {
            a = Neg(x)  b = acme.Leaky<alpha = 0.5>(a)  d = Sub(b, x)  e = acme.Leaky(d)
            k = acme.Leaky(c)  y = Sum(a, e, k)  same = Identity(x)  unread = acme.Leaky(y)
        }""",
    "branch": """
        m (float[N,3] x) => (float[N,3] y, float[N,3] z) <bool yes = {1}, bool no = {0}> {
            a = Neg(x)
            y = If(yes) <then_branch = t () => (float[N,3] r) { r = acme.Leaky(a) },
                         else_branch = e () => (float[N,3] s) { s = Identity(x) }>
            z = If(no) <then_branch = t () => (float[N,3] r) { r = acme.Leaky(a) },
                        else_branch = e () => (float[N,3] s) { s = Add(x, y) }>
        }""",
    "loop": """
        m (float[N,3] x) => (float[N,3] y, float[?,N,3] all)
        <int64 most = {9}, int64 last = {2}, bool go = {1}> {
            y, all = Loop(most, go, x) <body = b (int64 i, bool on, float[N,3] s)
                => (bool more, float[N,3] next, float[N,3] seen) {
                more = Less(i, last)  seen = acme.Leaky<alpha = 0.25>(s)  next = Add(seen, x)
            }>
        }""",
    "sequence": """
        m (float[N,3] x) => (float[?,3] y) <int64 most = {3}, bool go = {1}> {
            none = SequenceEmpty()
            rows = Loop(most, go, none) <body = b (int64 i, bool on, seq(float[N,3]) s)
                => (bool more, seq(float[N,3]) next) {
                more = Identity(on)  row = acme.Leaky(x)  next = SequenceInsert(s, row)
            }>
            y = ConcatFromSequence<axis = 0>(rows)
        }""",
    "scan": """
        m (float[4,3] x) => (float[4] y, float[4,3] all) <float[4] start = {1, -1, 2, -2}> {
            y, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1],
                body = b (float[4] s, float[4] column) => (float[4] next, float[4] seen) {
                sum = Add(s, column)  next = acme.Leaky<alpha = 0.5>(sum)  seen = Neg(next)
            }>
        }""",
    "function": """
        m (float[N,3] x) => (float[N,3] y) { a = local.Plain(x)  b = local.Outer(a)  y = local.Plain(b) }
        <domain: "local", opset_import: ["": 21]>
        Plain (a) => (r) { r = Neg(a) }
        <domain: "local", opset_import: ["": 21, "acme": 1]>
        Inner <slope> (a) => (r) { r = acme.Leaky<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer (a) => (r) { s = local.Inner<slope = 0.75>(a)  r = local.Plain(s) }""",
    "untyped": """
        m (float[N,3] x) => (float[?,?] y) <int32 axis = {0}> {
            square = Gemm<transA = 1>(x, x)  a = com.microsoft.ExpandDims(square, axis)
            b = acme.Leaky(a)  y = Flatten(b)
        }""",
}


@pytest.mark.parametrize("declare", LEAKIES)
@pytest.mark.parametrize("name", MODELS)
def test_it_runs_as_the_standard_operator_does(name, declare):
    declare()
    standard = parse(MODELS[name].replace("acme.Leaky", "LeakyRelu")).SerializeToString()
    oracle = onnxruntime.InferenceSession(standard)
    session = open_session(load(MODELS[name]), threads=1)
    for x in (X, -X if name == "scan" else X[:2]):
        actual = session.run({"x": x})
        assert list(actual) == [output.name for output in oracle.get_outputs()]
        for found, expected in zip(actual.values(), oracle.run(None, {"x": x}), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("declare", LEAKIES)
def test_taps_reach_into_a_loop_that_holds_one(declare):
    declare()
    standard = load(MODELS["loop"].replace("acme.Leaky", "LeakyRelu"))
    expected, actual = (open_taps(x, ["seen"]).run({"x": X}) for x in (standard, load(MODELS["loop"])))
    np.testing.assert_allclose(actual["seen"], expected["seen"], strict=True)


def test_each_segment_is_opened_once_and_keeps_its_dequantizers():
    leaky_as_kernel()
    model = load("""
        m (float[N,3] x) => (float[N,3] y) <float s = {0.1}, int8 z = {0}> {
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
            a = acme.Leaky(d)  b = acme.Leaky(x)  y = Sum(a, b, d)
        }""")
    opened = []

    def opener(segment):
        opened.append([node.op.name for node in segment.graph.nodes])
        return open_session(segment, threads=1)

    session = open_declared(model, opener)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda rows: session.run({"x": X[:rows]})["y"], (1, 2, 3, 4)))
    assert opened == [["QuantizeLinear", "DequantizeLinear"], ["DequantizeLinear", "Sum"]]
    np.testing.assert_array_equal(results[1], results[3][:2])


def test_optional_and_variadic_operands_and_several_results():
    @kernel("acme", types=lambda x: [x, Type(np.int64, ())])
    def Total(x, bias=None, *rest, scale):
        return scale * (x + sum(rest)) + (0 if bias is None else bias), len(rest)

    model = load("""
        m (float[N,3] x) => (float[N,3] y, int64 n, float[N,3] z) {
            y, n = acme.Total<scale = 2>(x, , x, x)  z = acme.Total<scale = 1>(x, x)
        }""")
    y, n, z = open_session(model).run({"x": X}).values()
    np.testing.assert_allclose([y, z], [6 * X, 2 * X], rtol=1e-6)
    assert (n, y.dtype) == (2, np.float32)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[0], r"kernel gives float32\[3\], but its types say float32\[4,3\]"),
        (lambda x: x.astype(complex), "kernel gives complex128"),
        (lambda x: None, "kernel gives None"),
        (lambda x: x.nope, r"test_running.py:\d+: AttributeError"),
        (lambda x: np.negative(x, out=x), "read-only"),
        (lambda x, y: x, r"takes the operands \(x, y\), but was given 1"),
        (lambda x, *, k: x, "needs its attribute 'k'"),
    ],
)
def test_a_faulty_kernel_is_named(function, message):
    kernel("acme", "Bad", types=elementwise)(function)
    session = open_session(load("m (float[N,3] x) => (float[N,3] y) { y = acme.Bad(x) }"))
    with pytest.raises(CannotRun, match=f"acme.Bad node 'y' fails: .*{message}"):
        session.run({"x": X.copy()})


def test_a_faulty_body_is_named():
    composite("acme", "Bad")(lambda b, x: b.ReduceMean(x, axes=[0]))
    session = open_session(load("m (float[N,3] x) => (float[N,3] y) { y = acme.Bad(x) }"))
    with pytest.raises(CannotRun, match="ReduceMean in opset 21 has no attribute 'axes'"):
        session.run({"x": X})


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "nothing is fed to 'x'"),
        ({"x": X, "w": X}, "no input 'w'"),
        ({"x": X.astype(float)}, r"is float32\[N,3\], not float64\[4,3\]"),
        ({"x": X.T}, r"not float32\[3,4\]"),
    ],
)
def test_a_wrong_feed_is_refused(feed, message):
    leaky_as_kernel()
    with pytest.raises(CannotRun, match=message):
        open_session(load(MODELS["chain"])).run(feed)


def test_an_undeclared_operator_gets_the_remedy():
    with pytest.raises(CannotRun, match=r"acme:Leaky.*declare that operator"):
        open_session(load(MODELS["chain"]))


def test_a_models_own_function_comes_before_a_declaration():
    kernel("local", "Plain", types=elementwise)(lambda x: x * 0)
    model = load("""
        m (float[N,3] x) => (float[N,3] y) { y = local.Plain(x) }
        <domain: "local", opset_import: ["": 21]> Plain (a) => (r) { r = Neg(a) }""")
    np.testing.assert_array_equal(open_session(model).run({"x": X})["y"], -X)
