"""Small Q/DQ models from text, and running them before and after a pass."""

import re

import numpy as np
import onnx
import pytest

import graphq
from graphq.runtime import CannotRun, open_session


def qparams(name, scale, zero_point=0, dtype=np.uint8, floats=np.float32):
    """The constants behind `Q(x, name)` and `DQ(x, name)`."""
    scale = np.asarray(scale, floats)
    return {f"{name}_scale": scale, f"{name}_zero": np.broadcast_to(zero_point, scale.shape).astype(dtype)}


def integers(*shape, limit=63, dtype=np.int8):
    """By default small enough for the kernels of every x86 processor."""
    return np.random.default_rng(shape).integers(-limit, limit + 1, shape).astype(dtype)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def model(inputs, body, opset=17, outputs="y", **constants):
    """`Q(x, g)` and `DQ(x, g)` in the body are short for the operators with the qparams `g`."""
    names = {"Q": "QuantizeLinear", "DQ": "DequantizeLinear"}
    body = re.sub(
        r"\b(D?Q)(<[^>]*>)?\((\w+), (\w+)\)",
        lambda m: f"{names[m[1]]}{m[2] or ''}({m[3]}, {m[4]}_scale, {m[4]}_zero)",
        body,
    )
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    proto = onnx.parser.parse_model(f"{header} main ({inputs}) => ({outputs}) {{ {body} }}")
    for name, array in constants.items():
        if re.search(rf"\b{name}\b", body):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return graphq.load(onnx.shape_inference.infer_shapes(proto, strict_mode=True))


def ops(model):
    short = {"QuantizeLinear": "Q", "DequantizeLinear": "DQ"}
    return " ".join(short.get(node.op.name, node.op.name) for node in model.graph.nodes)


def feed(model):
    shapes = {x: [dim if isinstance(dim, int) else 3 for dim in x.shape] for x in model.graph.inputs}
    return {x.name: (2 * floats(*shape)).astype(x.dtype) for x, shape in shapes.items()}


def run(model):
    return open_session(model, optimize=False, threads=1).run(feed(model))


def skip_unless_it_runs(model):
    """For what only the newer of the supported runtimes can do."""
    try:
        run(model)
    except CannotRun as error:
        pytest.skip(str(error))


def rewritten(step, before, atol=0):
    """The model after the pass, which must keep the outputs and have nothing to do a second time."""
    after = before.copy()
    assert step.apply(after)
    assert not step.apply(after)
    onnx.checker.check_model(after.to_onnx(), full_check=True)
    found = run(after)
    for name, expected in run(before).items():
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=atol, strict=True)
    return after


def declines(step, model):
    return not step.apply(model)
