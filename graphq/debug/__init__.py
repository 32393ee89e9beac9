"""Which layer of a quantized model lost the accuracy, or the speed, and why."""

from graphq.debug.converter import Converter
from graphq.debug.debugger import QuantizationDebugger, QuantizationDebugOptions
from graphq.debug.findings import Findings, diagnose

__all__ = ["Converter", "Findings", "QuantizationDebugOptions", "QuantizationDebugger", "diagnose"]
