"""Operators that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import onnx
from numpy.typing import DTypeLike

from graphq.ir import Array
from graphq.numerics import integer_range
from graphq.testing.proving.semantics.table import Call, NotCovered, defines, each
from graphq.testing.proving.terms import (
    FALSE,
    TRUE,
    Term,
    apply,
    constant,
    given,
    has_arithmetic,
    is_integer,
    make,
    total,
    where,
)

exp, log, erf, tanh, sqrt = (partial(apply, name) for name in ("exp", "log", "erf", "tanh", "sqrt"))


def cast(x: Term, to: DTypeLike) -> Term:
    """A float that the integer type cannot hold has no defined result. An integer wraps around."""
    dtype = np.dtype(to)
    if dtype == x.dtype:
        return x
    if not has_arithmetic(dtype) or (x.dtype.kind == "f" and dtype.kind == "V"):
        raise NotCovered
    result = make("cast", dtype, [x])
    if x.dtype.kind != "f" or not is_integer(dtype):
        return result
    wide, (low, high) = cast(x, np.promote_types(x.dtype, np.float32)), integer_range(dtype)
    return given((wide.above(low - 1) | wide.equals(low)) & wide.below(high + 1), result)


def is_nan(x: Term) -> Term:
    return apply("isnan", x) if x.dtype.kind == "f" else FALSE


def is_number(x: Term) -> Term:
    return ~is_nan(x) if x.dtype.kind == "f" else TRUE


def _divide(a: Term, b: Term) -> Term:
    if a.dtype.kind == "f":
        return a / b
    overflows = a.equals(integer_range(a.dtype)[0]) & b.equals(-1) if a.dtype.kind == "i" else FALSE
    return given(~b.equals(0) & ~overflows, a / b)


def _sign(x: Term) -> Term:
    below_one = where(x.below(0), constant(-1, x.dtype), constant(0, x.dtype)) if x.dtype.kind != "u" else x
    return given(is_number(x), where(x.above(0), constant(1, x.dtype), below_one))


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def _softplus(x: Term) -> Term:
    return log(exp(x) + 1)


def _hard_sigmoid(x: Term, alpha: float, beta: float) -> Term:
    return (x * alpha + beta).at_least(0).at_most(1)


def _gelu(x: Term, approximate: str) -> Term:
    if approximate == "tanh":
        return x * (1 + tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))) * 0.5
    return x * (1 + erf(x / math.sqrt(2))) * 0.5


_BIT_EXACT: dict[str, Callable[..., Term]] = {
    "Abs": partial(apply, "abs"),
    "Add": operator.add,
    "And": partial(apply, "and"),
    "Ceil": partial(apply, "ceil"),
    "Div": _divide,
    "Equal": Term.equals,
    "Floor": partial(apply, "floor"),
    "Greater": Term.above,
    "GreaterOrEqual": lambda a, b: a.above(b) | a.equals(b),
    "IsNaN": is_nan,
    "Less": Term.below,
    "LessOrEqual": lambda a, b: a.below(b) | a.equals(b),
    "Max": lambda *operands: reduce(Term.at_least, operands),
    "Min": lambda *operands: reduce(Term.at_most, operands),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "PRelu": lambda x, slope: where(x.above(0), x, x * slope),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: x.at_least(0),
    "Round": partial(apply, "round"),
    "Sign": _sign,
    "Sqrt": sqrt,
    "Sub": operator.sub,
    "Sum": lambda *xs: xs[0] + xs[1] if len(xs) == 2 else total(xs, xs[0].dtype),
    "Where": where,
    "Xor": lambda a, b: ~a.equals(b),
}

_OVER_THE_REALS: dict[str, Callable[..., Term]] = {
    "Celu": lambda x, alpha: x.at_least(0) + ((exp(x / alpha) - 1) * alpha).at_most(0),
    "Cos": partial(apply, "cos"),
    "Elu": lambda x, alpha: where(x.below(0), (exp(x) - 1) * alpha, x),
    "Erf": erf,
    "Exp": exp,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Log": log,
    "Mean": lambda *xs: total(xs, xs[0].dtype) / len(xs),
    "Mish": lambda x: x * tanh(_softplus(x)),
    "Selu": lambda x, alpha, gamma: where(x.above(0), x, (exp(x) - 1) * alpha) * gamma,
    "Sigmoid": _sigmoid,
    "Sin": partial(apply, "sin"),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + apply("abs", x)),
    "Swish": lambda x, alpha: x * _sigmoid(x * alpha),
    "Tanh": tanh,
}
"""A formula takes the operands, and then the operator's attributes by name."""


@defines(*_BIT_EXACT, bit_exact=True)
def bit_exact(call: Call, *operands: Array) -> Array:
    call.require(call.name != "PRelu" or call.opset >= 7)
    return each(_BIT_EXACT[call.name], *operands)


@defines(*_OVER_THE_REALS)
def approximated(call: Call, *operands: Array) -> Array:
    call.require(call.dtype().kind == "f")
    found = {name: call.attribute(name) for name in ("alpha", "beta", "gamma", "approximate")}
    attributes = {name: value for name, value in found.items() if value is not None}
    return each(partial(_OVER_THE_REALS[call.name], **attributes), *operands)


@defines("LeakyRelu", bit_exact=True)
def leaky_relu(call: Call, x: Array) -> Array:
    wide, alpha = np.promote_types(call.dtype(), np.float32), call.attribute("alpha")
    return each(lambda x: where(x.below(0), cast(cast(x, wide) * alpha, x.dtype), x), x)


@defines("Pow", bit_exact=True)
def power(call: Call, base: Array, exponent: Array) -> Array:
    if call.dtype().kind != "f":
        call.require(np.all(call.known(1) == 1))
        return each(lambda x, _: x, base, exponent)

    def raised(x: Term, y: Term) -> Term:
        call.require(y.op != "constant" or x.dtype.type(y.payload) == y.payload)
        call.require(y.op == "constant" or y.dtype == x.dtype)
        return apply("pow", x, constant(y.payload, x.dtype) if y.op == "constant" else y)

    return each(raised, base, exponent)


@defines("Clip", bit_exact=True)
def clip(call: Call, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """A limit that is left out is the type's last finite number."""
    dtype = call.dtype()
    ends = (np.finfo(dtype).min, np.finfo(dtype).max) if dtype.kind == "f" else integer_range(dtype)
    if dtype == np.float16 and call.opset < 12:  # ONNX Runtime clips these in float32
        ends = (-math.inf, math.inf)
    least, most = (
        constant(call.attribute(name, end), dtype) if limit is None else limit.item()
        for name, limit, end in zip(("min", "max"), (low, high), ends, strict=True)
    )
    limits_are_numbers = is_number(least) & is_number(most)
    return each(lambda x: given(limits_are_numbers, x.at_least(least).at_most(most)), x)


@defines("IsInf", bit_exact=True)
def is_inf(call: Call, x: Array) -> Array:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    infinities = [infinity for name, infinity in signs.items() if call.attribute(name)]
    return each(lambda x: reduce(operator.or_, map(x.equals, infinities), FALSE), x)


@defines("Cast", "CastLike", bit_exact=True)
def convert(call: Call, x: Array, example: Array | None = None) -> Array:
    call.ignore("saturate", "round_mode")  # they concern only the 8-bit floats
    call.require(call.opset >= 6)
    to = onnx.helper.tensor_dtype_to_np_dtype(call.attribute("to")) if example is None else call.dtype(1)
    return each(partial(cast, to=to), x)
