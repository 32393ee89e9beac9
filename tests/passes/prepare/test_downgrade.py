import warnings

import numpy as np
import onnx
import pytest

from graphq.errors import InputError
from graphq.surgery import set_opset
from tests.passes.texts import feeds, ops, parse
from tests.surgery.running import assert_same, run, written

CONSTANTS = """int64[1] one = {1}, int64[1] last = {-1}, int64[1] zero = {0}, float low = {-0.5},
    int64 two = {2}, int64[8] pads = {0,0,1,2,0,0,3,0},
    float[4] twice = {1,1,2,2}, float[3] scales = {1,2,3}"""


def model_of(nodes, opset=23, rank=4):
    result = f"float[{','.join('?' * rank)}] y"
    return parse(f"(float[N,3,4,6] x, float[6] G) => ({result}) <{CONSTANTS}> {{ {nodes} }}", opset)


@pytest.mark.parametrize(
    ("version", "nodes"),
    [
        (9, "y = Softmax<axis=1>(x)"),
        (9, "t = Softmax(x) y = LogSoftmax<axis=3>(t)"),
        (9, "t = ReduceMean(x, last) u = Unsqueeze(t, last) y = Squeeze(u, last)"),
        (9, "t = Clip(x, low) u = Pad(t, pads, low) y = Slice(u, one, last, last, one)"),
        (9, "a, b, c, y = Split<axis=-1, num_outputs=4>(p) p = Pad(x, pads)"),
        (9, 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , twice)'),
        (9, "t = Pow(x, two) y = Gather<axis=1>(t, last)"),
        (11, 'y = Resize<mode="linear">(x, , twice)'),
        (11, "s = Shape<start=1>(x) t = Concat<axis=0>(last, s) y = Reshape<allowzero=1>(x, t)"),
        (11, "t = LayerNormalization(x, G, G) y = RMSNormalization<axis=3>(t, G)"),
        (11, 't = Gelu(x) u = Gelu<approximate="tanh">(t) y = HardSwish(u)'),
        (11, "t = Trilu(x) y = Trilu<upper=0>(t, two)"),
        (11, "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)"),
        (13, "y = Attention<is_causal=1>(x, x, x)"),
        (18, "y = GroupNormalization<num_groups=1>(x, scales, scales)"),
        (
            11,
            """c = Constant<value=bool {1}>() y = If(c) <
                then_branch = t () => (float[N,3,4,6] a) { a = Mish(x) },
                else_branch = e () => (float[N,3,4,6] b) { b = Softmax<axis=1>(x) } >""",
        ),
    ],
)
def test_a_lowered_model_computes_the_same(version, nodes):
    proto = model_of(nodes)
    model, feed = set_opset(proto, version), feeds(proto)[0]
    assert written(model).opset_import[0].version == version and written(model).ir_version <= 8
    assert_same(run(model, feed), run(proto, feed))


def test_layer_normalization_takes_the_form_that_runtimes_fuse():
    model = set_opset(model_of("y = LayerNormalization(x, G, G)"), 13)
    assert ops(model) == "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"


@pytest.mark.parametrize(
    ("version", "nodes", "message"),
    [
        (10, "[sum] y = CumSum(x, two)", "CumSum node 'sum' cannot be lowered to opset 10: that opset lacks"),
        (18, 'y = Pad<mode="wrap">(x, pads)', "lacks its mode='wrap'"),
        (10, "y = Resize(x, , twice)", "asymmetric coordinates"),
        (17, "y = Resize<antialias=1>(x, , twice)", "lacks its attribute antialias=1"),
        (11, "q = QuantizeLinear(x, scales) y = Cast<to=1>(q)", "none for each channel"),
        (12, "a = Shape<end=1>(x) y = ReduceSum(x, a)", "'axes' must be a constant"),
        (13, "i = Cast<to=3>(x) r = Relu(i) y = Cast<to=1>(r)", r"Relu node 'r' .* unsupported type"),
        (9, "y = Attention<is_causal=1>(x, x, x)", "Attention node 'y' .*: its definition needs"),
    ],
)
def test_an_operator_without_an_older_form_is_named(version, nodes, message):
    with pytest.raises(InputError, match=message):
        set_opset(model_of(nodes), version)


@pytest.mark.slow
def test_the_examples_of_onnx_keep_their_results_or_are_refused():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if "expanded" not in case.name]
    not_comparable = ("Bernoulli", "Dropout", "FlexAttention", "MaxUnpool", "RandomUniformLike")
    compared = 0
    for case in cases:
        proto, (inputs, expected) = case.model, case.data_sets[0]
        is_plain = all(isinstance(x, np.ndarray) and x.dtype in ("f4", "i8") for x in (*inputs, *expected))
        if not is_plain or proto.opset_import[0].domain or proto.graph.node[0].op_type in not_comparable:
            continue
        feed = dict(zip([info.name for info in proto.graph.input], inputs, strict=True))
        for info in [info for info in proto.graph.input[1:] if feed[info.name].size < 10]:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(feed[info.name], info.name))
            proto.graph.input.remove(info)
        proto.ir_version = max(proto.ir_version, 4)
        try:
            model = set_opset(proto, min(13, proto.opset_import[0].version))
            actual = run(written(model), feed)
        except InputError:
            continue
        except Exception as error:
            assert "NOT_IMPLEMENTED" in str(error), case.name
            continue
        for result, reference in zip(actual.values(), expected, strict=True):
            np.testing.assert_allclose(result, reference, rtol=1e-3, atol=1e-3, err_msg=case.name)
        compared += 1
    assert compared > 500
