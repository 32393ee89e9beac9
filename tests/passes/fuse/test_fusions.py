"""Each spelling becomes one operator, and ONNX Runtime gives the same numbers for both."""

import random
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from graphq import PassManager, load
from graphq.passes.fuse import attention, fuse_attention, fuse_rotary, rotary
from graphq.rewrite import explain
from tests.passes.fuse.spellings import ATTENTION, MORE_ROTARY, NOT_ROTARY, ROTARY, block, model
from tests.passes.texts import feeds

SIZES = ({"B": 2, "C": 1, "S": 3, "T": 5, "P": 2}, {"B": 1, "C": 3, "S": 1, "T": 2, "P": 0})


def run(proto, feed):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feed)


def fused(step, text, atol=1e-5):
    """Every mask hides all keys from the first query of the first sample, and every key from the second."""
    before = onnx.parser.parse_model(text)
    after = PassManager([step]).run(before)
    for feed in feeds(before, SIZES):
        for name in feed.keys() & {"keep", "padding"}:
            feed[name][0, :, 0], feed[name][1:, :, -1] = False, True
        for expected, actual in zip(run(before, feed), run(after.to_onnx(), feed), strict=True):
            np.testing.assert_allclose(actual, expected, atol=atol, strict=True, err_msg=f"{text}\n{after}")
    assert not step.apply(after.copy())
    return after


def counts(result):
    return Counter(node.op.name for node in result.graph.all_nodes())


def only(result, name):
    [node] = [node for node in result.graph.all_nodes() if node.is_op(name)]
    return node


@pytest.mark.parametrize("name", ATTENTION)
def test_each_spelling_is_one_attention(name):
    found = counts(fused(fuse_attention(), ATTENTION[name]))
    assert (found["Attention"], found["Softmax"], found["MatMul"]) == (1, 0, 0)


STEPS = (
    "Mul({}, half)", "Div({}, three)", "Mul(minus, {})", "Add({}, bias)", "Sub({}, bias)", "Add(hidden, {})",
    "Where(keep, {}, lowest)", "Where(padding, lowest, {})",
)  # fmt: skip


@pytest.mark.parametrize("seed", range(12))
def test_scales_and_masks_in_any_order(seed):
    chosen = random.Random(seed).sample(STEPS, 4)
    chosen.sort(key=lambda step: "minus" not in step)  # a negative scale would turn a mask upside down
    names = ["s", "a", "c", "d", "z"]
    steps = [f"{names[i + 1]} = {step.format(names[i])}" for i, step in enumerate(chosen)]
    text = block("hidden = Where(keep, zero, lowest) " + " ".join(steps))
    assert counts(fused(fuse_attention(), text))["Softmax"] == 0


def test_rows_that_pytorch_zeroes_get_a_boolean_mask():
    text = model("""u = Mul(q, half)  w = Div(kt, three)  s = MatMul(u, w)  m = Where(padding, zero, never)
        z = Add(s, m)  p = Softmax(z)  n = IsNaN(p)  safe = Where(n, zero, p)  y = MatMul(safe, values)""")
    node = only(fused(fuse_attention(), text), "Attention")
    assert node.input(3).dtype == bool
    assert node.attrs["scale"] == pytest.approx(1 / 6)


def test_a_soft_cap_becomes_an_attribute():
    text = block("d = Div(s, three)  t = Tanh(d)  c = Mul(t, three)  z = Where(keep, c, lowest)")
    assert only(fused(fuse_attention(), text), "Attention").attrs == pytest.approx({"scale": 1, "softcap": 3})


def test_half_precision_keeps_its_softmax_in_float32():
    text = model("""s = MatMul(q, kt)  z = Add(s, bias)  c = Cast<to=1>(z)  p = Softmax(c)  h = Cast<to=10>(p)
        y = MatMul(h, values)""").replace("float[", "float16[")
    assert only(fused(fuse_attention(), text, atol=5e-3), "Attention").attrs["softmax_precision"] == 1


