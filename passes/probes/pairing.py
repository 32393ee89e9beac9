"""Finding the node of the float model that each quantized layer stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from graphq.ir import Array, Model, Node
from graphq.layers import LAYER_OPS, Layer, find_layers, layer_of
from graphq.passes.probes.layers import QuantizedLayer, tail_of

_SUFFIXES = re.compile(r"(_MatMul)?_quant$|_Q[248]$|_quantized$|_QuantizeLinear_Input$|/MatMulAddFusion.*$")
"""What ONNX Runtime's tools append to the names of nodes and values."""

_MIN_LIKENESS = 0.9
_COMPARED_WEIGHTS = 4096


def pair_layers(layers: Sequence[QuantizedLayer], reference: Model) -> dict[QuantizedLayer, Node]:
    """Find each layer's node in the float model, by the names of nodes and results, or else by weights."""
    named: dict[str, list[Node]] = {}
    for node in reference.graph.all_nodes():
        for name in filter(None, (node.name, *(value.name for value in node.outputs))):
            named.setdefault(name, []).append(node)
    pairs: dict[QuantizedLayer, Node] = {}
    taken: set[Node] = set()
    for layer in layers:
        candidates = (x for name in _names(layer) for node in named.get(name, ()) for x in _upstream(node))
        if found := next((x for x in candidates if x not in taken and _can_be(layer, x)), None):
            pairs[layer] = found
            taken.add(found)
    free = [
        layer for layer in find_layers(reference) if layer.node not in taken and layer.node.is_op(*LAYER_OPS)
    ]
    for layer in layers:
        if layer not in pairs and (alike := _most_alike(layer, free)):
            pairs[layer] = alike.node
            free.remove(alike)
    return pairs


def float_weight(layer: QuantizedLayer, original: Layer) -> Array:
    """The original's weight, laid out as the quantized layer reads its own."""
    weight = original.weight.numpy().T if _is_flipped(layer, original.node) else original.weight.numpy()
    ratio = original.node.attrs.get("alpha", 1) / layer.attrs.get("alpha", 1)
    return weight if ratio == 1 else weight * np.float32(ratio)


def weight_shape(layer: QuantizedLayer, original: Layer) -> tuple[int, ...]:
    return original.weight.shape[::-1] if _is_flipped(layer, original.node) else original.weight.shape


def _is_flipped(layer: QuantizedLayer, original: Node) -> bool:
    flag = "transB" if layer.weight_index else "transA"
    return bool(layer.attrs.get(flag)) != bool(original.attrs.get(flag))


def _names(layer: QuantizedLayer) -> Iterator[str]:
    nodes = [layer.node, *tail_of(layer)]
    for name in (layer.node.name, *(node.output.name for node in nodes), *(node.name for node in nodes[1:])):
        yield from (name, _SUFFIXES.sub("", name))


def _upstream(node: Node) -> Iterator[Node]:
    """A layer that has absorbed its bias or its activation may have taken the name of either."""
    yield node
    for absorbed in (("Relu", "Clip"), ("Add",)):
        makers = [x.producer for x in node.inputs if x and x.const is None]
        if node.is_op(*absorbed) and len(makers) == 1 and makers[0] is not None:
            node = makers[0]
            yield node


def _can_be(layer: QuantizedLayer, node: Node) -> bool:
    kin = {"Gemm": "MatMul"}
    if node.op.domain or kin.get(layer.op, layer.op) != kin.get(node.op.name, node.op.name):
        return False
    if layer.weight is None:
        return layer.op not in LAYER_OPS or layer_of(node) is None
    if layer.op == "Gather":
        return node.input(0).const is not None
    if (found := layer_of(node)) is None or found.weight.index != layer.weight_index:
        return False
    return layer.weight.shape in (None, weight_shape(layer, found))


def _most_alike(layer: QuantizedLayer, free: Sequence[Layer]) -> Layer | None:
    candidates = [x for x in free if _can_be(layer, x.node)]
    if not candidates or layer.weight is None or (own := layer.weight.numpy()) is None:
        return None
    scores = {
        x: likeness(own, float_weight(layer, x)) for x in candidates if weight_shape(layer, x) == own.shape
    }
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= _MIN_LIKENESS else None


def likeness(first: Array, second: Array) -> float:
    """The cosine between two weights, from a sample of their elements."""
    places = np.random.default_rng(0).integers(first.size, size=_COMPARED_WEIGHTS)
    a, b = (x[np.unravel_index(places, x.shape)].astype(np.float64) for x in (first, second))
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), np.finfo(float).tiny))
