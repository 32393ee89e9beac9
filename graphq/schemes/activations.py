"""Activations inside an integer region, written with operators that have integer kernels.

Each is a gate between 0 and 1, or its operand times one. A hard gate is an Add whose quantizer does the
clipping. Gelu's gate is approximated by a Sigmoid.
"""

import math
from dataclasses import replace

import numpy as np

from graphq.dialects import attribute
from graphq.ir import Node, Value
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import UINT8
from graphq.recipe import Settings
from graphq.rewrite import Builder
from graphq.rewrite.editing import producer

GATES = ("Gelu", "HardSigmoid", "HardSwish")

UNIT = QParams.from_range(0, 1)
"""The qparams of a gate, whose values lie between 0 and 1."""

_FLAT_BELOW = {"Gelu": -4.0, "HardSwish": -3.0}
_SIGMOID_REACH = 10.0
"""Beyond these, the activation moves by far less than a step."""

_GELU_SLOPE = 1.72
_STRETCHED_SLOPE, _STRETCH, _STRETCHED_LOW = 1.64, 3, -2.8
"""A Sigmoid's tails are too long for Gelu. Cutting three steps off each end gains 8 dB, by least squares.

The quantizer saturates at the upper end. At the lower one, the operand's range must stop where the gate is 0.
"""


def has_fused_kernel(node: Node, settings: Settings) -> bool:
    """ONNX Runtime's integer kernels for activations and elementwise products take only uint8."""
    wanted, target = settings[node].activations, settings.target
    is_uint8 = wanted.type == UINT8 and not wanted.symmetric
    return is_uint8 and not target.keeps_qdq and not target.is_integer_only


def relevant_range(value: Value, settings: Settings | None = None) -> tuple[float, float]:
    """Outside it, whatever reads the value gives the same as at its ends."""
    user, users = value.sole_user, value.users
    if user is not None and user.is_op("Gelu") and (settings is None or has_fused_kernel(user, settings)):
        return _STRETCHED_LOW, math.inf
    if user is not None and user.is_op(*_FLAT_BELOW):
        return _FLAT_BELOW[user.op.name], math.inf
    if user is not None and user.is_op("Sigmoid"):
        return -_SIGMOID_REACH, _SIGMOID_REACH
    if user is not None and user.is_op("HardSigmoid") and (alpha := attribute(user, "alpha")) > 0:
        return -attribute(user, "beta") / alpha, (1 - attribute(user, "beta")) / alpha
    gates = [x.output for x in users if x.is_op("Sigmoid") and x.output.sole_user in users]
    is_silu = len(users) == 2 and len(gates) == 1 and all(x.is_op("Mul", "Sigmoid") for x in users)
    return (-_SIGMOID_REACH if is_silu and not value.is_output else -math.inf), math.inf


def lower_gate(node: Node, qparams: QParams, made_by: str) -> None:
    """`node` reads a DequantizeLinear with these qparams."""
    b, x = Builder(node, made_by), node.input(0)

    def times(factor: float) -> Value:
        return b.DQ(
            producer(x).input(0), replace(qparams, scale=np.asarray(qparams.scale * factor, np.float32))
        )

    written = read = UNIT
    if not node.is_op("Gelu"):
        is_swish = node.is_op("HardSwish")
        alpha, beta = (1 / 6, 0.5) if is_swish else (attribute(node, "alpha"), attribute(node, "beta"))
        exact = QParams.from_range(min(beta, 0), max(beta, 0))
        gate = b.Add(times(alpha), b.DQ(exact.quantize(np.array([beta], np.float32)), exact))
    elif qparams.dequantize(np.zeros((), np.uint8)) < _STRETCHED_LOW - qparams.scale:
        gate = b.Sigmoid(times(_GELU_SLOPE))
    else:
        gate, written = b.Sigmoid(times(_STRETCHED_SLOPE)), QParams.from_range(0, 1 - _STRETCH / 255)
        read = QParams.from_range(-_STRETCH / (255 - _STRETCH), 1)
    gate = b.DQ(b.Q(gate, written), read)
    b.replace(node.outputs, [gate if node.is_op("HardSigmoid") else b.Mul(x, gate)])
