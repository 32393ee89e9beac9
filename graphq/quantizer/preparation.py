"""The float model that statistics, recipes and plans refer to."""

from collections.abc import Sequence

from graphq.ir import Model, Node
from graphq.layers import LAYER_OPS, Conv, Lookup, find_layers, layer_of
from graphq.passes.prepare import prepare
from graphq.passes.prepare.duplicates import MergeCommonSubexpressions
from graphq.passes.qdq import fold_fake_quant, move_integers, remove_requantize
from graphq.passes.quantize import normalize_layers
from graphq.passes.quantize.npu_forms import prepare_for_npu
from graphq.passes.quantize.standard_form import StandardizeLayers
from graphq.passes.simplify import optimize
from graphq.passes.speed import HoistSlices
from graphq.passes.tflite import prepare_for_litert
from graphq.passes.weights import TieTables
from graphq.pipeline import Pass, PassManager
from graphq.plan.regions import is_mostly_products
from graphq.recipe import Settings
from graphq.schemes import npu

_OLDEST_OPSET_KEPT = 13
"""The first with a scale for each channel."""

_OPSET_FOR_OLD_MODELS = 17
"""The first with LayerNormalization, into which outliers can be folded."""

_OPSET_WITH_GELU = 20


def prepared(
    model: Model,
    settings: Settings | None = None,
    *,
    for_integers: bool = True,
    rewrites: Sequence[Pass] = (),
) -> Model:
    """An optimized copy in which every node and value has a name of its own.

    Integer kernels need their layers in a normal form, in which those of float16 compute in float32.
    `rewrites` may then turn layers into others that have faster kernels.
    """
    if model.format == "tflite":
        return prepared_for_litert(model)
    if model.format != "onnx":
        return model.copy()
    opset = model.opsets.get("", 0)
    if for_integers and _has_gelu_between_convolutions(model):
        opset = max(opset, _OPSET_WITH_GELU)
    passes = [
        prepare(opset if opset >= _OLDEST_OPSET_KEPT else _OPSET_FOR_OLD_MODELS),
        TieTables(),  # before the optimizer might fold a scale into one of the two copies
        optimize(),
        HoistSlices(),
        fold_fake_quant(),
        move_integers(),
        remove_requantize(),
    ]
    ready = model.copy()
    ready.make_names_unique()
    layer_names = {node.name for node in ready.graph.all_nodes() if _is_layer(node)}
    PassManager(passes).apply(ready)
    if for_integers:
        _restore_names(ready, layer_names)
        excluded = {x.node for x in find_layers(ready) if settings and settings[x.node].exclude}
        may_rewrite = settings is None or settings.recipe.rewrite_layers
        changed = may_rewrite and PassManager([StandardizeLayers(excluded), *rewrites]).apply(ready)
        PassManager([*([optimize()] if changed else []), normalize_layers()]).apply(ready)
    _restore_names(ready, layer_names)
    ready.make_names_unique()
    return ready


def prepared_for_litert(model: Model, *, all_integer: bool = False) -> Model:
    return PassManager([prepare_for_litert(all_integer=all_integer)]).run(model)


def prepared_for_npu(model: Model, settings: Settings | None = None) -> Model:
    """The opset is raised first, so that a Gelu or a normalization is fused and gets one quantizer."""
    ready = prepared(PassManager([prepare(npu.OPSET)]).run(model), settings)
    layer_names = {node.name for node in ready.graph.all_nodes() if _is_layer(node)}
    merge = MergeCommonSubexpressions(weights=False)
    PassManager([prepare_for_npu(), merge]).apply(ready)
    _restore_names(ready, layer_names)
    ready.make_names_unique()
    return ready


def _has_gelu_between_convolutions(model: Model) -> bool:
    """Whether a Gelu lies between convolutions. As one operator it can stay in an integer region."""
    scaled = (node.input(0).made_by("Div", "Mul") for node in model.graph.all_nodes() if node.is_op("Erf"))
    sources = [
        node.input(0).made_by("Add", "BatchNormalization", "Conv", "Identity") for node in scaled if node
    ]
    return (
        any(sources)
        and any(isinstance(x, Conv) for x in find_layers(model))
        and not is_mostly_products(model)
    )


def _restore_names(model: Model, layer_names: set[str]) -> None:
    """A layer that has been fused with its neighbours keeps the name by which users know it."""
    nodes = model.graph.all_nodes()
    lost = layer_names - {node.name for node in nodes if _is_layer(node)}
    for node in nodes:
        if _is_layer(node) and node.origin and node.name not in layer_names:
            name = next((name for name in node.origin.originals if name in lost), node.name)
            lost.discard(name)
            for other in (other for other in nodes if other.name == name):
                other.name = node.name
            node.name = name


def _is_layer(node: Node) -> bool:
    return node.is_op(*LAYER_OPS) or not isinstance(layer_of(node), Lookup | None)
