"""Small models from ONNX's text syntax, and short ways to look at them."""

import onnx

from graphq import load
from graphq.ir import verify


def sketch(body, signature="(float[2,3] x) => (float[2,3] y)", *, opset=21, stored="", functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    constants = f"<{stored}>" if stored else ""
    return load(onnx.parser.parse_model(f"{header} sketch {signature} {constants} {{ {body} }} {functions}"))


def producer(model, name):
    return model.values()[name].producer


def operators(model):
    """Those of every graph, once the model has proved valid."""
    verify(model)
    return [node.op.name for node in model.graph.all_nodes()]


BRANCHES = """
    a = Relu(x)
    b = Abs(x)
    y = If(c) <
        then_branch = outer () => (float[2,3] t) {
            t = If(c) <
                then_branch = deep () => (float[2,3] u) { n = Neg(a)  u = Neg(n) },
                else_branch = plain () => (float[2,3] w) { w = Exp(x) }
            >
        },
        else_branch = other () => (float[2,3] e) { e = Tanh(x) }
    >
"""


def branches():
    return sketch(BRANCHES, "(float[2,3] x, bool c) => (float[2,3] y)")
