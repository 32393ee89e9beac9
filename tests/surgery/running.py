"""ONNX's checker and ONNX Runtime, as judges of an edited model."""

import numpy as np
import onnx
import onnxruntime

from graphq import load
from graphq.ir import verify


def written(model):
    verify(model)
    proto = model.to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    return proto


def run(model, feed):
    """The outputs by name. Inputs that the model lacks are left out of the feed."""
    proto = model if isinstance(model, onnx.ModelProto) else written(model)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    arrays = session.run(None, {x.name: feed[x.name] for x in session.get_inputs()})
    return dict(zip((x.name for x in proto.graph.output), arrays, strict=True))


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-4, atol=1e-5, strict=True)


def signature(model):
    """The inputs and outputs, as the file declares them."""
    graph = load(written(model)).graph
    inputs = ", ".join(f"{value.name}: {value.declared}" for value in graph.inputs)
    return f"{inputs} -> {', '.join(f'{port.name}: {port.declared}' for port in graph.ports)}"
