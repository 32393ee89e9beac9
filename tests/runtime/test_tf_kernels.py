"""The NumPy kernels, against TensorFlow's."""

import numpy as np
import pytest

import graphq
from graphq.dialects.tf import QINT32, QUINT8
from graphq.dialects.tf_signatures import SIGNATURES
from graphq.ir import Op
from graphq.runtime import CannotRun, open_session
from graphq.runtime.tf import arrays, eightbit, layers
from tests.graphdefs import SAME, Net, counting_loop, normal

X, Y, IMAGE, VECTOR = normal(3, 4), normal(3, 4, seed=1), normal(2, 5, 6, 4), normal(4)
POSITIVE = np.abs(X) + 0.1
STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME"}
POOL = {"ksize": [1, 3, 2, 1], **STRIDED}
FIRST = {"mode": "MIN_FIRST"}


def ints(*values):
    return np.int32(values)


def ends(*values):
    return list(np.float32(values))


def integers(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(QUINT8)


def each(names, *operands, **attrs):
    return [(name, operands, attrs) for name in names.split()]


WIDE = (normal(50) * 30000).astype(np.int32).view(QINT32), *ends(-1e5, 1e5)

CASES = [
    *each(
        "Abs Ceil Cos Elu Erf Exp Floor LeakyRelu Neg Relu Relu6 Round Selu Sigmoid Sign Sin Softplus", 4 * X
    ),
    *each("Softsign Square Tanh OnesLike ZerosLike Identity Snapshot StopGradient Softmax LogSoftmax", X),
    *each("Shape Size Rank", X),
    *each("Log Log1p Reciprocal Rsqrt Sqrt", POSITIVE),
    *each(
        "Add AddV2 Div FloorDiv FloorMod Maximum Minimum Mul Pow RealDiv SquaredDifference Sub",
        POSITIVE,
        VECTOR,
    ),
    *each("Equal NotEqual Greater GreaterEqual Less LessEqual Div FloorDiv", ints(-7, 2, 3), ints(2, 2, -2)),
    *each("LogicalAnd LogicalOr", X > 0, Y > 0),
    *each("LogicalNot", X > 0),
    *each("CheckNumerics", X, message=""),
    *each("PlaceholderWithDefault", X, shape=(3, 4)),
    *each("AddN Pack", X, Y),
    *each("ClipByValue", X, *ends(-1, 0.5)),
    *each("Select", X[:, 0] > 0, X, Y),
    *each("SelectV2", VECTOR > 0, X, Y),
    *each("Cast", 3 * X, DstT=np.dtype(np.int32)),
    *each("Max Mean Min Prod Sum", IMAGE, ints(1, -1), keep_dims=True),
    *each("ArgMax ArgMin ExpandDims Max", X, np.int32(1)),
    *each("Concat", np.int32(1), X, Y),
    *each("ConcatV2", X, Y, np.int32(-2)),
    *each("Fill", ints(2, 3), np.float32(7)),
    *each("Range", *ints(1, 9, 3)),
    *each("Reshape Tile", X, ints(2, 6)),
    *each("Squeeze", X[None, :, None], squeeze_dims=[2]),
    *each("Transpose", X, ints(1, 0)),
    *each("Pad", X, np.int32([[1, 0], [2, 3]])),
    *each("Unpack", X, num=4, axis=1),
    *each("Split", np.int32(1), X, num_split=2),
    *each("SplitV", X, ints(1, -1), np.int32(1), num_split=2),
    *each("Slice", X, ints(1, 1), ints(-1, 2)),
    *each(
        "StridedSlice",
        IMAGE,
        ints(1, 0, 4),
        ints(2, 0, 0),
        ints(1, 1, -2),
        shrink_axis_mask=1,
        ellipsis_mask=2,
    ),
    *each("StridedSlice", X, ints(0, 1), ints(0, 2), ints(1, 1), new_axis_mask=1, end_mask=2),
    *each("GatherV2", X, ints(3, 0), np.int32(1)),
    *each("MatMul", X, Y, transpose_a=True),
    *each("BatchMatMul BatchMatMulV2", IMAGE, IMAGE, adj_y=True),
    *each("BiasAdd", IMAGE, VECTOR),
    *each("BiasAdd", IMAGE, normal(5), data_format="NCHW"),
    *each("Conv2D DepthwiseConv2dNative", IMAGE, normal(3, 2, 4, 2), **STRIDED),
    *each("Conv2D", IMAGE, normal(2, 3, 4, 2), **{**SAME, "padding": "VALID"}, dilations=[1, 3, 2, 1]),
    *each("Conv2D", IMAGE, normal(2, 2, 2, 6), **SAME),
    *each("MaxPool AvgPool", IMAGE, **POOL),
    *each("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", IMAGE, *X, POSITIVE[0], is_training=False),
    *each("FakeQuantWithMinMaxArgs", IMAGE, min=-1.0, max=2.0, num_bits=5),
    *each("FakeQuantWithMinMaxVars", IMAGE, *ends(-1.1, 2), narrow_range=True),
    *each("FakeQuantWithMinMaxVarsPerChannel", X, *ends(-POSITIVE[0], POSITIVE[1])),
    *each("QuantizeV2", IMAGE, *ends(-1.3, 2), T=QUINT8, **FIRST),
    *each("QuantizeV2", IMAGE, *ends(0.5, 2), T=QUINT8),
    *each("QuantizeV2", IMAGE / 500, *ends(0, 0), T=QUINT8, **FIRST),
    *each("Dequantize", integers(40), *ends(-1.3, 2), **FIRST),
    *each("Dequantize", integers(40), *ends(0.3, 2)),
    *each("RequantizationRange", *WIDE),
    *each("Requantize", *WIDE, *ends(-2.1, 3), out_type=QUINT8),
    *each("QuantizedMatMul", integers(3, 9), integers(4, 9), *ends(-1, 2, -0.3, 0.1), transpose_b=True),
    *each("QuantizedConv2D", integers(1, 5, 6, 2), integers(3, 2, 2, 4), *ends(-1, 2, -0.3, 0.1), **STRIDED),
    *each("QuantizedBiasAdd", integers(3, 4), integers(4), *ends(-1, 2, -0.3, 0.1), out_type=QINT32),
    *each("QuantizedRelu QuantizedRelu6", integers(60), *ends(-3, 10)),
    *each("QuantizedMaxPool QuantizedAvgPool", integers(1, 5, 6, 2), *ends(-1, 2), **POOL),
    *each("QuantizedReshape", integers(3, 4), ints(-1, 2), *ends(-1, 2)),
    *each("QuantizedConcat", np.int32(1), integers(3, 4), integers(3, 2), *ends(-1, 0, 2, 5)),
]

ALLOWED = {"QuantizedAvgPool": 1, "QuantizedBiasAdd": 2, "QuantizedConcat": 1, "RequantizationRange": 0.01}
"""How far TensorFlow's own rounding may take these. Its average truncates, and oneDNN's rounds."""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "operands", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_a_kernel_gives_what_tensorflow_gives(name, operands, attrs):
    tf = pytest.importorskip("tensorflow").compat.v1
    model = graphq.formats.graphdef.new_model()
    graph, count = model.graph, len(SIGNATURES[name].result_kinds(attrs))
    node = graph.add(Op("tf", name), map(graph.constant, operands), attrs, count)
    for value in node.outputs[: 1 if "BatchNorm" in name else None]:
        graph.add_output(value)
    proto = model.to_graphdef()
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(proto.SerializeToString()), name="")
        results = session.run([f"{node.output.name}:{x.index}" for x in graph.outputs])
    for value, actual, expected in zip(
        graph.outputs, open_session(model).run({}).values(), results, strict=True
    ):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert value.dtype == actual.dtype and value.shape in (None, actual.shape)
        exact = actual.dtype.kind != "f"
        np.testing.assert_allclose(actual, expected, rtol=0 if exact else 1e-5, atol=ALLOWED.get(name, 1e-5))


def test_every_kernel_has_a_case():
    """Those that are left run in whole graphs, in the tests of the passes."""
    untested = {*arrays.KERNELS, *layers.KERNELS, *eightbit.KERNELS} - {case[0] for case in CASES}
    global_norm = "BatchNormWithGlobalNormalization"
    assert untested == {"Const", "IdentityN", "NoOp", "Ready", global_norm, f"Quantized{global_norm}"}


def test_variables_last_from_run_to_run():
    net = Net()
    net.NoOp("init", "^" + net.Assign("assign", net.VariableV2("v", dtype=np.float32, shape=()), 10))
    net.Neg("y", net.AssignAdd("step", "v", 1))
    session = open_session(graphq.load(net.proto))
    with pytest.raises(CannotRun, match="'v' has no value"):
        session.run({})
    session.fetch(["init"], {})
    assert [session.run({})["y"] for _ in range(2)] == [-11, -12]


def test_what_cannot_run_is_named():
    with pytest.raises(CannotRun, match="Enter"):
        open_session(graphq.load(counting_loop()))
    net = Net()
    net.MatMul("y", net.input("x", None, None), X)
    with pytest.raises(CannotRun, match="MatMul node 'y'"):
        open_session(graphq.load(net.proto)).run({"x": X})
