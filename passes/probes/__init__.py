"""Measuring a quantized model layer by layer, for the debugger and for the error budget."""

from graphq.passes.probes.insertion import InsertProbes
from graphq.passes.probes.noise import own_noise

__all__ = ["InsertProbes", "own_noise"]
