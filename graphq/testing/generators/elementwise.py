"""Operators that work element by element, on operands that broadcast."""

import math

import numpy as np
import onnx

from graphq.testing import signatures
from graphq.testing.site import Site, Sizes, generator

_FACTORS = (None, 0.5, 0.1, 2.0, 1.0, 1 / 6)
_CAST_TYPES = signatures.dtypes(
    "float32 float16 int32 int64 float64 bool uint8 int8 float32 uint32 int16 uint64"
)


def broadcastable(site: Site, shape: Sizes, *, may_grow: bool = True) -> Sizes:
    """A shape that broadcasts with this one. Unless it `may_grow`, the result has this shape."""
    styles = ("scalar", "scalar", "same", "same", "row", "channel", "ones", "some", "wider")
    match site.choose(styles + ("wider",) * 3 * (site.grower.record.focus.size is not None)):
        case "same":
            return shape
        case "row":
            return shape[-1:]
        case "channel" if len(shape) > 2:
            return (1,) * site.choose((0, 1)) + (shape[1],) + (1,) * (len(shape) - 2)
        case "ones":
            return (1,) * site.choose(range(1, len(shape) + 2) if may_grow else range(len(shape) + 1))
        case "some" | "channel":
            return tuple(site.choose((size, 1)) for size in shape[site.choose(range(len(shape) + 1)) :])
        case "wider" if may_grow:
            widened = tuple(site.size() if size == 1 else site.choose((size, 1)) for size in shape)
            return (site.size(),) * (len(shape) < 5 and site.chance(0.5)) + widened
    return ()


@generator("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean", "Where", "BitShift")
@generator("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor")
@generator("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def broadcasting(site: Site) -> None:
    shape: Sizes | None = None
    for index in site.hardest_first(range(site.count())):
        wish = site.shape() if shape is None else broadcastable(site, shape)
        is_exponent = site.op.name in ("Pow", "BitShift") and index == 1
        dtype = site.operands[0].dtype if is_exponent and 0 in site.operands else site.dtype(index)
        integral = dtype.kind in "iu"
        grown = site.operand(
            index,
            wish,
            dtype,
            between=(0 if integral else -3, 4) if is_exponent else (-math.inf, math.inf),
            nonzero=integral and index == 1 and site.op.name in ("Div", "Mod"),
        )
        try:
            shape = np.broadcast_shapes(shape or (), grown.shape)
        except ValueError:
            site.require(False)
    if site.op.name == "Mod":
        site.attribute("fmod", [None, 1] if site.operands[0].dtype.kind in "iu" else [1])
    if site.op.name == "BitShift":
        site.attribute("direction", ["LEFT", "RIGHT"])


@generator("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf")
@generator("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")
@generator("Relu", "Sigmoid", "Softplus", "Softsign", "HardSwish", "Mish", "Not", "BitwiseNot", "IsNaN")
def unary(site: Site) -> None:
    site.operand(0)


@generator("LeakyRelu", "Elu", "Celu", "Selu", "ThresholdedRelu", "HardSigmoid", "Shrink", "Swish")
def activation(site: Site) -> None:
    site.operand(0)
    hinted = [x for x in site.grower.hints.numbers if 0 < x <= 4]
    slopes = (0.0, -0.5) if site.op.name == "LeakyRelu" else ()
    for name in ("alpha", "beta", "gamma", "lambd", "bias"):
        site.attribute(name, [*_FACTORS, *slopes, *hinted])


@generator("Gelu")
def gelu(site: Site) -> None:
    site.operand(0)
    site.attribute("approximate", [None, "tanh", "none"])


@generator("IsInf")
def is_inf(site: Site) -> None:
    site.operand(0)
    site.attribute("detect_negative", [None, 0])
    site.attribute("detect_positive", [None, 0])


@generator("PRelu")
def prelu(site: Site) -> None:
    x = site.operand(0)
    site.operand(1, broadcastable(site, x.shape, may_grow=False), weight=True)


@generator("Clip")
def clip(site: Site) -> None:
    x = site.operand(0)
    site.attribute("min", [None, 0.0, -1.0, 0.5, -300.0])
    site.attribute("max", [None, 6.0, 1.0, 2.5, 300.0])
    for index, usual in ((1, (0, -1, -300)), (2, (6, 1, 300))):
        if site.has(index):
            if x.dtype.kind == "f" and site.chance(0.4):
                site.parameter(index, site.choose(usual), x.dtype)
            else:
                site.operand(index, (), weight=True)


@generator("Dropout")
def dropout(site: Site) -> None:
    site.operand(0)
    site.attribute("ratio", [None, 0.25])
    if site.opset >= 12 and site.chance(0.15):
        site.results = 2
    if site.has(1):
        site.parameter(1, site.choose((0.5, 0)), np.float32)
    if site.has(2):
        site.parameter(2, site.chance(0.3), bool)


@generator("Cast", "CastLike")
def cast(site: Site) -> None:
    fixed, wanted = site.fixed("to"), site.wanted.dtype
    target = onnx.helper.tensor_dtype_to_np_dtype(fixed) if fixed else wanted
    if target is None:
        target = site.choose(_CAST_TYPES)
    # A float that an integer type cannot hold casts to anything at all.
    narrow = target.kind == "u" or (target.kind == "i" and target.itemsize < 4)
    focused = [site.dtype(0)] * (1 if site.grower.record.focus.dtype is None else 10)
    sources = [x for x in (target, *focused, *_CAST_TYPES) if not (narrow and x.kind == "f")]
    if (contents := site.wanted.contents) is not None:
        site.parameter(0, contents, contents.dtype)
    else:
        site.operand(
            0, None, site.choose(signatures.common(tuple(sources), site.possible(0)) or site.possible(0))
        )
    if site.op.name == "Cast":
        site.attribute("to", [onnx.helper.np_dtype_to_tensor_dtype(target)])
    else:
        site.operand(1, (), target)
