"""Rules for graphs that hold QuantizeLinear and DequantizeLinear nodes."""

from graphq.passes.qdq.biases import FuseBiases
from graphq.passes.qdq.faulty_fusions import avoid_faulty_fusions
from graphq.passes.qdq.interface import IntegerIO
from graphq.passes.qdq.lowering import lower_to_integers
from graphq.passes.qdq.movement import move_integers
from graphq.passes.qdq.requantize import remove_requantize
from graphq.passes.qdq.saturation import avoid_saturation, saturating_layers
from graphq.passes.qdq.weights import fold_fake_quant

__all__ = [
    "FuseBiases",
    "IntegerIO",
    "avoid_faulty_fusions",
    "avoid_saturation",
    "fold_fake_quant",
    "lower_to_integers",
    "move_integers",
    "remove_requantize",
    "saturating_layers",
]
