import subprocess
import sys

import pytest

from graphq import load
from graphq.ir import LazyTensor
from graphq.passes.prepare import FoldConstants
from tests.passes.texts import ops, parse, rewritten


def test_constant_nodes_and_arithmetic_become_stored_constants():
    text = """(float[2] x) => (float[2] y)
        { a = Constant<value_floats=[1.0, 4.0]>() b = Sqrt(a) c = Add(a, b) y = Mul(x, c) }"""
    model = rewritten(FoldConstants(), text)
    assert ops(model) == "Mul"
    assert [(x.name, x.numpy().tolist()) for x in model.graph.constants] == [("c", [2, 6])]


def test_integers_divide_towards_zero():
    text = (
        "(int64[2] x) => (int64[2] y) <int64[2] a = {-7, 7}, int64 b = {2}> { c = Div(a, b) y = Add(x, c) }"
    )
    assert rewritten(FoldConstants(), text).graph.constants[0].numpy().tolist() == [-3, 3]


@pytest.mark.parametrize("node", ["Tile(W, s)", "Expand(W, s)", "ConstantOfShape(s)"])
def test_what_would_grow_stays(node):
    text = f"""(float x, float[1,1] W) => (float[40,40] y) <int64[2] s = {{40, 40}}>
        {{ c = {node} y = Add(x, c) }}"""
    assert not FoldConstants().apply(load(parse(text)))


def test_a_weight_is_transposed_only_if_nothing_else_reads_it():
    text = """(float[N,16] x, float[16,16] W) => (float[N,16] y)
        { w = Identity(W) t = Transpose(w) u = MatMul(x, t) y = %s }"""
    assert ops(rewritten(FoldConstants(), text % "Relu(u)")) == "MatMul Relu"
    assert ops(rewritten(FoldConstants(), text % "MatMul(u, W)")) == "Transpose MatMul MatMul"


def test_a_branch_transposes_an_outer_weight_only_if_the_other_does_not_read_it():
    text = """(bool c, float[N,16] x, float[16,16] W) => (float[N,16] y) { y = If(c) <
        then_branch = a () => (float[N,16] p) { t = Transpose(W) p = MatMul(x, t) },
        else_branch = b () => (float[N,16] q) { q = %s }> }"""
    assert "Transpose" not in ops(rewritten(FoldConstants(), text % "Relu(x)"))
    assert "Transpose" in ops(rewritten(FoldConstants(), text % "MatMul(x, W)"))


def test_a_large_result_is_computed_only_when_it_is_read():
    text = "(float[N,200] x, float[100,200] W) => (float[N,100] y) { t = Transpose(W) y = MatMul(x, t) }"
    assert isinstance(rewritten(FoldConstants(), text).graph.constants[0].const, LazyTensor)


def test_a_long_chain_over_a_large_weight_needs_no_deep_stack():
    nodes = " ".join(f"t{i + 1} = Transpose(t{i})" for i in range(400))
    text = f"""(float[1,130] x, float[130,130] W) => (float[1,130] y)
        {{ t0 = Identity(W) {nodes} y = MatMul(x, t400) }}"""
    assert ops(rewritten(FoldConstants(), text)) == "MatMul"


def test_a_narrow_weight_is_widened_only_on_request_and_never_from_integers():
    text = "(float[N,32] x, %s[32,32] W) => (float[N,32] y) { w = Cast<to=1>(W) y = MatMul(x, w) }"
    assert ops(rewritten(FoldConstants(), text % "float16")) == "Cast MatMul"
    assert ops(rewritten(FoldConstants(widen_floats=True), text % "float16")) == "MatMul"
    assert ops(rewritten(FoldConstants(widen_floats=True), text % "int8")) == "Cast MatMul"


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear(W, s) c = DequantizeLinear(q, s)",
        "c = RandomNormalLike(W)",
        "c = local.Mystery(W)",
    ],
)
def test_quantizers_and_random_or_unknown_operators_stay(nodes):
    text = f"(float[2] x, float[2] W) => (float[2] y) <float s = {{0.1}}> {{ {nodes} y = Add(x, c) }}"
    assert not FoldConstants().apply(load(parse(text)))


def test_an_initializer_that_can_be_overridden_is_no_constant():
    text = "(float[1] x, float[1] w = {2}) => (float[1] y) { c = Neg(w) y = Add(x, c) }"
    assert not FoldConstants().apply(load(parse(text)))


def test_fixed_sizes_become_numbers_and_decide_an_if():
    text = """(float[N,3] x) => (float[N,3] y) <int64 one = {1}, int64 three = {3}>
        { s = Shape(x) d = Gather(s, one) c = Equal(d, three)
          y = If(c) <then_branch = a () => (float[N,3] p) <float k = {2}> { p = Mul(x, k) },
                     else_branch = b () => (float[N,3] q) { q = Neg(x) }> }"""
    assert ops(rewritten(FoldConstants(), text)) == "Mul"


def test_a_stale_shape_in_the_file_is_not_believed():
    text = """(float[N,3] x) => (int64[2] y) <float[1,3] t>
        { m = Greater(x, x) t = Where(m, x, x) y = Shape(t) }"""
    assert not FoldConstants().apply(load(parse(text)))


def test_range_still_loads_once_its_vector_operand_is_constant():
    text = """(int64 start, float[N,3] x) => (int64[?] y) <int64 one = {1}, int64[1] axis = {1}>
        { s = Shape(x) d = Gather(s, axis) y = Range(start, d, one) }"""
    assert ops(rewritten(FoldConstants(), text)) == "Range"


def test_folding_needs_no_onnx_runtime():
    proto = parse("(float[2] x, float[2] W) => (float[2] y) { c = Exp(W) y = Add(x, c) }")
    script = (
        "import sys; sys.modules['onnxruntime'] = None; import graphq;"
        "print(len(graphq.PassManager(['fold-constants']).run(sys.stdin.buffer.read()).graph.nodes))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script], input=proto.SerializeToString())) == 1
