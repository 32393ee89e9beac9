import pytest

from graphq.passes.layout import cancel_transposes, channels_last
from tests.passes.texts import SYMBOLS, ops, rewritten

WEIGHTS = "float[4,4,3,3] W, float[4] B, float[4,1,1] G"
CONSTANTS = """int64[1] one = {1}, int64[1] five = {5}, int64[2] hw = {2, -1},
    int64[8] pads = {0,1,2,0,0,0,1,3},
    float[4] twice = {1,1,2,2}, float s = {0.1}, uint8 z = {128}, float[4] ss = {0.1,0.2,0.3,0.4}"""


def transposes(model):
    return sum(node.is_op("Transpose") for node in model.graph.all_nodes())


def image_model(nodes, result="float[?,?,?,?] y"):
    return f"(float[N,4,7,9] x, {WEIGHTS}) => ({result}) <{CONSTANTS}> {{ {nodes} }}"


@pytest.mark.parametrize(
    "between",
    [
        "r = Relu(a) m = Mul(r, G) b = Add(m, a)",
        "g = ReduceMean<axes=[2,-1]>(a) t = Sigmoid(g) b = Mul(a, t)",
        "g = ReduceSum(a, hw) b = Sub(a, g)",
        "p, q = Split<axis=1>(a) n = Neg(p) b = Concat<axis=-3>(q, n)",
        "p = Pad(a, pads) b = Slice(p, one, five, one)",
        "b = Softmax<axis=1>(a)",
        'p = MaxPool<kernel_shape=[2,2]>(a) b = Resize<mode="linear">(p, , twice)',
        "b = BatchNormalization(a, B, B, B, ss)",
        "q = QuantizeLinear(a, ss) b = DequantizeLinear(q, ss)",
        "d = Shape<start=2>(a) n = ReduceProd<keepdims=0>(d) f = Cast<to=1>(n) b = Div(a, f)",
    ],
)
def test_only_the_ends_of_a_network_keep_a_transpose(between):
    text = image_model(f"a = Conv(x, W, B) {between} y = Conv<strides=[2,1]>(b, W)")
    model = rewritten(channels_last(), text, symbols=SYMBOLS[:2])
    assert transposes(model) == 2, str(model)
    assert not any(node.is_op("Conv", "MaxPool", "Resize") for node in model.graph.nodes)


@pytest.mark.parametrize(
    "head",
    ["g = GlobalAveragePool(a) r = Relu(g) y = Flatten(r)", "y = ReduceMax<axes=[2,3], keepdims=0>(a)"],
)
def test_a_classifier_needs_no_transpose_at_its_end(head):
    text = image_model(f"[layer] a = Conv(x, W) {head}", "float[N,4] y")
    model = rewritten(channels_last(), text, symbols=SYMBOLS[:2])
    assert transposes(model) == 1
    assert (model.graph.nodes[1].name, model.graph.nodes[1].output.shape) == ("layer", ("N", 5, 7, 4))


def test_quantizers_stay_next_to_their_layer():
    text = image_model("""q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) a = Conv(d, W)
        p = QuantizeLinear(a, s, z) y = DequantizeLinear(p, s, z)""")
    assert "DequantizeLinear Conv QuantizeLinear" in ops(
        rewritten(channels_last(), text, symbols=SYMBOLS[:2])
    )


def test_a_region_stays_where_moving_it_would_add_transposes():
    text = """(float[2,3] x, float[3,2] u, float[3,2] w) => (float[3,2] y) {
        t = Transpose(x) a = Add(t, u) y = Mul(a, w) }"""
    assert ops(rewritten(cancel_transposes(), text)) == "Transpose Add Mul"


def test_an_operand_of_lower_rank_is_permuted_as_it_broadcasts():
    text = """(float[2,3,4] x, float[2,3,4] u, float[3] k) => (float[2,3,4] y) {
        s = Transpose<perm=[0,2,1]>(x) t = Transpose<perm=[0,2,1]>(u) a = Add(s, t) m = Mul(a, k)
        y = Transpose<perm=[0,2,1]>(m) }"""
    assert transposes(rewritten(cancel_transposes(), text)) == 1
