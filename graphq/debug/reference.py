"""The form of the float model that a quantized model's layers are paired with."""

from graphq.errors import InputError
from graphq.ir import Model
from graphq.passes.prepare import prepare
from graphq.passes.probes.tflite import is_made_by_graphq
from graphq.passes.quantize.unfolding import unfold_convolutions, was_unfolded
from graphq.passes.quantize.upsampling import split_transposed_convolutions, was_split
from graphq.pipeline import PassManager
from graphq.quantizer.decoders import fuse_like
from graphq.quantizer.preparation import prepared, prepared_for_litert


def float_form(original: Model, quantized: Model) -> Model:
    """Other tools fold constants and batch normalization at most, so theirs is nearer the original."""
    if quantized.format == "tflite":
        if not is_made_by_graphq(quantized):
            return original
        has_lookups = any(node.op.name == "EMBEDDING_LOOKUP" for node in quantized.graph.nodes)
        return prepared_for_litert(original, all_integer=not has_lookups)
    traces = {unfold_convolutions: was_unfolded, split_transposed_convolutions: was_split}
    if rewrites := [rewrite() for rewrite, left_trace in traces.items() if left_trace(quantized)]:
        return prepared(original, rewrites=rewrites)
    if is_made_by_graphq(quantized):
        return fuse_like(prepared(original, for_integers=_has_quantizers(quantized)), quantized)
    named = original.copy()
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
