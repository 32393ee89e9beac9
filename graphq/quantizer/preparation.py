"""The float model that statistics, recipes and plans refer to."""

from graphq.ir import Model
from graphq.layers import LAYER_OPS
from graphq.passes.prepare import prepare
from graphq.passes.qdq import fold_fake_quant, move_integers, remove_requantize
from graphq.passes.quantize import normalize_layers
from graphq.passes.simplify import optimize
from graphq.passes.speed import HoistSlices
from graphq.passes.tflite import prepare_for_litert
from graphq.passes.weights import TieTables
from graphq.pipeline import PassManager

_OLDEST_OPSET_KEPT = 13
"""The first with a scale for each channel."""

_OPSET_FOR_OLD_MODELS = 17
"""The first with LayerNormalization, into which outliers can be folded."""


def prepared(model: Model, *, for_integers: bool = True) -> Model:
    """An optimized copy in which every node and value has a name of its own.

    Integer kernels need their layers in a normal form, in which those of float16 compute in float32.
    """
    if model.format == "tflite":
        return prepared_for_litert(model)
    if model.format != "onnx":
        return model.copy()
    opset = model.opsets.get("", 0)
    passes = [
        prepare(opset if opset >= _OLDEST_OPSET_KEPT else _OPSET_FOR_OLD_MODELS),
        TieTables(),  # before the optimizer might fold a scale into one of the two copies
        optimize(),
        HoistSlices(),
        fold_fake_quant(),
        move_integers(),
        remove_requantize(),
        *([normalize_layers()] if for_integers else []),
    ]
    ready = model.copy()
    ready.make_names_unique()
    layer_names = {node.name for node in ready.graph.all_nodes() if node.is_op(*LAYER_OPS)}
    PassManager(passes).apply(ready)
    _restore_names(ready, layer_names)
    ready.make_names_unique()
    return ready


def prepared_for_litert(model: Model, *, all_integer: bool = False) -> Model:
    return PassManager([prepare_for_litert(all_integer=all_integer)]).run(model)


def _restore_names(model: Model, layer_names: set[str]) -> None:
    """A layer that has been fused with its neighbours keeps the name by which users know it."""
    nodes = model.graph.all_nodes()
    lost = layer_names - {node.name for node in nodes if node.is_op(*LAYER_OPS)}
    for node in nodes:
        if node.is_op(*LAYER_OPS) and node.origin and node.name not in layer_names:
            name = next((name for name in node.origin.originals if name in lost), node.name)
            lost.discard(name)
            for other in (other for other in nodes if other.name == name):
                other.name = node.name
            node.name = name
