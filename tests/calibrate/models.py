import numpy as np
import onnx

from graphq.formats.models import load

TEXT = """<ir_version: 8, opset_import: ["" : 17]>
g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, -2, 3, 4}, float zero = {0}> {
    product = MatMul(x, w)
    active = Relu(product)
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = t () => (float[N,2] p) { inner = Neg(active)  p = MatMul(inner, w) },
        else_branch = e () => (float[N,2] q) { q = LeakyRelu<alpha = 0.1>(product) }>
}"""


def branching(text=TEXT):
    return load(onnx.parser.parse_model(text))


def feeds(count):
    rng = np.random.default_rng(0)
    return [{"x": np.float32(rng.normal(size=(1 + index % 3, 2)))} for index in range(count)]