@pytest.mark.parametrize(
    "operands", ["learned kt values", "q other_k other_values", "q one_kt one_values", "q kt one_values"]
)
def test_operands_that_broadcast(operands):
    text = model("s = MatMul({}, {})  p = Softmax(s)  y = MatMul(p, {})".format(*operands.split()))
    assert counts(fused(fuse_attention(), text))["Softmax"] == 0


def test_attention_takes_over_groups_caches_and_heads():
    def operands(name):
        result = fused(fuse_attention(), ATTENTION[name])
        return [x and x.name for x in only(result, "Attention").inputs], counts(result)

    assert operands("share_grouped_heads") == (["q", "few_k", "few_values", "keep"], {"Attention": 1})
    assert operands("measure_cache_by_parts")[0][4:] == ["past_k", "past_values"]
    assert operands("regroup_earlier")[0][:3] == ["q", "k", "values"]
    assert operands("multiply_matrices")[1]["Transpose"] == 0


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (block("z = Add(s, bias)", "y, p"), "something else reads"),
        (block("z = Add(s, bias)").replace("Softmax", "Softmax<axis=2>"), "not over the keys"),
        (block("z = Add(s, bias)").replace("[B,4,S,2]", "[B,4,1,2]"), "enlarges"),
        (block("z = Add(s, bias)").replace("float[", "double["), "must be of type"),
        (block("m = Where(padding, zero, large)  a = Add(s, m)  z = Where(keep, a, large)"), "from Where"),
    ],
)
def test_what_attention_cannot_do_stays(text, reason):
    result = PassManager([fuse_attention()]).run(onnx.parser.parse_model(text))
    assert counts(result)["Attention"] == 0
    assert reason in explain(attention.fuse_attention, result)


@pytest.mark.parametrize("width", ["W", "1", "4"])
def test_three_axes_keep_a_width_that_onnx_can_infer(width):
    text = f"""<ir_version: 11, opset_import: ["": 23]>
        g (float[B,S,4] q, float[C,4,S] k, float[D,S,{width}] u) => (float[?,S,{width}] y)
        {{ s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, u) }}"""
    result = PassManager([fuse_attention()]).run(onnx.parser.parse_model(text))
    inferred = onnx.shape_inference.infer_shapes(result.to_onnx(), strict_mode=True)
    last = inferred.graph.output[0].type.tensor_type.shape.dim[-1]
    assert (last.dim_param or str(last.dim_value), counts(result)["Attention"]) == (width, width == "4")


def test_a_block_in_a_branch_is_fused():
    text = model("""n = ReduceSumSquare<keepdims=0>(gains)  go = Greater(n, zero)  y = If(go) <
        then_branch = t () => (a) {
            s = MatMul(q, kt)  z = Where(padding, s, lowest)  p = Softmax(z)  a = MatMul(p, values)
        },
        else_branch = e () => (c) { c = MatMul(q, kt) }>""")
    assert counts(fused(fuse_attention(), text))["Attention"] == 1


def test_an_old_opset_gets_a_warning():
    old = load(onnx.parser.parse_model(ATTENTION["fuse_attention"].replace(": 23", ": 17")))
    with pytest.warns(UserWarning, match=r"run upgrade-opset\(version=23\) first"):
        assert not fuse_attention().apply(old)


@pytest.mark.parametrize("name", ROTARY | MORE_ROTARY)
def test_each_spelling_is_one_rotary_embedding(name):
    result = fused(fuse_rotary(), (ROTARY | MORE_ROTARY)[name])
    assert (counts(result)["Mul"], counts(result)["Transpose"]) == (0, name == "rotate_before_splitting")
    assert only(result, "RotaryEmbedding").attrs.get("rotary_embedding_dim") == (
        4 if "part" in name else None
    )


@pytest.mark.parametrize(("reason", "text"), [(reason, x) for reason, xs in NOT_ROTARY.items() for x in xs])
def test_what_is_no_rotation_stays(reason, text):
    result = PassManager([fuse_rotary()]).run(onnx.parser.parse_model(text))
    assert counts(result)["RotaryEmbedding"] == 0
    assert reason in explain(rotary.fuse_rotary, result)
