"""Eight-bit weights and kernels for frozen TensorFlow graphs."""

from graphq.passes.tensorflow.modes import eightbit, eightbit_weights, weights_rounded
from graphq.passes.tensorflow.redundancy import remove_redundant_quantization

__all__ = [
    "eightbit",
    "eightbit_weights",
    "remove_redundant_quantization",
    "weights_rounded",
]
