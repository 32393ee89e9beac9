"""Turning a plan into quantizers and integer weights."""

from graphq.passes.quantize.insertion import InsertQuantizers
from graphq.passes.quantize.normal_form import normalize_layers
from graphq.passes.quantize.unfolding import unfold_convolutions

__all__ = ["InsertQuantizers", "normalize_layers", "unfold_convolutions"]
