"""Turning a plan into quantizers and integer weights."""

from graphq.passes.quantize.insertion import InsertQuantizers
from graphq.passes.quantize.normal_form import normalize_layers
from graphq.passes.quantize.npu_forms import prepare_for_npu
from graphq.passes.quantize.unfolding import unfold_convolutions
from graphq.passes.quantize.upsampling import split_transposed_convolutions

__all__ = [
    "InsertQuantizers",
    "normalize_layers",
    "prepare_for_npu",
    "split_transposed_convolutions",
    "unfold_convolutions",
]
