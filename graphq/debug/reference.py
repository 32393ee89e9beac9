"""The form of the float model that a quantized model's layers are paired with."""

from functools import cached_property

from graphq.errors import InputError
from graphq.ir import Model
from graphq.passes.prepare import prepare
from graphq.passes.probes.tflite import is_made_by_graphq
from graphq.passes.quantize.unfolding import was_unfolded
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
        if was_unfolded(quantized):
            return prepared(self.original, unfolds=True)
        if is_made_by_graphq(quantized):
            for_integers = quantized.format == "tflite" or _has_quantizers(quantized)
            return self.prepared if for_integers else prepared(self.original, for_integers=False)
        if quantized.format == "tflite":
            return self.original
        named = self.original.copy()
        named.make_names_unique()
        folded = PassManager([prepare()]).run(named)
        folded.make_names_unique()
        return folded


def require_debuggable(*models: Model) -> None:
    if {model.format for model in models} not in ({"onnx"}, {"tflite"}):
        raise InputError(
            "the debugger reads ONNX models or TensorFlow Lite ones, and not a mix; "
            "for a GraphDef, use `graphq compare`"
        )


def _has_quantizers(model: Model) -> bool:
    return any(
        node.is_op("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")
        for node in model.graph.all_nodes()
    )
