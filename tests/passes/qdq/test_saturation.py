import numpy as np
import pytest

from graphq.passes.qdq import avoid_saturation, lower_to_integers, saturating_layers
from graphq.runtime import open_session
from tests.passes.qdq.models import codes, declines, feed, grid, model, rewritten, run

STEP = 0.1
LAYERS = [("MatMul", "4,64", (64, 8)), ("Gemm<transB=1>", "4,64", (8, 64)), ("Conv", "1,8,5,5", (4, 8, 3, 3))]


def layer(op, shape, weight, dtype=np.uint8):
    zero = 128 if dtype == np.uint8 else 0
    grids = {**grid("g", 0.02, zero, dtype), **grid("o", STEP, zero, dtype), **grid("h", 0.001, 0, np.int8)}
    body = f"q = Q(x, g) a = DQ(q, g) w = DQ(weight, h) t = {op}(a, w) r = Q(t, o) y = DQ(r, o)"
    return model(f"float[{shape}] x", body, weight=weight, **grids)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("step", [avoid_saturation(), lower_to_integers()], ids=lambda step: step.name)
@pytest.mark.parametrize(("op", "shape", "weight_shape"), LAYERS)
def test_full_range_weights_are_right_in_the_fused_kernels(op, shape, weight_shape, step, dtype):
    before = layer(op, shape, codes(*weight_shape, limit=127), dtype)
    assert [node.label for node in saturating_layers(before)] == ["t"]
    after = rewritten(step, before, atol=STEP * 1.001)
    assert not saturating_layers(after)
    fused = open_session(after, optimize=True).run(feed(after))["y"]
    np.testing.assert_allclose(fused, run(before)["y"], rtol=0, atol=STEP * 1.001)


def test_weights_that_cannot_saturate_stay_signed():
    opposite_neighbours = np.tile(np.int8([[127], [-127]]), (32, 8))
    assert declines(avoid_saturation(), layer("MatMul", "4,64", opposite_neighbours))
    assert declines(avoid_saturation(), layer("Conv<group=8>", "1,8,5,5", codes(8, 1, 3, 3, limit=127)))


def test_lowering_for_other_processors_leaves_weights_signed():
    subject = layer("MatMul", "4,64", codes(64, 8, limit=127))
    lower_to_integers(x86_safe=False).apply(subject)
    assert subject.graph.nodes[1].input(3).dtype == np.int8
