"""Preparing a TensorFlow Lite model for quantization."""

from graphq.passes.tflite.preparation import prepare_for_litert

__all__ = ["prepare_for_litert"]
