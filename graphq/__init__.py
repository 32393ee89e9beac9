"""A compiler framework for neural-network graphs, with quantization written in it."""

import importlib
from typing import TYPE_CHECKING, Any

from graphq.errors import GraphqError

if TYPE_CHECKING:
    from graphq.api import calibrate_activations, compare, load, optimize, quantize, save
    from graphq.formats.samples import Data
    from graphq.ir import Model
    from graphq.pipeline import Pass, PassManager

__all__ = [
    "Data",
    "GraphqError",
    "Model",
    "Pass",
    "PassManager",
    "calibrate_activations",
    "compare",
    "load",
    "optimize",
    "quantize",
    "save",
]

_HOMES = {
    "Data": "formats.samples",
    "Model": "ir",
    "Pass": "pipeline",
    "PassManager": "pipeline",
    "load": "formats",
    "save": "formats",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `graphq --help` does not wait for NumPy and ONNX."""
    if name not in __all__:
        raise AttributeError(f"module 'graphq' has no attribute {name!r}")
    return getattr(importlib.import_module(f"graphq.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
