import numpy as np
import pytest

from graphq.passes.qdq import avoid_faulty_fusions, lower_to_integers
from graphq.runtime import open_session
from graphq.runtime.onnxruntime import optimized_graph
from tests.passes.qdq.models import (
    declines,
    feed,
    integers,
    model,
    qparams,
    rewritten,
    run,
    skip_unless_it_runs,
)

STEP = 0.02
CROPPING = 'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=1.5'
OVERHANGING = "kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1"


def between_convolutions(nodes):
    body = f"""q = Q(x, g) a = DQ(q, g) w = DQ(first, h) t = Conv(a, w) tq = Q(t, g) u = DQ(tq, g) {nodes}
        vq = Q(v, g) c = DQ(vq, g) k = DQ(second, h) e = Conv(c, k) eq = Q(e, o) y = DQ(eq, o)"""
    constants = {
        "first": integers(12, 8, 1, 1),
        "second": integers(8, 12, 1, 1),
        "size": [1, 12, 13, 5],
        "two": [13, 5],
        "region": np.float32([0, 0, -0.3, -0.3, 1, 1, 1.3, 1.3]),
        **qparams("g", 0.05, 128),
        **qparams("h", 0.004, 0, np.int8),
        **qparams("o", STEP, 128),
    }
    return model("float[1,8,8,8] x", body, opset=19, **constants)


@pytest.mark.parametrize("step", [avoid_faulty_fusions(), lower_to_integers()], ids=lambda step: step.name)
@pytest.mark.parametrize(
    "nodes",
    [
        "v = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(u)",
        "v = AveragePool<kernel_shape=[2,2], dilations=[2,1]>(u)",
        f"v = AveragePool<{OVERHANGING}>(u)",
        f"m = MaxPool<kernel_shape=[1,1]>(u) v = AveragePool<{OVERHANGING}, dilations=[1,1]>(m)",
        'v = Resize<mode="cubic">(u, "", "", size)',
        's = Sigmoid(u) v = Resize<mode="cubic">(s, "", "", size)',
        f'v = Resize<mode="cubic", {CROPPING}>(u, region, "", size)',
        f'v = Resize<mode="linear", antialias=1, {CROPPING}>(u, region, "", size)',
        'v = Resize<axes=[2,3]>(u, "", "", two)',
    ],
)
def test_the_optimized_model_gives_what_the_graph_says(nodes, step):
    before = between_convolutions(nodes)
    skip_unless_it_runs(before)
    after = rewritten(step, before, atol=3 * STEP)
    fused = open_session(after, optimize=True).run(feed(after))["y"]
    np.testing.assert_allclose(fused, run(before)["y"], rtol=0, atol=3 * STEP)


def test_a_pool_with_default_dilations_gets_its_kernel():
    before = between_convolutions("v = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(u)")
    fused = optimized_graph(rewritten(avoid_faulty_fusions(), before))
    assert "QLinearAveragePool" in [node.op_type for node in fused.node]


def test_what_the_runtime_gets_right_is_left_to_it():
    step = avoid_faulty_fusions()
    assert declines(step, between_convolutions("v = AveragePool<kernel_shape=[3,3], ceil_mode=1>(u)"))
    assert declines(step, between_convolutions('v = Resize<mode="linear">(u, "", "", size)'))
    assert declines(step, model("float[1,8,8,8] x", f"y = AveragePool<{OVERHANGING}>(x)"))
