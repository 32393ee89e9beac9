import numpy as np
import onnx

import graphq
from graphq.operators import composite, elementwise, kernel


def parse(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "acme": 1, "local": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(header + text)


def load(text, opset=21):
    return graphq.load(parse(text, opset))


def types_of(model):
    return {name: str(value.type) for name, value in model.values().items()}


def leaky_as_kernel(**options):
    """acme.Leaky is LeakyRelu, so ONNX Runtime gives the right answer once it is renamed."""

    @kernel("acme", types=elementwise, **options)
    def Leaky(x, alpha=0.01):
        return np.where(x < 0, alpha * x, x)


def leaky_as_composite(**options):
    @composite("acme", **options)
    def Leaky(b, x, alpha=0.01):
        return b.Where(b.Less(x, 0), b.Mul(x, alpha), x)


def leaky_in_another_opset(**options):
    @composite("acme", opset=11, **options)
    def Leaky(b, x, alpha=0.01):
        return b.Squeeze(b.LeakyRelu(b.Unsqueeze(x, axes=[0]), alpha=alpha), axes=[0])


LEAKIES = [leaky_as_kernel, leaky_as_composite, leaky_in_another_opset]
