"""Small models with the structure and the troubles of real ones, and ONNX Runtime to judge them."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

from graphq.runtime.onnxruntime import optimized_graph

INTEGER_KERNELS = ("QLinearConv", "QGemm", "MatMulIntegerToFloat", "MatMulInteger", "QLinearMatMul")

NO_FLOOR = {"min_sqnr": -100, "min_agreement": 0}
"""Lets a test see a poor result as it is."""


def build(text, opset=17, ir_version=10, **weights):
    """A weight given as a shape is random, and scaled so as to keep its input's size."""
    imports = ", ".join(
        [f'"" : {opset}', *(f'"{x}" : 1' for x in ("local", "com.microsoft") if f"{x}." in text)]
    )
    proto = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> test {text}")
    for seed, (name, weight) in enumerate(weights.items()):
        array = random_weight(weight, seed) if isinstance(weight, tuple) else np.asarray(weight)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def random_weight(shape, seed=0):
    fan_in = np.prod(shape[1:]) if len(shape) == 4 else shape[-2] if len(shape) > 1 else 16
    return (np.random.default_rng(seed).standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)


def samples(proto, count=8, seed=0, **makers):
    """Normal values, with 8 for each free dimension. A maker takes a generator and a shape."""
    random, stored = np.random.default_rng(seed), {x.name for x in proto.graph.initializer}
    inputs = [info for info in proto.graph.input if info.name not in stored or info.name in makers]

    def array(info):
        tensor = info.type.tensor_type
        shape = [dim.dim_value or 8 for dim in tensor.shape.dim]
        made = makers.get(info.name, np.random.Generator.standard_normal)(random, shape)
        return np.asarray(made, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    return [{info.name: array(info) for info in inputs} for _ in range(count)]


def run(model, feeds, fused=True):
    """Each output over all the feeds, as one vector."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not fused:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = model if isinstance(model, onnx.ModelProto) else model.to_onnx()
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return [
        np.concatenate([x.ravel() for x in xs])
        for xs in zip(*(session.run(None, x) for x in feeds), strict=True)
    ]


def sqnr(reference, model, feeds, fused=True):
    """Of the worst output, in dB."""
    pairs = zip(run(reference, feeds, fused=False), run(model, feeds, fused), strict=True)
    ratios = [
        np.square(a, dtype=float).sum() / (np.square(a - b, dtype=float).sum() + 1e-30) for a, b in pairs
    ]
    return 10 * np.log10(np.min(ratios))


def ops(model):
    return Counter(node.op.name for node in model.graph.all_nodes())


def kernels(model):
    """The operators that ONNX Runtime really runs."""
    return Counter(node.op_type for node in optimized_graph(model).node)


def mlp():
    return build(
        """(float[N,32] x) => (float[N,10] y) {
            [first] a = MatMul(x, W1)  b = Add(a, B1)  c = Relu(b)
            [second] d = Gemm(c, W2, B2)  e = Relu(d)
            [third] y = Gemm<transB=1>(e, W3, B3)
        }""",
        W1=(32, 64), B1=(64,), W2=(64, 48), B2=(48,), W3=(10, 48), B3=(10,),
    )  # fmt: skip


def residual_network(uneven=1):
    """With `uneven`, a few channels between the inner convolutions are that much louder than the rest."""
    loudness = np.where(np.arange(16) % 8, 1, uneven).astype(np.float32)
    return build(
        """(float[N,3,12,12] x) => (float[N,10] y) {
            [stem] a = Conv<pads=[1,1,1,1]>(x, W1, B1)  b = Relu(a)  c = MaxPool<kernel_shape=[2,2]>(b)
            [inner] d = Conv<pads=[1,1,1,1]>(c, W2)  e = Relu(d)
            [outer] f = Conv(e, W3, B3)  [shortcut] g = Add(f, c)  h = Relu(g)
            [last] i = Conv<strides=[2,2]>(h, W4)  j = Relu(i)
            k = GlobalAveragePool(j)  l = Flatten(k)  [head] y = Gemm(l, W5, B5)
        }""",
        W1=(16, 3, 3, 3), B1=(16,), W2=random_weight((16, 16, 3, 3), 7) * loudness[:, None, None, None],
        W3=random_weight((16, 16, 1, 1), 8) / loudness[:, None, None], B3=(16,),
        W4=(24, 16, 3, 3), W5=(24, 10), B5=(10,),
    )  # fmt: skip


def encoder():
    """One attention block over masked tokens, whose normalization gives two channels of outliers."""
    gain = np.where(np.arange(64) % 32, 1, 40).astype(np.float32)
    reading = {
        name: random_weight((64, 64), seed) / gain[:, None] for seed, name in enumerate(("WQ", "WK", "WV"))
    }
    return build(
        """(int64[N,T] ids, int64[N,T] mask) => (float[N,T,64] y)
        <float one = {1}, float least = {-3.4028235e38}, float eighth = {0.125}, int64[1] axis = {1}> {
            [words] x = Gather(Table, ids)
            n = LayerNormalization(x, Gain, Shift)
            [query] q = MatMul(n, WQ)  [key] k = MatMul(n, WK)  [value] v = MatMul(n, WV)
            kt = Transpose<perm=[0,2,1]>(k)  [scores] s = MatMul(q, kt)  scaled = Mul(s, eighth)
            m = Cast<to=1>(mask)  padding = Sub(one, m)  penalty = Mul(padding, least)
            rows = Unsqueeze(penalty, axis)
            masked = Add(scaled, rows)  p = Softmax(masked)  [mix] c = MatMul(p, v)
            [up] u = MatMul(c, WU)  ub = Add(u, BU)  r = Relu(ub)
            [down] d = MatMul(r, WD)  db = Add(d, BD)  y = Add(db, x)
        }""",
        Table=(100, 64), Gain=gain, Shift=(64,), WU=(64, 128), BU=(128,), WD=(128, 64), BD=(64,), **reading,
    )  # fmt: skip


def sentences(count=8, seed=0):
    return samples(
        encoder(),
        count,
        seed,
        ids=lambda random, shape: random.integers(0, 100, shape),
        mask=lambda random, shape: np.arange(shape[1]) < random.integers(3, 9, (shape[0], 1)),
    )
