"""TensorFlow's operators. Those without a generator here are taken to be elementwise."""

import numpy as np

from graphq.dialects.tf import DOMAIN, QUINT8
from graphq.testing.generators.elementwise import broadcasting, unary
from graphq.testing.generators.shapes import regrouped
from graphq.testing.site import Operand, Site, generator

_RANGES = ((0, 255), (0, 6), (-1, 1), (-128, 127), (-2.5, 7.5), (-0.3, 0.1), (-6, 6))

generator("Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference", domain=DOMAIN)(
    broadcasting
)
generator("Identity", "Neg", "Abs", "Relu", "Relu6", "Sigmoid", "Tanh", "Sqrt", "Rsqrt", domain=DOMAIN)(unary)


def _image(site: Site) -> Operand:
    batch, height, width, channels = site.shape(4, 4)
    x = site.operand(0, (batch, max(height, 2), max(width, 2), channels))
    site.require(x.rank == 4)
    site.attribute("strides", [[1, 1, 1, 1], [1, 2, 2, 1]])
    site.attribute("padding", ["VALID", "SAME"])
    return x


def _range(site: Site, first: int) -> None:
    """The two operands that say what the least and the greatest quantized value stand for."""
    earlier = site.grower.attributes.setdefault("range", [])
    options = earlier if earlier and site.chance(site.grower.alike) else _RANGES
    if site.wanted.domain.low >= 0:  # a variance
        options = [(low, high) for low, high in _RANGES if low >= 0]
    earlier.append(site.choose(options))
    for index, end in enumerate(earlier[-1], first):
        site.parameter(index, end, np.float32)


@generator("CheckNumerics", domain=DOMAIN)
def check_numerics(site: Site) -> None:
    site.operand(0)
    site.attribute("message", ["not finite"])


@generator("Softmax", "LogSoftmax", domain=DOMAIN)
def softmax(site: Site) -> None:
    site.operand(0, site.shape(1))


@generator("MatMul", domain=DOMAIN)
def matmul(site: Site) -> None:
    rows, columns = site.shape(2, 2)
    order_a, order_b = (-1 if site.attribute(f"transpose_{x}", [None, True]) else 1 for x in "ab")
    a = site.operand(0, (rows, site.size())[::order_a])
    site.require(a.rank == 2)
    site.operand(1, (a.shape[::order_a][1], columns)[::order_b], weight=True)


@generator("Conv2D", "DepthwiseConv2dNative", domain=DOMAIN)
def conv(site: Site) -> None:
    x = _image(site)
    kernel = [min(site.choose((1, 2, 3)), side) for side in x.shape[1:3]]
    site.operand(1, (*kernel, x.shape[3], site.size()), weight=True)


@generator("MaxPool", "AvgPool", domain=DOMAIN)
def pool(site: Site) -> None:
    x = _image(site)
    site.attribute("ksize", [[1, *(min(site.choose((2, 1, 3)), side) for side in x.shape[1:3]), 1]])


@generator("BiasAdd", domain=DOMAIN)
def bias_add(site: Site) -> None:
    x = site.operand(0, site.shape(2))
    site.require(x.rank >= 2)
    site.operand(1, x.shape[-1:], weight=True)


@generator("Reshape", domain=DOMAIN)
def reshape(site: Site) -> None:
    site.parameter(1, regrouped(site, site.operand(0).shape), np.int32)


@generator("Transpose", domain=DOMAIN)
def transpose(site: Site) -> None:
    site.parameter(1, site.shuffled(range(site.operand(0, site.shape(1)).rank)), np.int32)


@generator("Max", "Min", "Mean", "Sum", domain=DOMAIN)
def reduce(site: Site) -> None:
    site.parameter(1, site.shuffled(range(site.operand(0, site.shape(1)).rank))[: site.size()], np.int32)
    site.attribute("keep_dims", [None, True])


@generator("Concat", "ConcatV2", domain=DOMAIN)
def concat(site: Site) -> None:
    count = site.count((3, 4))
    axis_at, first, *others = range(count) if site.op.name == "Concat" else (count - 1, *range(count - 1))
    x = site.operand(first, site.shape(1), np.float32)
    site.require(x.rank)
    axis = site.choose(range(x.rank))
    for index in others:
        site.operand(index, (*x.shape[:axis], site.size(), *x.shape[axis + 1 :]), x.dtype)
    site.parameter(axis_at, axis, np.int32)


@generator("QuantizeV2", "Quantize", "Dequantize", domain=DOMAIN)
def quantizer(site: Site) -> None:
    quantizes = site.op.name != "Dequantize"
    site.operand(0, None, np.float32 if quantizes else QUINT8)
    _range(site, 1)
    site.attribute("mode", ["MIN_FIRST", "MIN_COMBINED"])
    if quantizes:
        site.attrs.setdefault("T", QUINT8)
        site.results = 3


@generator("QuantizedRelu", "QuantizedRelu6", domain=DOMAIN)
def quantized_relu(site: Site) -> None:
    site.operand(0, None, QUINT8)
    _range(site, 1)
    site.results = 3


@generator("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs", domain=DOMAIN)
def fake_quant(site: Site) -> None:
    site.operand(0, weight=site.chance(0.5))
    if site.op.name.endswith("Vars"):
        _range(site, 1)
    else:
        low, high = site.choose(_RANGES)
        site.attribute("min", [float(low)])
        site.attribute("max", [float(high)])
    site.attribute("num_bits", [None, None, None, 4, 16])
    site.attribute("narrow_range", [None, None, True])


@generator("FakeQuantWithMinMaxVarsPerChannel", domain=DOMAIN)
def fake_quant_by_channel(site: Site) -> None:
    x = site.operand(0, site.shape(1, 2), weight=True)
    site.require(x.rank)
    for index, ends in enumerate(zip(*(site.choose(_RANGES) for _ in range(x.shape[-1])), strict=True), 1):
        site.parameter(index, ends, np.float32)


@generator("BatchNormWithGlobalNormalization", domain=DOMAIN)
def batch_norm(site: Site) -> None:
    site.count((5,))
    x = site.operand(0, site.shape(4, 4))
    for index in range(1, 5):
        site.operand(index, x.shape[-1:], between=(0.01, 6) if index == 2 else (-6, 6), weight=True)
    site.attribute("variance_epsilon", [1e-3])
    site.attribute("scale_after_normalization", [True, False])
