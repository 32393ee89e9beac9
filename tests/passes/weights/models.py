"""Small models with random weights, and how to judge what a pass makes of them."""

from collections import Counter

import numpy as np
import onnx

import graphq
from graphq.numerics import sqnr
from graphq.runtime import open_session
from graphq.runtime.onnxruntime import optimized_graph


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def model_of(text, opset=17, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return graphq.load(proto)


def shrunk(model, step):
    """After a round trip through a file's bytes and ONNX's checker."""
    proto = graphq.PassManager([step]).run(model).to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    return graphq.load(proto)


def fidelity(model, other, feed):
    """The SQNR of the worst output, with the runtime's fusions and without."""
    expected = open_session(model, optimize=False).run(feed)
    runs = [open_session(other, optimize=optimize).run(feed) for optimize in (False, True)]
    assert all(
        (x.dtype, x.shape) == (run[name].dtype, run[name].shape)
        for run in runs
        for name, x in expected.items()
    )
    return min(sqnr(x, run[name]) for run in runs for name, x in expected.items())


def stored(model, smallest=256):
    """The types of the large constants."""
    return sorted(x.dtype.name for x in model.graph.all_values() if x.const and x.const.size >= smallest)


def executed(model):
    return Counter(node.op_type for node in optimized_graph(model).node)


def language_model():
    """One attention layer with a key-value cache, whose table is stored a second time for its head."""
    table = normal(96, 32)
    return model_of(
        """(int64[1, new] ids, float[1, 1, past, 32] past_key, float[1, 1, past, 32] past_value)
        => (float[1, new, 96] logits, float[1, 1, all, 32] key, float[1, 1, all, 32] value)
        <int64[1] one = {1}> {
            x = Gather(table, ids)
            heads = Unsqueeze(x, one)
            q = MatMul(heads, wq)
            k = MatMul(heads, wk)
            v = MatMul(heads, wv)
            key = Concat<axis = 2>(past_key, k)
            value = Concat<axis = 2>(past_value, v)
            keys = Transpose<perm = [0, 1, 3, 2]>(key)
            scores = MatMul(q, keys)
            attention = Softmax(scores)
            mixed = MatMul(attention, value)
            update = Squeeze(mixed, one)
            hidden = Add(x, update)
            logits = MatMul(hidden, head)
        }""",
        table=table,
        head=table.T.copy(),
        **{name: normal(32, 32, seed=seed) / 12 for seed, name in enumerate(("wq", "wk", "wv"))},
    )


def decoding_step(new, past, seed=0):
    ids = np.random.default_rng(seed).integers(0, 96, (1, new))
    return {"ids": ids, "past_key": normal(1, 1, past, 32), "past_value": normal(1, 1, past, 32, seed=1)}
