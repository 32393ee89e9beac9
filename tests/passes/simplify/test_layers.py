from graphq.passes.simplify import layers
from tests.passes.texts import assert_declines, assert_fires


def flattened(shape, leading):
    return f"""(float[{shape}] x, float[6,4] W, float[4] B) => (float[?,?,?] y)
        <int64[2] rows = {{-1, 6}}, int64[1] four = {{4}}, int64[2] picks = {{{leading}}}>
        {{ t = Reshape(x, rows) u = Gemm(t, W, B)
          shape = Shape(x) leading = Gather(shape, picks) target = Concat<axis=0>(leading, four)
          y = Reshape(u, target) }}"""


def test_a_product_needs_no_flattening():
    assert_fires(layers.multiply_without_flattening, flattened("N,S,6", "0,1"), "MatMul Add")
    assert_fires(layers.multiply_without_flattening, flattened("N,S,2,3", "0,1"), "Reshape MatMul Add")
    assert_declines(layers.multiply_without_flattening, flattened("N,S,6", "1,0"), "leading axes")


def test_only_a_matrix_product_with_a_row_of_biases_is_a_gemm():
    text = "(float[%s] x, float[3,4] W, float[%s] B) => (float[?,?] y) { t = MatMul(x, W) y = Add(t, B) }"
    assert_fires(layers.fuse_gemm, text % ("N,3", "4"), "Gemm")
    assert_declines(layers.fuse_gemm, text % ("N,3", "2,4"), "one row")
    assert_declines(layers.fuse_gemm, text % ("N,S,3", "4"), "rank")


def test_gemm_transposes_for_itself_but_not_a_quantized_weight():
    text = "(float[3,2] x, float[3,3] w) => (float[?,?] y) { t = Transpose<perm=[1,0]>(x) y = Gemm%s }"
    assert_fires(layers.fold_transpose_into_gemm, text % "(t, w)", "Gemm")
    assert_fires(layers.fold_transpose_into_gemm, text % "<transB=1>(w, t)", "Gemm")
    quantized = """(float[2,3] x, int8[4,3] W) => (float[2,4] y) <float s = {0.1}>
        { w = DequantizeLinear(W, s) t = Transpose<perm=[1,0]>(w) y = Gemm(x, t) }"""
    assert_declines(layers.fold_transpose_into_gemm, quantized, "quantized")


def padded_conv(pads, filling=0, pad="", conv=""):
    return f"""(float[1,2,5,5] x, float[3,2,3,3] W)
        => (float[?,?,?,?] y) <int64[8] p = {{{pads}}}, float c = {{{filling}}}>
        {{ t = Pad{pad}(x, p, c) y = Conv{conv}(t, W) }}"""


def test_a_conv_pads_for_itself_but_only_with_zeros():
    rule, spatial = layers.fold_pad_into_conv, "0,0,1,0,0,0,2,1"
    assert_fires(rule, padded_conv(spatial, conv="<pads=[0,1,1,0], strides=[2,1]>"), "Conv")
    assert_fires(rule, padded_conv(spatial, conv='<auto_pad="VALID">'), "Conv")
    assert_declines(rule, padded_conv(spatial, filling=1), "zeros")
    assert_declines(rule, padded_conv(spatial, pad='<mode="reflect">'), "mode")
    assert_declines(rule, padded_conv(spatial, conv='<auto_pad="SAME_UPPER">'), "own padding")
    assert_declines(rule, padded_conv("0,0,-1,0,0,0,0,0"), "crops")
    assert_declines(rule, padded_conv("1,0,0,0,0,0,0,0"), "batch")
