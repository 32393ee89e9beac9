"""The float model that statistics, recipes and plans refer to."""

from graphq.ir import Model
from graphq.passes.prepare import prepare
from graphq.passes.qdq import fold_fake_quant, remove_requantize
from graphq.passes.quantize import normalize_layers
from graphq.passes.simplify import optimize
from graphq.passes.speed import HoistSlices
from graphq.pipeline import PassManager

_OLDEST_OPSET_KEPT = 13
"""The first with a scale for each channel."""

_OPSET_FOR_OLD_MODELS = 17
"""The first with LayerNormalization, into which outliers can be folded."""


def prepared(model: Model) -> Model:
    """An optimized copy in which every node and value has a name of its own."""
    if model.format != "onnx":
        return model.copy()
    opset = model.opsets.get("", 0)
    passes = [
        prepare(opset if opset >= _OLDEST_OPSET_KEPT else _OPSET_FOR_OLD_MODELS),
        optimize(),
        HoistSlices(),
        fold_fake_quant(),
        remove_requantize(),
        normalize_layers(),
    ]
    ready = PassManager(passes).run(model)
    ready.make_names_unique()
    return ready
