"""Each technique leaves the float model's outputs alone, and pays where its trouble is present."""

import numpy as np
import pytest

import graphq
from graphq.passes.fidelity import EqualizeChannels, MoveOutliers, ScaleTokens
from graphq.passes.quantize import InsertQuantizers
from tests.quantizer.models import (
    build,
    encoder,
    ops,
    random_weight,
    residual_network,
    samples,
    sentences,
    sqnr,
)

PRODUCT = "(float[N,T,256] x) => (float[N,T,64] y) { p = MatMul(x, W)  y = Add(p, B) }"


def gain_db(step, proto, data):
    balanced = graphq.PassManager([step]).run(proto)
    assert sqnr(proto, balanced, data(seed=1)) > 65
    plain, better = (graphq.PassManager([InsertQuantizers(data())]).run(x) for x in (proto, balanced))
    return sqnr(proto, better, data(seed=1)) - sqnr(proto, plain, data(seed=1))


def test_outliers_are_folded_into_the_normalization_that_makes_them():
    step = MoveOutliers(sentences(), 'layers { name: ["up", "down"] activations { move_outliers: false } }')
    assert gain_db(step, encoder(), sentences) > 10
    assert ops(graphq.PassManager([step]).run(encoder())) == ops(graphq.load(encoder()))


def test_a_channel_that_is_extreme_in_input_and_weight_goes_round_in_float():
    weight = random_weight((256, 64))
    weight[7] = 30
    proto = build(
        PRODUCT.replace("y = Add(p, B)", "q = Add(p, B)  y = LayerNormalization(q, G)"),
        W=weight,
        B=(64,),
        G=np.ones(64, np.float32),
    )

    def data(seed=0):
        return samples(
            proto,
            seed=seed,
            x=lambda random, shape: random.standard_normal(shape) * np.where(np.arange(256) == 7, 30, 1),
        )

    step = MoveOutliers(data(), "activations { granularity: PER_TENSOR }")
    assert ops(graphq.PassManager([step]).run(proto))["MatMul"] == 2
    assert gain_db(step, proto, data) > 20


def test_quiet_tokens_keep_their_precision_beside_loud_ones():
    proto = build(
        PRODUCT.replace("y = Add(p, B)", "y = LayerNormalization(p, G)"),
        W=(256, 64),
        G=np.ones(64, np.float32),
    )

    def data(seed=0):
        return samples(
            proto,
            seed=seed,
            x=lambda random, shape: random.standard_normal(shape) * np.float32([50, *[1] * 7])[:, None],
        )

    assert gain_db(ScaleTokens(data()), proto, data) > 15


def test_uneven_channels_between_convolutions_are_evened_out():
    proto = residual_network(uneven=100)

    def data(seed=0):
        return samples(proto, seed=seed)

    assert gain_db(EqualizeChannels(data()), proto, data) > 6
    assert ops(graphq.PassManager([EqualizeChannels(data())]).run(proto)) == ops(graphq.load(proto))


def test_nothing_is_added_where_nothing_is_gained():
    proto = build(PRODUCT, W=(256, 64), B=(64,))
    data = samples(proto, x=lambda random, shape: random.uniform(-1, 1, shape))
    assert ops(graphq.PassManager([MoveOutliers(data), ScaleTokens(data)]).run(proto)) == {
        "MatMul": 1,
        "Add": 1,
    }


@pytest.mark.parametrize(
    ("without", "min_gain"),
    [("rounding: NEAREST", 3), ("rounding: NEAREST correct_bias: false", 10)],
)
def test_rounding_and_bias_make_up_for_the_weights_errors(without, min_gain):
    proto, basis = build(PRODUCT, W=(256, 64), B=(64,)), random_weight((16, 256), 3)

    def data(seed=0):
        return samples(
            proto, seed=seed, x=lambda random, shape: random.standard_normal((*shape[:2], 16)) @ basis + 4
        )

    def measured(weights):
        recipe = f"activations {{ type: UINT16 }} weights {{ {weights} }}"
        return sqnr(
            proto, graphq.PassManager([InsertQuantizers(data(), recipe)]).run(proto), data(1), fused=False
        )

    assert measured("") - measured(without) > min_gain


def test_channels_that_broadcast_onto_another_axis_are_not_equalized():
    proto = build(
        """(float[1,8,8,8] x) => (float[1,8,8,8] y) {
            a = Conv(x, W)  mean = GlobalAveragePool(a)  row = Flatten(mean)  b = Add(a, row)  y = Conv(b, W2)
        }""",
        W=random_weight((8, 8, 1, 1)) * np.float32([100, *[1] * 7])[:, None, None, None],
        W2=random_weight((8, 8, 1, 1), 1) / np.float32([100, *[1] * 7])[:, None, None],
    )
    assert not EqualizeChannels(samples(proto)).apply(graphq.load(proto))
