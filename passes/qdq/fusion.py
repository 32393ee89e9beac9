"""Which layers between quantizers ONNX Runtime turns into integer kernels by itself."""

from graphq.dialects import attribute
from graphq.ir import Node, Value
from graphq.rewrite.editing import producer


def runs_in_float(result: Value) -> bool:
    """Whether the runtime would dequantize the operands of the layer with this result on every call."""
    layer, reader = producer(result), result.sole_user
    if reader is not None and reader.is_op("Relu", "Clip") and reader.output.users:
        return True  # it takes the clamp for part of the layer, and gives up when that cannot be absorbed
    if len(result.users) > 1 and any(user.is_op("QuantizeLinear") for user in result.users):
        return True  # no kernel gives its result both quantized and in float
    if layer.is_op("Conv"):
        return not (_is_quantized(result) and _takes_bias(layer.optional_input(2), result))
    if layer.is_op("Gemm"):
        bias = layer.optional_input(2)
        scaled = bias is not None and not attribute(layer, "alpha") == attribute(layer, "beta") == 1
        return scaled or not _takes_bias(bias, result)
    if reader is not None and reader.is_op("Add") and _merges_into_gemm(layer):
        return not any(_takes_bias(x, reader.output) for x in reader.inputs if x is not result)
    return False


def _is_quantized(value: Value) -> bool:
    reader = value.sole_user
    return reader is not None and reader.is_op("QuantizeLinear")


def _takes_bias(bias: Value | None, result: Value) -> bool:
    """The kernels want an int32 bias. The runtime quantizes a float one only if the result is quantized."""
    if bias is None:
        return True
    if (node := bias.made_by("DequantizeLinear")) is not None:
        return node.input(0).dtype == "int32"
    return bias.const is not None and bias.rank == 1 and _is_quantized(result)


def _merges_into_gemm(matmul: Node) -> bool:
    """MatMul + Add becomes Gemm if the left factor is a matrix, or has a fixed shape to flatten."""
    shape = matmul.input(0).shape
    flat = shape is None or len(shape) <= 2 or all(isinstance(dim, int) for dim in shape)
    return flat and matmul.input(1).rank in (2, None)
