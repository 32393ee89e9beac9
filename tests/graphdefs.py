"""Small GraphDefs, and two ways to run them."""

from collections import Counter

import numpy as np
import pytest

from graphq.formats import load
from graphq.formats.graphdef.attributes import encode_attribute
from graphq.ir import Tensor
from graphq.protos.graphdef_pb2 import GraphDef
from graphq.runtime import open_session

SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}

_WITHOUT_T = ("Const", "FakeQuant", "LoopCond", "Mfcc", "NoOp", "Placeholder", "Variable")


class Net:
    """`net.MatMul("y", "x", array)` adds a node and gives its name. Arrays become Consts."""

    def __init__(self, producer=0):
        self.proto = GraphDef(versions={"producer": producer}) if producer else GraphDef()

    def __getattr__(self, op):
        def add(name, *operands, **attrs):
            inputs = [
                x if isinstance(x, str) else self.const(f"{name}/{i}", x) for i, x in enumerate(operands)
            ]
            attrs = attrs if op.startswith(_WITHOUT_T) else {"T": np.float32, **attrs}
            attr = {key: encode_attribute(key, value) for key, value in attrs.items() if value is not None}
            self.proto.node.add(name=name, op=op, input=inputs, attr=attr)
            return name

        return add

    def const(self, name, value, *controls):
        tensor = Tensor(value, None if isinstance(value, np.ndarray | np.generic) else np.float32)
        return self.Const(name, *controls, dtype=tensor.dtype, value=tensor)

    def input(self, name, *shape, dtype=np.float32):
        return self.Placeholder(name, dtype=dtype, shape=shape)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def count_up(*shape, start=1):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


def ops(proto):
    return Counter(node.op for node in proto.node)


def nodes(proto):
    return {node.name: node for node in proto.node}


def with_numpy(proto, output, feed=None):
    return open_session(load(proto, outputs=[output])).run(feed or {}).popitem()[1]


def with_tensorflow(proto, output, feed=None):
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(proto.SerializeToString()), name="")
        feed = {f"{name}:0": array for name, array in (feed or {}).items()}
        return session.run(output if ":" in output else f"{output}:0", feed)


on_both = pytest.mark.parametrize("run", [with_numpy, pytest.param(with_tensorflow, marks=pytest.mark.slow)])


def counting_loop():
    """y = x @ w, three times over, in a while loop."""
    net = Net()
    frame, integer = {"frame_name": "loop"}, {"T": np.int32}
    net.Merge("i", net.Enter("i/enter", np.int32(0), **frame, **integer), "i/next", N=2, **integer)
    net.Merge("h", net.Enter("h/enter", net.input("x", 2, 3), **frame), "h/next", N=2)
    net.LoopCond("go", net.Less("less", "i", net.const("limit", np.int32(3), "^i"), **integer))
    net.Identity("i/body", net.Switch("i/switch", "i", "go", **integer) + ":1", **integer)
    net.Add("i/add", "i/body", net.const("one", np.int32(1), "^i/body"), **integer)
    net.NextIteration("i/next", "i/add", **integer)
    net.Switch("h/switch", "h", "go")
    net.NextIteration("h/next", net.MatMul("product", "h/switch:1", net.const("w", normal(3, 3), "^i/body")))
    net.Exit("y", "h/switch")
    return net.proto
