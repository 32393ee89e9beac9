"""Small .tflite files, written straight from the schema, and LiteRT's own interpreter to run them."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

REAL = Path(__file__).parents[3] / "shared" / "real" / "mlperf-tiny"
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


class Net:
    """Each method adds to the last subgraph, and gives the index of a tensor."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.subgraph()

    def subgraph(self):
        self.graph = schema.SubGraphT([], [], [], [], f"graph{len(self.model.subgraphs)}")
        self.model.subgraphs.append(self.graph)

    def buffer(self, content):
        self.model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, name, shape, dtype="float32", **fields):
        code = getattr(schema.TensorType, str(dtype).upper())
        self.graph.tensors.append(schema.TensorT(list(shape), code, name=name, **fields))
        return len(self.graph.tensors) - 1

    def input(self, name, shape, dtype="float32", **fields):
        self.graph.inputs.append(self.tensor(name, shape, dtype, **fields))
        return self.graph.inputs[-1]

    def constant(self, array):
        name = f"constant{len(self.graph.tensors)}"
        return self.tensor(name, array.shape, array.dtype, buffer=self.buffer(array.tobytes()))

    def shape(self, index):
        return self.graph.tensors[index].shape

    def add(self, op, name, *inputs, shape=None, dtype="float32", options=None, **fields):
        """An operator that the schema lacks is a custom one."""
        code = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        custom = None if hasattr(schema.BuiltinOperator, op) else op
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, 1, code))
        inputs = [x if isinstance(x, int) else self.constant(x) for x in inputs]
        output = self.tensor(name, self.shape(inputs[0]) if shape is None else shape, dtype)
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1], 0)
        index = len(self.model.operatorCodes) - 1
        self.graph.operators.append(schema.OperatorT(index, inputs, [output], kind, options, **fields))
        return output

    def conv(self, name, x, weight, activation=0):
        options = schema.Conv2DOptionsT(strideW=1, strideH=1, fusedActivationFunction=activation)
        bias, shape = floats(len(weight)) * weight.std((1, 2, 3)), [*self.shape(x)[:3], len(weight)]
        return self.add("CONV_2D", name, x, weight, bias, shape=shape, options=options)

    def depthwise(self, name, x, weight, activation=0):
        options = schema.DepthwiseConv2DOptionsT(0, 1, 1, weight.shape[3] // self.shape(x)[3], activation)
        shape = [*self.shape(x)[:3], weight.shape[3]]
        return self.add(
            "DEPTHWISE_CONV_2D", name, x, weight, floats(shape[3]) / 9, shape=shape, options=options
        )

    def dense(self, name, x, weight, bias=True):
        options, shape = schema.FullyConnectedOptionsT(keepNumDims=True), [*self.shape(x)[:-1], len(weight)]
        bias = floats(len(weight)) / 9 if bias else -1
        return self.add("FULLY_CONNECTED", name, x, weight, bias, shape=shape, options=options)

    def content(self, *outputs):
        self.graph.outputs = list(outputs)
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))


def convolutional(spread=1, activation=RELU):
    """With a signature. The first layer's channels differ in size by `spread`, which the second undoes."""
    net, gain = Net(), np.geomspace(1, spread, 16, dtype=np.float32)
    x = net.input("image", [1, 8, 8, 3])
    y = net.conv("stem", x, floats(16, 3, 3, 3) / 5 * gain[:, None, None, None], activation)
    y = net.depthwise("depthwise", y, floats(1, 3, 3, 32) / 3 / gain.repeat(2), RELU)
    y = net.add("ADD", "sum", y, net.conv("pointwise", y, floats(32, 1, 1, 32) / 6))
    y = net.add("MEAN", "pooled", y, np.int32([1, 2]), shape=[1, 32], options=schema.ReducerOptionsT())
    y = net.dense("logits", y, floats(10, 32) / 6)
    y = net.add("SOFTMAX", "scores", y, options=schema.SoftmaxOptionsT(1))
    ends = [schema.TensorMapT("x", x)], [schema.TensorMapT("y", y)]
    net.model.signatureDefs = [schema.SignatureDefT(*ends, "main", 0)]
    return net.content(y)


def branching():
    """The first signature chooses between two dense layers. A second signature has the first one's weight."""
    net, first = Net(), floats(64, 64) / 8
    x = net.input("x", [1, 64])
    total = net.add("SUM", "total", x, np.int32([0, 1]), shape=[], options=schema.ReducerOptionsT())
    condition = net.add("GREATER", "condition", total, np.zeros((), np.float32), dtype="bool")
    net.graph.outputs = [net.add("IF", "y", condition, x, shape=[1, 64], options=schema.IfOptionsT(1, 2))]
    for weight in (first, floats(64, 64, seed=1) / 8, first):
        net.subgraph()
        net.graph.outputs = [net.dense("y", net.input("x", [1, 64]), weight)]
    net.model.signatureDefs = [
        schema.SignatureDefT(
            [schema.TensorMapT("x", 0)], [schema.TensorMapT("y", graph.outputs[0])], key, index
        )
        for key, index in (("main", 0), ("other", 3))
        for graph in [net.model.subgraphs[index]]
    ]
    return net.content(*net.graph.outputs)


IMAGES = floats(48, 8, 8, 3)


def run(content, *inputs):
    """The outputs, as floats."""
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        (scale, zero_point), dtype = details["quantization"], details["dtype"]
        if scale:
            x = np.clip(np.round(x / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
        interpreter.set_tensor(details["index"], np.asarray(x, dtype))
    interpreter.invoke()
    outputs = [
        (interpreter.get_tensor(x["index"]), *x["quantization"]) for x in interpreter.get_output_details()
    ]
    return [(np.float32(y) - zero_point) * scale if scale else y for y, scale, zero_point in outputs]


def sqnr(expected, actual, samples):
    first, second = (np.array([run(model, x[None])[0] for x in samples]) for model in (expected, actual))
    return 10 * np.log10(np.square(first).sum() / np.square(first - second).sum())


def operators(content):
    """Each one's name, with the types of its operands and then of its results."""
    interpreter = Interpreter(model_content=content)
    types = {x["index"]: np.dtype(x["dtype"]).name for x in interpreter.get_tensor_details()}
    found = interpreter._get_ops_details()
    return [(x["op_name"], *(types[i] for i in (*x["inputs"], *x["outputs"]) if i >= 0)) for x in found]
