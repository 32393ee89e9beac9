"""Which tensors get a fake quantizer, and under what name. Nothing here edits the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import dirname, join

import numpy as np

from graphq.ir import Model, Node, Value
from graphq.passes.training.layers import ADDS, PRODUCTS, RECTIFIERS, Layer, find_layers
from graphq.passes.training.quantizers import is_one_of, is_quantized, readers, unquantized

_ARITHMETIC = (*ADDS, "Mul")
_KEEP_QPARAMS = "BatchToSpaceND", "Flatten", "Identity", "Max", "MaxPool", "Reshape", "SpaceToBatchND"


@dataclass(frozen=True)
class Site:
    value: Value
    scope: str
    """The name under which the quantizer's nodes go."""
    owner: Node
    """The layer that reads a weight, or the node that gives an activation."""
    is_weight: bool = False
    start: tuple[float, float] = (-6, 6)
    """The range before any training."""


def find_sites(model: Model) -> list[Site]:
    """The places for quantizers, in running order, and without the tensors that are quantized already."""
    layers = find_layers(model)
    sites = [site for layer in layers for site in _layer_sites(layer)]
    sites += _arithmetic_sites(model, layers, {site.value for site in sites if not site.is_weight})
    unique: dict[Value, Site] = {}
    for site in sites:
        if is_float32(site.value) and not is_quantized(site.value):
            unique.setdefault(site.value, site)
    return list(unique.values())


def is_float32(value: Value) -> bool:
    """A type that cannot be inferred is taken to be float32."""
    return value.dtype is None or value.dtype == np.float32


def _layer_sites(layer: Layer) -> Iterator[Site]:
    product, residual, activation = layer.product, layer.residual, layer.activation
    context = dirname(product.label)
    yield Site(layer.weight, join(context, "weights_quant"), product, is_weight=True)
    if residual is not None:
        yield Site(layer.biased, join(context, "conv_quant"), product)
        context = dirname(context)
        if activation is None:
            yield Site(residual.output, join(context, "add_quant"), residual)
            return
    following = readers(layer.result)
    if activation or layer.has_bias or any(is_one_of(node, *PRODUCTS) for node in following):
        yield Site(layer.result, join(context, "act_quant"), activation or product, start=(0, 6))
    for add in _bypasses(layer):
        if not any(is_one_of(node, *RECTIFIERS) for node in readers(add.output)):
            yield Site(add.output, join(dirname(add.label), "post_activation_bypass_quant"), add)


def _bypasses(layer: Layer) -> list[Node]:
    """The adds that read the layer's activation."""
    return [node for node in readers(layer.result) if is_one_of(node, *ADDS)] if layer.activation else []


def _arithmetic_sites(model: Model, layers: list[Layer], quantized: set[Value]) -> Iterator[Site]:
    """The other adds and multiplies that a quantized activation flows into."""
    claimed = {add for layer in layers for add in (layer.residual, *_bypasses(layer))}
    reached = set(quantized)
    for node in model.graph.all_nodes():
        is_arithmetic = is_one_of(node, *_ARITHMETIC)
        if not is_arithmetic and not is_one_of(node, *_KEEP_QPARAMS):
            continue
        # The nodes that track a range read the tensor from before its quantizer, and are not its readers.
        operands = map(unquantized, node.dependencies if is_arithmetic else [node.input(0)])
        if not any(value in reached and _flows_into(value, node) for value in operands):
            continue
        reached.add(node.output)
        following = readers(node.output)
        rectified = len(following) == 1 and is_one_of(following[0], *RECTIFIERS)
        if is_arithmetic and node not in claimed and not rectified:
            yield Site(node.output, f"{node.label}/activation_{node.op.name}_quant", node)


def _flows_into(value: Value, node: Node) -> bool:
    return node.graph is not value.graph or node in readers(value)
