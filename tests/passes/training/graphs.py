"""Small GraphDefs with variables, and running them in graphq or in TensorFlow."""

import posixpath

import numpy as np
import pytest

import graphq
from graphq.dialects.tf_signatures import SIGNATURES
from graphq.formats.graphdef.attributes import encode_attribute
from graphq.ir import Tensor
from graphq.protos import graphdef_pb2
from graphq.runtime import open_session

FLOAT = np.dtype(np.float32)
STORAGES = ["constant", "reference", "resource"]
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


class Net:
    """Each method adds nodes and gives the name of the last. Parameters are kept as `storage` says."""

    def __init__(self, storage="reference"):
        self.proto, self._storage = graphdef_pb2.GraphDef(versions={"producer": 134}), storage

    def add(self, op, name, *inputs, **attrs):
        signature = SIGNATURES.get(op)
        for kind in signature.implied if signature else ():
            attrs.setdefault(kind, FLOAT if kind in ("T", "U", "dtype") else np.dtype(np.int32))
        encoded = {key: encode_attribute(key, value) for key, value in attrs.items()}
        self.proto.node.add(name=name, op=op, input=inputs, attr=encoded)
        return name

    def input(self, name="x"):
        return self.add("Placeholder", name, dtype=FLOAT)

    def constant(self, name, contents, dtype=FLOAT):
        return self.add("Const", name, value=Tensor(contents, dtype), dtype=np.dtype(dtype))

    def parameter(self, name, contents):
        if self._storage == "constant":
            return self.constant(name, contents)
        initial, described = (
            self.constant(f"{name}/initial", contents),
            {"dtype": FLOAT, "shape": np.shape(contents)},
        )
        if self._storage == "reference":
            self.add("Assign", f"{name}/Assign", self.add("VariableV2", name, **described), initial)
            return self.add("Identity", f"{name}/read", name)
        self.add("VarHandleOp", name, shared_name=name, **described)
        self.add("AssignVariableOp", f"{name}/Assign", name, initial)
        return self.add("ReadVariableOp", f"{name}/read", name, dtype=FLOAT)

    def dense(self, scope, x, weight=None, bias=(0.1, -0.2), activation="Relu"):
        weight = self.parameter(f"{scope}/w", [[1, -0.5], [0.25, 2]] if weight is None else weight)
        y = self.add("MatMul", f"{scope}/MatMul", x, weight)
        if bias is not None:
            y = self.add("BiasAdd", f"{scope}/BiasAdd", y, self.parameter(f"{scope}/b", bias))
        return self.add(activation, f"{scope}/{activation}", y) if activation else y


def nodes(graph):
    proto = graph.to_graphdef() if isinstance(graph, graphq.Model) else graph
    return {node.name: node for node in proto.node}


def quantizers(graph):
    """The tensor that each scope's FakeQuant node reads."""
    found = (node for node in nodes(graph).values() if node.op.startswith("FakeQuant"))
    return {posixpath.dirname(node.name): node.input[0] for node in found}


def in_graphq(graph):
    """A function from the names of tensors and a feed to their values, with the variables initialized."""
    session = open_session(graphq.load(graph))
    session.fetch(_initializers(graph), {})
    return lambda *names, **feed: list(session.fetch(names, feed).values())


def in_tensorflow(graph):
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default():
        tf.import_graph_def(tf.GraphDef.FromString(graphq.formats.to_bytes(graphq.load(graph))), name="")
        session = tf.Session()
    session.run(_initializers(graph))
    return lambda *names, **feed: session.run([f"{x}:0" for x in names], {f"{x}:0": feed[x] for x in feed})


in_each_runtime = pytest.mark.parametrize(
    "start", [in_graphq, pytest.param(in_tensorflow, marks=pytest.mark.slow)]
)


def _initializers(graph):
    """The model's own, and the one node that initializes all that the rewrite adds."""
    found = nodes(graph)
    return [
        x for x in found if x == "quant_vars/init" or (x.endswith("/Assign") and f"{x[:-7]}/initial" in found)
    ]
