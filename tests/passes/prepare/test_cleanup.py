import numpy as np
import onnx
from google.protobuf import text_format

from graphq import load
from graphq.passes.prepare import MergeCommonSubexpressions, RemoveDeadCode
from graphq.protos import graphdef_pb2
from tests.passes.texts import ops, parse, rewritten

BRANCHES = (
    """y = If(c) <then_branch = a () => (float[3] p) { %s }, else_branch = b () => (float[3] q) { %s }>"""
)


def test_dead_code_goes_from_the_inside_out_and_inputs_stay():
    branches = BRANCHES % ("unread = Neg(t) p = Relu(x)", "q = Abs(x)")
    text = f"(bool c, float[3] x, float[3] z, float[3] W) => (float[3] y) {{ t = Add(z, W) {branches} }}"
    model = rewritten(RemoveDeadCode(), text)
    assert ops(model) == "If Relu Abs"
    assert not model.graph.constants
    assert [value.name for value in model.graph.inputs] == ["c", "x", "z"]


def test_functions_that_nothing_live_calls_go():
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    text = f"""(float[3] x) => (float[3] y) {{ y = local.Outer(x) dead = local.Unused(x) }}
        {header} Outer (a) => (b) {{ b = local.Inner(a) }}
        {header} Inner (a) => (b) {{ b = Relu(a) }}
        {header} Unused (a) => (b) {{ b = Neg(a) }}"""
    assert [function.op.name for function in rewritten(RemoveDeadCode(), text).functions] == [
        "Outer",
        "Inner",
    ]


def test_a_graphdef_keeps_what_an_output_waits_for():
    nodes = """
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "awaited" op: "Neg" input: "x" }
        node { name: "dead" op: "Tanh" input: "x" }
        node { name: "y" op: "Relu" input: ["x", "^awaited"] }"""
    model = load(text_format.Parse(nodes, graphdef_pb2.GraphDef()))
    model.graph.set_outputs(model.graph.outputs[-1:], model.graph.ports[-1:])
    assert RemoveDeadCode().apply(model)
    assert ops(model) == "Neg Relu"


def merged(nodes, constants=""):
    text = f"(float[3] x, float[3] z) => (float[3] y) <{constants}> {{ {nodes} y = Sub(a, b) }}"
    return MergeCommonSubexpressions().apply(load(parse(text)))


def test_nodes_merge_whatever_the_spelling():
    assert merged("a = Add(x, z) b = Add(z, x)")
    assert merged("a = Softmax(x) b = Softmax<axis=-1>(x)")


def test_nodes_that_may_differ_stay_apart():
    assert not merged("a = Sub(x, z) b = Sub(z, x)")
    assert not merged("a = Elu(x) b = Elu<alpha=2.0>(x)")
    assert not merged("a = RandomNormalLike(x) b = RandomNormalLike(x)")
    assert not merged("a = local.Mystery(x) b = local.Mystery(x)")
    assert not merged("a = Div(x, c) b = Div(x, d)", "float c = {0.0}, float d = {-0.0}")


def test_each_reader_keeps_its_own_dequantizer():
    assert not merged(
        "q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = DequantizeLinear(q, s)", "float s = {1}"
    )


def test_a_branch_reuses_the_outer_graph_but_not_its_sibling():
    branches = BRANCHES % ("e = Exp(x) n = Neg(x) p = Add(e, n)", "m = Neg(x) q = Add(m, t)")
    text = f"(bool c, float[3] x) => (float[3] y) {{ t = Exp(x) {branches} }}"
    assert ops(rewritten(MergeCommonSubexpressions(), text)) == "Exp If Neg Add Neg Add"


def test_two_outputs_keep_their_names():
    model = rewritten(
        MergeCommonSubexpressions(), "(float[3] x) => (float[3] y, float[3] z) { y = Exp(x) z = Exp(x) }"
    )
    assert ops(model) == "Exp"


def test_a_size_is_read_once_whichever_tensor_has_it():
    text = """(float[N,3] x, float[3,4] W) => (int64 y) <int64 zero = {0}>
        { s = Shape(x) a = Gather(s, zero) t = MatMul(x, W) r = Shape(t) b = Gather(r, zero)
        y = Add(a, b) }"""
    assert ops(rewritten(MergeCommonSubexpressions(), text)) == "Shape Gather Add"


def test_weights_merge_only_if_every_element_agrees():
    proto = parse("(float[4000] x) => (float[4000] y) { y = Sum(x, same, copy, near) }")
    same = np.arange(4000, dtype=np.float32)
    arrays = {"same": same, "copy": same, "near": np.where(same == 1, 0, same)}
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    assert [x.name for x in rewritten(MergeCommonSubexpressions(), proto).graph.constants] == ["same", "near"]
    assert not MergeCommonSubexpressions(weights=False).apply(load(proto))
