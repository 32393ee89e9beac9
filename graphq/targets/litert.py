"""LiteRT: which operators run on quantized values, and with which parameters, by its specification."""

import numpy as np
from numpy.typing import DTypeLike

from graphq.dialects import Trait, has_trait
from graphq.dialects.tflite import DOMAIN
from graphq.ir import Node
from graphq.numerics import QParams
from graphq.pipeline import Pass, parse_pipeline
from graphq.targets.target import Target, register_target

_KEEP_THE_SCALE = """
    AVERAGE_POOL_2D CONCATENATION MAX_POOL_2D MAXIMUM MINIMUM PACK PAD PADV2 REDUCE_MAX REDUCE_MIN
    RESIZE_BILINEAR SELECT SELECT_V2 SHAPE SPACE_TO_BATCH_ND SPLIT
""".split()  # noqa: SIM905
"""Beside those that only move data."""

_RESCALE = """
    ABS ADD BATCH_MATMUL EXP GELU LEAKY_RELU LOG LOGISTIC MEAN MUL RELU RELU6 RSQRT SOFTMAX SUB SUM TANH
""".split()  # noqa: SIM905
_RESCALE_8_BITS = """
    ARG_MAX ARG_MIN ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX PRELU RELU_0_TO_1 RELU_N1_TO_1
    SQUARED_DIFFERENCE
""".split()  # noqa: SIM905

_FIXED_RESULTS = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (16 / 256, 127),
}
_FIXED_16_BITS = 1 / 32768, 0


def keeps_scale(node: Node) -> bool:
    """Whether its operands and results must all have the same parameters."""
    return has_trait(node.op, Trait.MOVES_DATA) or node.is_op(*_KEEP_THE_SCALE, domain=DOMAIN)


def has_integer_kernel(node: Node, dtype: DTypeLike) -> bool:
    """Whether LiteRT has an integer kernel for an operator that is not a layer."""
    rescale = [*_RESCALE, *(_RESCALE_8_BITS if dtype == np.int8 else ())]
    return keeps_scale(node) or node.is_op(*rescale, domain=DOMAIN)


def fixed_qparams(node: Node, dtype: DTypeLike) -> QParams | None:
    """The qparams that the kernel demands of its result, if it does."""
    if node.op.name not in _FIXED_RESULTS:
        return None
    scale, zero_point = _FIXED_RESULTS[node.op.name] if dtype == np.int8 else _FIXED_16_BITS
    return QParams(np.array(scale, np.float32), np.array(zero_point, dtype))


@register_target
class LiteRT(Target):
    name = "litert"
    format = "tflite"
    description = """
        version: 2
        activations { type: INT8 }
        types: [INT8, INT16]
        quantize_results: true
        operators: QDQ
        speeds { operator_start: 100 }
    """

    def lowering(self, *, integer_io: bool = False) -> list[Pass]:
        """The emitter writes LiteRT's operators itself."""
        return list(parse_pipeline(self.spec.lowering)) if self.spec.lowering else []


@register_target
class LiteRT16(LiteRT):
    name = "litert-int16"
    description = 'version: 2 base: "litert" activations { type: INT16 symmetric: true }'
