"""The versions of operators, by which a runtime refuses a quantized form that it is too old for."""

import numpy as np

from graphq.dialects.tflite import tensor_qparams
from graphq.ir import Node

_LAYERS = {
    "CONV_2D": {"int8": 3, "int16": 4, "float32": 5},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5, "float32": 6},
    "FULLY_CONNECTED": {"int8": 6, "int16": 7, "float32": 12},
    "TRANSPOSE_CONV": {"int8": 3, "int16": 3},
    "BATCH_MATMUL": {"int8": 2, "int16": 3, "float32": 4},
}
"""With int8 weights, by the type of the result."""


def min_version(node: Node) -> int:
    """The operator version for a node with a new quantized operand.

    Others keep the version that their file gave them.
    """
    weight = node.optional_input(0 if node.op.name == "DEQUANTIZE" else 1)
    if (
        weight is None
        or (qparams := tensor_qparams(weight)) is None
        or getattr(weight.source, "message", None)
    ):
        return 1
    if node.op.name == "DEQUANTIZE":
        return 5 if not qparams.per_tensor else 2 if qparams.dtype == np.int8 else 3
    return _LAYERS.get(node.op.name, {}).get(str(node.output.dtype), 1)
