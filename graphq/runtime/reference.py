"""ONNX's reference implementation: slow, but it has the operators and types that ONNX Runtime lacks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_23

from graphq.ir import Array, Model
from graphq.runtime.base import CannotRun, Feed

_FIRST_OPSET_WITH_DEQUANTIZE = 19


class DequantizeLinear(DequantizeLinear_23):
    """The reference lacks the earlier versions, which only take fewer types. It goes by the class's name."""


class ReferenceSession:
    def __init__(self, model: Model) -> None:
        is_old = model.opsets.get("", 0) < _FIRST_OPSET_WITH_DEQUANTIZE
        with _refusing("load"):
            self._evaluator = ReferenceEvaluator(
                model.to_onnx(), new_ops=[DequantizeLinear] if is_old else []
            )

    def run(self, feed: Feed) -> dict[str, Array]:
        with _refusing("run"), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = self._evaluator.run(None, dict(feed))
        return dict(zip(self._evaluator.output_names, results, strict=True))


@contextmanager
def _refusing(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its kernels raise whatever NumPy does
        gist = str(error).partition("\n")[0]
        raise CannotRun(f"onnx.reference cannot {action} the model: {gist}") from error
