"""Activations that exporters spell out, and that later opsets have as one operator."""

import math

import numpy as np

from graphq.ir import Value
from graphq.passes.prepare.affine import FLOATS
from graphq.rewrite import ROUNDING, Builder, Pattern, op, rule, v

_X = v.x.dtype(np.float32, np.float16)
"""ONNX Runtime has none of the fused operators for float64."""


def _gated_half(gate: Pattern) -> Pattern:
    """x (1 + gate) / 2, with the factors in any order."""
    opened = op.Add(gate.single_use(), 1.0).single_use()
    return (
        op.Mul(op.Mul(_X, opened).single_use(), 0.5)
        | op.Mul(op.Mul(_X, 0.5), opened)
        | op.Mul(_X, op.Mul(opened, 0.5).single_use())
    )


_CUBE = op.Pow(v.x, 3.0) | op.Mul(op.Mul(v.x, v.x), v.x)
_CUBIC = op.Add(v.x, op.Mul(_CUBE, 0.044715))
_RELU6 = op.Clip(op.Add(v.x, 3.0).single_use(), 0.0, 6.0).single_use()


@rule(_gated_half(op.Erf(op.Div(v.x, math.sqrt(2)) | op.Mul(v.x, math.sqrt(0.5)))), keeps=ROUNDING, opset=20)
def fuse_gelu(b: Builder, x: Value) -> Value:
    """x (1 + erf(x / sqrt(2))) / 2 = Gelu(x)."""
    return b.Gelu(x)


@rule(_gated_half(op.Tanh(op.Mul(_CUBIC, math.sqrt(2 / math.pi)))), keeps=ROUNDING, opset=20)
def fuse_tanh_gelu(b: Builder, x: Value) -> Value:
    """x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 is Gelu's tanh approximation."""
    return b.Gelu(x, approximate="tanh")


@rule(
    op.Mul(_X, op.HardSigmoid(v.x, alpha=1 / 6).single_use())
    | op.Div(op.Mul(_X, _RELU6).single_use(), 6.0)
    | op.Mul(_X, op.Div(_RELU6, 6.0).single_use()),
    keeps=ROUNDING,
    opset=14,
)
def fuse_hard_swish(b: Builder, x: Value) -> Value:
    """x clip(x + 3, 0, 6) / 6 = HardSwish(x)."""
    return b.HardSwish(x)


@rule(
    op.Mul(v.x.dtype(*FLOATS), (op.Reciprocal(v.y) | op.Div(1.0, v.y)).single_use()), keeps=ROUNDING, opset=7
)
def divide_directly(b: Builder, x: Value, y: Value) -> Value:
    """x (1 / y) = x / y, which is also the form in which ONNX Runtime recognizes a normalization."""
    return b.Div(x, y)


RULES = (fuse_gelu, fuse_tanh_gelu, fuse_hard_swish, divide_directly)
