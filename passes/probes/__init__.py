"""Measuring a quantized model layer by layer, for the debugger."""

from graphq.passes.probes.insertion import InsertProbes

__all__ = ["InsertProbes"]
