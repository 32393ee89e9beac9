import pytest

from graphq.passes.simplify import fusion, normalization, optimize
from tests.passes.texts import assert_declines, assert_fires, ops, rewritten

NUMBERS = """<float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, float six = {6},
    float zero = {0},
    float root = {1.41421356}, float slope = {0.79788456}, float cubic = {0.044715}, float tiny = {1e-5},
    int64[1] last = {-1}, int64[1] middle = {1}>"""


def activation(nodes, weights=""):
    return f"(float[N,3,4] x, float[N,3,4] z{weights}) => (float[N,3,4] y) {NUMBERS} {{ {nodes} }}"


@pytest.mark.parametrize(
    "ending",
    ["p = Mul(x, g) y = Mul(p, half)", "p = Mul(half, x) y = Mul(p, g)", "p = Mul(g, half) y = Mul(p, x)"],
)
def test_gelu_fuses_where_the_opset_has_it(ending):
    text = activation(f"t = Div(x, root) e = Erf(t) g = Add(e, one) {ending}")
    assert_fires(fusion.fuse_gelu, text, "Gelu", opset=20)
    assert_declines(fusion.fuse_gelu, text, "opset 17")
    assert_declines(fusion.fuse_gelu, text.replace("Div(x", "Div(z"), opset=20)


def test_tanh_gelu_fuses_only_with_its_own_constants():
    text = activation("""c = Pow(x, three) d = Mul(c, cubic) e = Add(x, d) f = Mul(e, slope) t = Tanh(f)
        g = Add(t, one) h = Mul(x, half) y = Mul(h, g)""")
    assert_fires(fusion.fuse_tanh_gelu, text, "Gelu", opset=20)
    assert_declines(fusion.fuse_tanh_gelu, text.replace("0.044715", "0.045"), opset=20)


def test_hard_swish_fuses_only_with_a_slope_of_a_sixth():
    clipped = activation("a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)")
    assert_fires(fusion.fuse_hard_swish, clipped, "HardSwish")
    assert_declines(fusion.fuse_hard_swish, activation("g = HardSigmoid(x) y = Mul(x, g)"))


def test_only_a_reciprocal_becomes_a_division():
    assert_fires(fusion.divide_directly, activation("r = Div(one, z) y = Mul(r, x)"), "Div")
    assert_declines(fusion.divide_directly, activation("r = Div(two, z) y = Mul(r, x)"))


RMS = "q = Pow(d, two) p = ReduceMean(q, last) e = Add(p, tiny) r = Sqrt(e) y = Div(d, r)"
LAYER_NORM = f"m = ReduceMean(x, last) d = Sub(x, m) {RMS}"


def test_layer_normalization_fuses_only_over_the_last_axes():
    rule = normalization.fuse_layer_normalization
    assert_fires(rule, activation(LAYER_NORM), "LayerNormalization", opset=18)
    assert_declines(rule, activation(LAYER_NORM.replace("last", "middle")), "last axes", opset=18)
    assert_declines(rule, activation(LAYER_NORM.replace("x, last", "x, middle")), "last axes", opset=18)


def test_rms_normalization_fuses_where_the_opset_has_it():
    text = activation(f"d = Relu(x) {RMS}")
    assert_fires(normalization.fuse_rms_normalization, text, "Relu RMSNormalization", opset=23)
    assert_declines(normalization.fuse_rms_normalization, text, "opset 21", opset=21)


@pytest.mark.parametrize(
    ("rule", "node"),
    [
        (normalization.fold_scale_into_normalization, "Mul"),
        (normalization.fold_bias_into_normalization, "Add"),
    ],
)
def test_only_what_has_the_gains_shape_folds_into_a_normalization(rule, node):
    text = activation(
        f"t = LayerNormalization(x, G, B) y = {node}(t, C)", ", float[4] G, float[4] B, float[%s] C"
    )
    assert_fires(rule, text % "1,1,4", "LayerNormalization")
    assert_declines(rule, text % "3,4", "gain's shape")


def test_an_exported_layer_normalization_ends_as_one_node():
    nodes = LAYER_NORM.replace("y =", "n =") + " s = Mul(n, G) y = Add(s, B)"
    text = activation(nodes, ", float[4] G, float[4] B")
    assert ops(rewritten(optimize(), text, opset=18)) == "LayerNormalization"
