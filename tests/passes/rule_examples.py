"""Models for built-in rules: surroundings that their patterns do not describe, or cases to prove."""

from tests.passes.fuse import spellings
from tests.passes.pass_examples import short_convolution, transposed_convolution


def _model(graph, opset=21):
    return f'<ir_version: 10, opset_import: ["": {opset}]> {graph}'


def _after_dequantizing(nodes):
    return _model(f"""g (uint8[N,2,4,4] quantized) => (float[N,2,?,?] y)
        <float scale = {{0.05}}, float[4] by = {{1, 1, 2, 0.5}}, float[2,2,1,1] w = {{1, -2, 0.5, 3}}> {{
        x = DequantizeLinear(quantized, scale) {nodes}
    }}""")


EXAMPLES = {
    **spellings.EXAMPLES,
    "cancel_folded_batch_norm": [
        _model("""g (float[N,2,3] x) => (float[N,2,3] y)
            <int8[2,2,1] quantized = {2, -4, 1, 6}, float scale = {0.5},
             float[2,1] k = {1.5, 0.25}, float[2] gain = {3, 1},
             float[2] offset = {0.5, -1}, float[2] mean = {1, 2}, float[2] variance = {3.75, 15.75}> {
            w = DequantizeLinear(quantized, scale)
            scaled = Conv(x, w)
            plain = Div(scaled, k)
            y = BatchNormalization<epsilon = 0.25>(plain, gain, offset, mean, variance)
        }""")
    ],
    "drop_unit_dilations": [_after_dequantizing("y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x)")],
    "fold_batch_norm_into_layer": [  # a grown Conv is often too large to prove
        _model("""g (float[1,2,2] x) => (float[1,2,2] y)
            <float[2,2,1] w = {2, -4, 1, 6}, float[2] gain = {3, 1}, float[2] offset = {0.5, -1},
             float[2] mean = {1, 2}, float[2] variance = {3, 15}> {
            t = Conv(x, w)  y = BatchNormalization(t, gain, offset, mean, variance)
        }""")
    ],
    "give_kernel_unsigned_weight": [
        _model("""g (uint8[N,2] x) => (int32[N,2] y) <int8[2,2] w = {127, -128, 120, -100}> {
            y = MatMulInteger(x, w)
        }""")
    ],
    "keep_weight_float": [
        _after_dequantizing("t = Conv(x, w) q = QuantizeLinear(t, scale) y = DequantizeLinear(q, scale)")
    ],
    "broadcast_bias_apart": [
        _model("""g (uint8[2,3] x) => (float[2,2] y)
            <int8[3,1] w = {1,2,3}, float s = {0.5}, float[2] c = {1,2}> {
            i = MatMulInteger(x, w)  f = Cast<to=1>(i)  p = Mul(f, s)  y = Add(p, c)
        }""")
    ],
    "pool_in_float": [_after_dequantizing("y = AveragePool<kernel_shape=[2,2], dilations=[2,1]>(x)")],
    "resize_channels_first": [_after_dequantizing('y = Resize<mode="cubic">(x, "", by)')],
    "convolve_by_phases": [transposed_convolution()],
    "unfold_short_convolution": [short_convolution()],
    "store_weight_unsigned": [
        _model("""g (uint8[N,2] quantized) => (float[N,2] y)
            <int8[2,2] w = {127, -128, 120, -100}, float scale = {0.05},
             int8 zero = {0}, uint8 middle = {128}> {
            x = DequantizeLinear(quantized, scale, middle)
            weight = DequantizeLinear(w, scale, zero)
            y = MatMul(x, weight)
        }""")
    ],
}
