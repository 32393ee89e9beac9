"""Raising a model's opset."""

from dataclasses import dataclass

import onnx

from graphq.errors import InputError
from graphq.ir import Model
from graphq.numerics import EXACT
from graphq.passes.prepare.conversion import changed_nodes, upgrade_model
from graphq.passes.prepare.inlining import Inline
from graphq.pipeline import Pass, register, run_pass


@register
@dataclass
class UpgradeOpset(Pass):
    """Raise the standard opset to `version`, and the IR version with it. A newer model stays as it is.

    Only nodes whose form changes are replaced, so names, metadata and the interface are kept, and no
    weight is read. Dead code goes, and local functions are inlined if an operator in one changes.
    """

    version: int = 13
    keeps = EXACT

    def __post_init__(self) -> None:
        newest = onnx.defs.onnx_opset_version()
        if not isinstance(self.version, int) or not 1 <= self.version <= newest:
            raise InputError(f"the opset must be a number from 1 to {newest}, not {self.version!r}")

    def apply(self, model: Model) -> bool:
        if model.format != "onnx" or model.opsets.get("", 0) >= self.version:
            return False
        if any(changed_nodes(function.graph, self.version) for function in model.functions):
            run_pass(Inline(), model)
        for function in model.functions:
            function.graph.context.opsets[""] = self.version
        if model.opsets.setdefault("", 1) < self.version:
            upgrade_model(model, self.version, self.name)
        return True
