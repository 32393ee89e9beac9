"""A target: an accelerator that rescales by shifting, so that every scale is a power of two."""

import numpy as np

from graphq.ir import Array
from graphq.targets import Target, register_target


@register_target
class Shifter(Target):
    name = "shifter"
    description = 'version: 2 base: "tensorrt" layer_ops: ["Conv", "Gemm", "MatMul", "acme.Dense"]'

    def round_scale(self, scale: Array) -> Array:
        return np.exp2(np.ceil(np.log2(scale)))
