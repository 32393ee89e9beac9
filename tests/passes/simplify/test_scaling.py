import pytest

from graphq.passes.simplify import scaling
from tests.passes.texts import assert_declines, assert_fires


def after_conv(node, shape, bias=", B"):
    inputs = f"float[2,2,3,3] x, float[3,2,1,1] W, float[3] B, float{shape} C"
    return f"({inputs}) => (float[?,?,?,?] y) {{ t = Conv(x, W{bias}) y = {node} }}"


@pytest.mark.parametrize("bias", ["", ", B"])
@pytest.mark.parametrize("shape", ["", "[3,1,1]", "[1,3,1,1]"])
def test_a_scale_or_a_bias_for_each_channel_folds_into_a_conv(shape, bias):
    assert_fires(scaling.fold_scale_into_layer, after_conv("Mul(C, t)", shape, bias), "Conv")
    assert_fires(scaling.fold_scale_into_layer, after_conv("Div(t, C)", shape, bias), "Conv")
    assert_fires(scaling.fold_bias_into_layer, after_conv("Sub(t, C)", shape, bias), "Conv")


@pytest.mark.parametrize("shape", ["[3]", "[3,1]", "[1,1,1,1,1]", "[2,3,1,1]"])
def test_a_constant_along_another_axis_stays(shape):
    assert_declines(scaling.fold_scale_into_layer, after_conv("Mul(t, C)", shape), "a channel")
    assert_declines(scaling.fold_bias_into_layer, after_conv("Add(t, C)", shape), "a channel")


def test_dividing_by_the_layer_stays():
    assert_declines(scaling.fold_scale_into_layer, after_conv("Div(C, t)", ""))


def test_a_shared_weight_is_not_copied_for_a_scale():
    text = """(float[N,3] x, float[3,3] W, float C) => (float[?,?] y)
        { t = MatMul(x, W) u = MatMul(t, W) y = Mul(u, C) }"""
    assert_declines(scaling.fold_scale_into_layer, text, "shared")


def test_gemm_takes_a_bias_whatever_its_beta():
    text = """(float[N,3] x, float[4,3] W, float[1,4] B, float[4] C) => (float[?,?] y)
        { t = Gemm<alpha=0.5, beta=2.0, transB=1>(x, W, B) y = Add(t, C) }"""
    assert_fires(scaling.fold_bias_into_layer, text, "Gemm")


def test_a_scale_folds_into_a_product_and_its_bias_unless_it_is_a_mask():
    text = """(float[N,S,3] x, float[3,4] W, float[4] B) => (float[?,?,?] y) <float c = {%s}>
        { t = MatMul(x, W) u = Add(B, t) y = Mul(u, c) }"""
    assert_fires(scaling.fold_scale_into_biased_product, text % 0.125, "MatMul Add")
    assert_declines(scaling.fold_scale_into_biased_product, text % -3e38, "overflow")


@pytest.mark.parametrize("node", ["Mul", "Add"])
def test_a_batch_norm_takes_a_constant_for_each_channel(node):
    text = f"""(float[2,3,3] x, float[3] G, float[3] B, float[3] Variance, float[%s] C) => (float[?,?,?] y)
        {{ t = BatchNormalization(x, G, B, B, Variance) y = {node}(t, C) }}"""
    assert_fires(scaling.fold_constant_into_batch_norm, text % "3,1", "BatchNormalization")
    assert_declines(scaling.fold_constant_into_batch_norm, text % "3", "a channel")


def twice(first, second, c, d, dtype="float"):
    constants = f"{dtype} c = {{{c}}}, {dtype} d = {{{d}}}"
    return f"({dtype}[N] x) => ({dtype}[?] y) <{constants}> {{ t = {first}(x, c) y = {second}(t, d) }}"


def test_scales_merge_within_the_range_of_floats():
    assert_fires(scaling.merge_scales, twice("Mul", "Div", 3, 7), "Mul")
    assert_declines(scaling.merge_scales, twice("Mul", "Mul", 1e-30, 1e-30), "underflow")
    assert_declines(scaling.merge_scales, twice("Div", "Mul", 2, 2, "int64"))


def test_biases_merge_unless_they_round():
    assert_fires(scaling.merge_biases, twice("Add", "Add", 3, -1), "Add")
    assert_declines(scaling.merge_biases, twice("Add", "Add", 12582912, -12582912), "rounding")


def test_a_scale_that_would_make_a_float16_weight_subnormal_stays():
    weights = "float16[1,2] w = {8610, 8872}, float16 k = {30547}"  # 0.011 and 0.013 over 30,000, as bits
    text = f"(float16[1,1] x) => (float16[1,2] y) <{weights}> {{ t = MatMul(x, w) y = Div(t, k) }}"
    assert_declines(scaling.fold_scale_into_layer, text, "underflow")


def test_a_constant_is_not_rounded_to_the_type_of_a_narrower_gain():
    text = """(float[1,2,2] x, float16[2] G, float16[2] B, float[2] M, float[2] Variance, float C)
        => (float[1,2,2] y) { t = BatchNormalization(x, G, B, M, Variance) y = Mul(t, C) }"""
    assert_declines(scaling.fold_constant_into_batch_norm, text, "precision")
