"""The one table of what ONNX's operators compute, as a term for each element of a result."""

from graphq.testing.proving.semantics import (
    attention,
    elementwise,
    layers,
    movement,
    quantization,
    reductions,
)
from graphq.testing.proving.semantics.table import TABLE, Call, NeedsValues, NotCovered

__all__ = [
    "TABLE",
    "Call",
    "NeedsValues",
    "NotCovered",
    "attention",
    "elementwise",
    "layers",
    "movement",
    "quantization",
    "reductions",
]
