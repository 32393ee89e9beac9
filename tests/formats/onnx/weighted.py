"""Models whose weights are large enough for an external file, and easy to tell apart."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def adding(*weights):
    names = [f"w{index}" for index in range(len(weights))]
    header = '<ir_version: 9, opset_import: ["": 17]> g (float[1] x) => (float[N] y)'
    proto = parser.parse_model(f"{header} {{ y = Sum(x, {', '.join(names)}) }}")
    for name, weight in zip(names, weights, strict=True):
        proto.graph.initializer.append(numpy_helper.from_array(np.full(2000, weight, np.float32), name))
    return proto


def weights_of(proto):
    return [np.unique(numpy_helper.to_array(tensor)).item() for tensor in proto.graph.initializer]


def save_external(proto, path):
    onnx.save(proto, path, save_as_external_data=True, location=f"{path.name}.data")
    return path
