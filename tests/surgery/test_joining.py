import numpy as np
import onnx
import pytest

from graphq.errors import InputError
from graphq.surgery import ModelBuilder, cut, join
from tests.graphdefs import normal
from tests.passes.texts import feeds, parse
from tests.surgery.running import assert_same, run, signature
from tests.surgery.test_edits import NET


def test_joining_undoes_a_cut():
    proto = parse(NET)
    whole = join(cut(proto, outputs=["hidden", "mask"]), cut(proto, inputs="hidden"))
    assert_same(run(whole, feeds(proto)[0]), run(proto, feeds(proto)[0]))


def test_opsets_names_symbols_and_functions_are_reconciled():
    function = '<domain: "local", opset_import: ["" : %d]> F (a) => (b) { b = %s(a) }'
    first = (
        "(float[B,2,3] x, float[3] W) => (float[B,2,3] y) { [n] t = Softmax(x) u = local.F(t) y = Add(u, W) }"
    )
    second = "(float[N,2,3] x, float[B] k, float[3] W) => (float[N,2,3] y, float[B] u) {\
        [n] t = Mul(x, W) y = local.F(t) u = Neg(k) }"
    first, second = parse(first + function % (11, "Neg"), 11), parse(second + function % (18, "Abs"), 18)
    model = join(first, second, {"y": "x"})
    assert signature(model) == "x: float32[B,2,3], k: float32[B_1] -> y: float32[B,2,3], u: float32[B_1]"
    feed = {"x": normal(4, 2, 3), "k": normal(5)}
    assert_same(run(model, feed), run(second, feed | {"x": run(first, feed)["y"]}))


@pytest.mark.parametrize(
    ("second", "connections", "message"),
    [
        ("float[N,4] a", {"bets": "a"}, "no output 'bets'; did you mean 'best'"),
        ("float[N,4] a", {"y": "aa"}, "no input 'aa'; did you mean 'a'"),
        ("float[N,4] a", {"best": "a"}, r"'a' is float32\[N,4\], but would be fed int64\[N\]"),
        ("float[N,4] a", None, r"say which of the first model's outputs \(y, best\)"),
        ("float[N,4] a", ("y", "a"), "connections map outputs to inputs"),
        ("float[N,4] a", {}, "both models have an input or an output 'y'"),
    ],
)
def test_a_bad_join_is_refused(second, connections, message):
    with pytest.raises(InputError, match=message):
        join(parse(NET), parse(f"({second}) => (float[N,4] y) {{ y = Neg(a) }}"), connections)


def test_a_fixed_size_of_the_second_model_fixes_the_first():
    model = join(parse(NET), parse("(float[2,4] y) => (float[2,4] z) { z = Neg(y) }"))
    assert signature(model) == "x: float32[2,3], mask: float32[2,4] -> best: int64[2], z: float32[2,4]"


def test_one_symbol_cannot_be_fed_two_sizes():
    first = parse("(float[2] p, float[3] q) => (float[2] a, float[3] b) { a = Neg(p)  b = Neg(q) }")
    with pytest.raises(InputError, match=r"'b' is float32\[2\], but would be fed float32\[3\]"):
        join(first, parse("(float[N] a, float[N] b) => (float[?] y) { y = Concat<axis=0>(a, b) }"))


def test_a_node_gets_the_results_that_it_must_have():
    b, feed = ModelBuilder(), {"x": np.float32([1, 4, 3, 2])}
    x = b.input("x", onnx.TensorProto.FLOAT, np.array([4]))
    results = run(b.model(top=b.TopK(x, [1]), half=b.Split(x, num_outputs=2)), feed)
    assert {name: array.tolist() for name, array in results.items()} == {"top": [4], "half": [1, 4]}


def test_a_model_is_built_from_nothing():
    b, weight = ModelBuilder(opset=17), normal(3, 4)
    x, flag = b.input("x", "float32", ["N", 3]), b.input("flag", bool, [])
    hidden = b.Relu(b.Add(b.MatMul(x, weight), 1))
    then, otherwise, two = b.subgraph(), b.subgraph(), b.constant(2.0)
    y = b.If(flag, then_branch=then.body(then.Mul(hidden, two)), else_branch=otherwise.body(hidden))
    model = b.model(y=y, best=b.node("TopK", y, [1], outputs=2).outputs[1])
    assert signature(model) == "x: float32[N,3], flag: bool[] -> y: float32[N,4], best: int64[N,1]"
    feed = {"x": normal(2, 3), "flag": np.array(True)}
    np.testing.assert_allclose(run(model, feed)["y"], 2 * np.maximum(feed["x"] @ weight + 1, 0), rtol=1e-5)
    assert len(b.model(hidden=hidden).graph.nodes) == 3
    assert signature(join(b.model(h=hidden), parse("(float[K,4] a) => (float[K,4] z) { z = Neg(a) }", 13)))


def test_a_wrong_node_is_refused_as_it_is_built():
    b, other = ModelBuilder(opset=17), ModelBuilder()
    x = b.input("x", "float32", [2, 3])
    for build, message in [
        (lambda: b.MatMul(x, normal(4, 4)), "Incompatible dimensions"),
        (lambda: b.input("z", "flaot", [1]), "no element type"),
        (lambda: b.Gelu(x), "is not in opset 17"),
        (lambda: other.Relu(x), "another model"),
        (lambda: b.model(x=b.Relu(x)), "'x' is taken"),
    ]:
        with pytest.raises(InputError, match=message):
            build()
