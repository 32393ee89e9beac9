"""The form of the float model that a quantized model's layers are paired with."""

from functools import cached_property

from graphq.errors import InputError
from graphq.ir import Model
from graphq.passes.prepare import prepare
from graphq.pipeline import PassManager
from graphq.quantizer.preparation import prepared


class FloatForms:
    def __init__(self, original: Model) -> None:
        self.original = original

    @cached_property
    def prepared(self) -> Model:
        """What graphq's quantizer starts from, and what the names in a recipe refer to."""
        return prepared(self.original)

    def behind(self, quantized: Model) -> Model:
        """Other tools fold constants and batch normalization at most, so theirs is nearer the original."""
        if any("/codes" in value.name for value in quantized.graph.all_values() if value.const is not None):
            return (
                self.prepared if _has_quantizers(quantized) else prepared(self.original, for_integers=False)
            )
        named = self.original.copy()
        named.make_names_unique()
        folded = PassManager([prepare()]).run(named)
        folded.make_names_unique()
        return folded


def require_onnx(*models: Model) -> None:
    if any(model.format != "onnx" for model in models):
        raise InputError("the debugger reads ONNX models; for a GraphDef, use `graphq compare`")


def _has_quantizers(model: Model) -> bool:
    return any(
        node.is_op("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")
        for node in model.graph.all_nodes()
    )
