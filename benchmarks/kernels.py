"""What ONNX Runtime really runs for a quantized model: `python -m benchmarks.kernels MODEL`."""

import sys

import graphq
from graphq.runtime.onnxruntime import optimized_graph

INTEGER_KERNELS = {
    "ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat", "QGemm", "QLinearConv",
    "QLinearMatMul",
}  # fmt: skip

if __name__ == "__main__":
    graph = optimized_graph(graphq.load(sys.argv[1]))
    stored = {tensor.name for tensor in graph.initializer}
    integer = sum(node.op_type in INTEGER_KERNELS for node in graph.node)
    unfused = sum(node.op_type == "DequantizeLinear" and node.input[0] in stored for node in graph.node)
    print(f"{integer} integer kernels, {unfused} weights dequantized at run time")
