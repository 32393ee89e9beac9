from graphq import load
from graphq.passes.speed import MergeProducts
from tests.passes.texts import ops, parse, rewritten

TEXT = """(float[N,S,3] x, float[3,2] Q, float[3,4] K, float[2] A, float[4] B)
    => (float[N,S,2] q, float[N,S,4] k)
    { p = MatMul(x, Q) q = Add(A, p) r = MatMul(%s, K) k = %s }"""


def test_products_and_their_biases_merge():
    assert ops(rewritten(MergeProducts(), TEXT % ("x", "Add(r, B)"))) == "MatMul Add Split"


def test_a_bias_that_only_one_has_comes_after_the_split():
    assert ops(rewritten(MergeProducts(), TEXT % ("x", "Relu(r)"), opset=11)) == "MatMul Split Add Relu"


def test_products_of_different_inputs_stay_apart():
    text = TEXT.replace("r = ", "z = Relu(x) r = ") % ("z", "Add(r, B)")
    assert not MergeProducts().apply(load(parse(text)))


def test_a_shared_weight_is_not_copied():
    text = TEXT.replace("r = ", "z = Relu(x) s = MatMul(z, K) r = ") % ("x", "Add(r, s)")
    assert not MergeProducts().apply(load(parse(text)))
