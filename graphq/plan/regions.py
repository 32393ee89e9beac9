"""Integer regions: the values that stay quantized from one convolution to the next.

A convolution gets the fastest integer kernel only if its result is quantized, and a network of them is
fast only if the additions and pools between them are too. Matrix products give float results, so
that a transformer's masks, softmax inputs and residual stream are never quantized.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphq.dialects import Trait, attribute, node_traits
from graphq.ir import Model, Node, Value
from graphq.layers import LAYER_OPS, Conv, Layer, Linear, find_layers
from graphq.plan.tflite_regions import quantized_values
from graphq.recipe import Settings
from graphq.schemes.activations import GATES, has_fused_kernel
from graphq.schemes.ranges import after_activation

_MOSTLY = 0.75
_COMBINING = ("Add", "Concat", "AveragePool")
_FUSED = (*GATES, "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid")
"""Only ONNX Runtime's own kernels make these worth their rounding."""

_SELECTING = ("MaxPool", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


def integer_regions(model: Model, layers: Sequence[Layer], settings: Settings) -> dict[Value, Value]:
    """Each value that all its readers get quantized, with the value whose range sets its qparams."""
    if model.format == "tflite":
        return {value: value for value in quantized_values(model, layers, settings)}
    region = (
        _between(model, layers, settings) if settings.target.spec.quantize_results else _shortcuts(layers)
    )
    if settings.recipe.integer_io:
        outputs = model.graph.outputs_by_name().items()
        integers = (x for name, x in outputs if name not in settings.recipe.float_outputs)
        region = {x: x for x in (*model.graph.inputs, *integers) if _needs_quantizer(x)} | region
    return region


def _needs_quantizer(value: Value) -> bool:
    """Whether an input or output is a float that some node makes or reads, with no quantizer yet.

    An input that is returned as it is has one name for both ends, and so can have no node between them.
    """
    in_use = value.producer is not None or (bool(value.users) and not value.is_output)
    has_quantizer = _is_quantized(value) or value.made_by("DequantizeLinear") is not None
    return value.dtype == np.float32 and in_use and not has_quantizer


def _between(model: Model, layers: Sequence[Layer], settings: Settings) -> dict[Value, Value]:
    readers = {layer.node for layer in layers}
    convolutions = {layer.node for layer in layers if isinstance(layer, Conv)}
    results: dict[Node, dict[Value, Value]] = {}
    quantized: dict[Value, Value] = {}
    for node in model.graph.all_nodes():
        computing = _FUSED if node.is_op(*_FUSED) and has_fused_kernel(node, settings) else _COMBINING
        if node in convolutions or _continues(node, computing, node.inputs, quantized, settings):
            source = after_activation(node.output)
            # A symmetric range has negative values, so there the activation must stay.
            result = node.output if settings[node].activations.symmetric else source
            if not _is_quantized(source):
                results[node] = {result: source}
        elif _continues(node, _selecting(node), node.inputs[:1], quantized, settings):
            outputs = node.outputs if node.is_op("Split") else node.outputs[:1]
            results[node] = dict.fromkeys(outputs, quantized[node.input(0)])
        quantized |= results.get(node, {})
    # Quantizing a result that no later layer reads would only add error.
    region: dict[Value, Value] = {}
    always = set() if is_mostly_products(model) else convolutions
    for node, values in reversed(results.items()):
        if node in always or _any_user(values, readers.__contains__):
            readers.add(node)
            region |= values
    return dict(reversed(region.items()))


def _selecting(node: Node) -> Sequence[str]:
    """The operators whose results are some of their operand's values. Only some kinds of Resize are."""
    if not node.is_op("Resize") or Trait.CHANNELS_FIRST_ONLY in node_traits(node):
        return _SELECTING
    extrapolates = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    return ("Resize",) if attribute(node, "mode") == "nearest" and not extrapolates else ()


def is_mostly_products(model: Model) -> bool:
    """Then the few convolutions can afford a slower kernel, which gives the residual stream floats."""
    layers = (layer for layer in find_layers(model) if layer.node.is_op(*LAYER_OPS))
    sizes = [(x.weight.tensor.size, isinstance(x, Linear) and (x.input.rank or 0) > 2) for x in layers]
    return sum(size for size, on_tokens in sizes if on_tokens) > _MOSTLY * sum(size for size, _ in sizes)


def _continues(
    node: Node,
    ops: Sequence[str],
    inputs: Sequence[Value | None],
    quantized: dict[Value, Value],
    settings: Settings,
) -> bool:
    return node.is_op(*ops) and all(x in quantized for x in inputs) and not settings[node].exclude


def _is_quantized(value: Value) -> bool:
    return _any_user([value], lambda user: user.is_op("QuantizeLinear"))


def _any_user(values: Iterable[Value], test: Callable[[Node], bool]) -> bool:
    return any(test(user) for value in values for user in value.users)


def _shortcuts(layers: Sequence[Layer]) -> dict[Value, Value]:
    """Kernels with float results can fuse a residual addition if its other operand is quantized."""
    convolutions = {layer.node for layer in layers if isinstance(layer, Conv)}

    def is_residual(node: Node) -> bool:
        return node.is_op("Add") and any(x is not None and x.producer in convolutions for x in node.inputs)

    inputs = (
        layer.input
        for layer in layers
        if isinstance(layer, Conv) and not layer.input.made_by("DequantizeLinear")
    )
    return {value: value for value in inputs if not value.is_output and _any_user([value], is_residual)}
