"""graphq's passes in an onnx-ir pipeline, and onnx-ir's passes in a graphq pipeline."""

from collections.abc import Iterable
from pathlib import Path

from graphq.errors import needing_extra
from graphq.formats.onnx import from_proto
from graphq.ir import Model
from graphq.numerics import ROUNDING, Tolerance
from graphq.pipeline import Observer, Pass, PassManager

with needing_extra("onnx-ir"):
    import onnx_ir

__all__ = ["from_onnx_ir_pass", "to_onnx_ir_pass"]


def to_onnx_ir_pass(
    passes: Iterable[Pass | str] | Pass | str, observers: Iterable[Observer] = ()
) -> onnx_ir.passes.FunctionalPass:
    """An onnx-ir pass that runs these. It gives a new model, with the weights in memory."""
    return _Exported(PassManager(passes, observers))


def from_onnx_ir_pass(step: onnx_ir.passes.PassBase, *, keeps: Tolerance = ROUNDING) -> Pass:
    """A graphq pass that runs an onnx-ir one. Verification holds it to `keeps`."""
    return _Imported(step, keeps)


class _Exported(onnx_ir.passes.FunctionalPass):
    def __init__(self, manager: PassManager) -> None:
        super().__init__()
        self._manager = manager

    def call(self, model: onnx_ir.Model) -> onnx_ir.passes.PassResult:
        ours = _convert(model)
        changed = self._manager.apply(ours)
        return onnx_ir.passes.PassResult(onnx_ir.from_proto(ours.to_onnx()), changed)


class _Imported(Pass):
    def __init__(self, step: onnx_ir.passes.PassBase, keeps: Tolerance) -> None:
        self._step, self.keeps = step, keeps
        self.name = type(step).__name__

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        result = self._step(onnx_ir.from_proto(model.to_onnx()))
        if result.modified:
            new = _convert(result.model)
            model.graph, model.functions, model.source = new.graph, new.functions, new.source
        return result.modified


def _convert(model: onnx_ir.Model) -> Model:
    """A proto names external data relative to a folder, which only onnx-ir's tensors remember."""
    tensors = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
    folders = (tensor.base_dir for tensor in tensors if isinstance(tensor, onnx_ir.ExternalTensor))
    folder = next(folders, None)
    return from_proto(
        onnx_ir.to_proto(model), None if folder is None else Path(folder, "model.onnx").absolute()
    )
