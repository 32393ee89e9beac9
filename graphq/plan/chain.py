"""The values that stay integers from one convolution to the next.

A convolution gets the fastest integer kernel only if its result is quantized, and a network of them is
fast only if the additions and pools between them are too. Matrix products give float results, so
that a transformer's masks, softmax inputs and residual stream are never quantized.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphq.calibrate.layers import Layer, find_layers
from graphq.ir import Model, Node, Value
from graphq.plan.recipe import Settings

_MOSTLY = 0.75
_COMBINING = ("Add", "Concat", "AveragePool")
_SELECTING = ("MaxPool", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


def integer_chain(model: Model, layers: Sequence[Layer], settings: Settings) -> dict[Value, Value]:
    """Each value that all its readers get on a grid, and the value whose range sets that grid."""
    chain = _between(model, layers, settings) if settings.target.quantize_results else _shortcuts(layers)
    if settings.recipe.integer_io:
        outputs = model.graph.outputs_by_name().items()
        integers = (x for name, x in outputs if name not in settings.recipe.float_outputs)
        chain = {x: x for x in (*model.graph.inputs, *integers) if _needs_grid(x)} | chain
    return chain


def result_maker(value: Value) -> Node | None:
    """The node under whose name a recipe fixes the value's range: a Relu or Clip counts as part of it."""
    if (activation := value.made_by("Relu", "Clip")) is not None:
        return activation.input(0).producer or activation
    return value.producer


def _needs_grid(value: Value) -> bool:
    """Whether an input or output is a float that some node makes or reads, with no quantizer yet.

    An input that is returned as it is has one name for both ends, and so can have no node between them.
    """
    in_use = value.producer is not None or (bool(value.users) and not value.is_output)
    has_grid = _is_quantized(value) or value.made_by("DequantizeLinear") is not None
    return value.dtype == np.float32 and in_use and not has_grid


def _between(model: Model, layers: Sequence[Layer], settings: Settings) -> dict[Value, Value]:
    readers = {layer.node for layer in layers}
    convolutions = {layer.node for layer in layers if layer.is_conv}
    results: dict[Node, dict[Value, Value]] = {}
    on_grid: dict[Value, Value] = {}
    for node in model.graph.all_nodes():
        if node in convolutions or _continues(node, _COMBINING, node.inputs, on_grid, settings):
            source = _after_activation(node.output)
            # A symmetric grid has negative codes, so there the activation must stay.
            result = node.output if settings[node].activations.symmetric else source
            if not _is_quantized(source):
                results[node] = {result: source}
        elif _continues(node, _SELECTING, node.inputs[:1], on_grid, settings):
            outputs = node.outputs if node.is_op("Split") else node.outputs[:1]
            results[node] = dict.fromkeys(outputs, on_grid[node.input(0)])
        on_grid |= results.get(node, {})
    # Quantizing a result that no later layer reads would only add error.
    chain: dict[Value, Value] = {}
    always = set() if _is_mostly_products(model) else convolutions
    for node, values in reversed(results.items()):
        if node in always or _any_user(values, readers.__contains__):
            readers.add(node)
            chain |= values
    return dict(reversed(chain.items()))


def _is_mostly_products(model: Model) -> bool:
    """Then the few convolutions can afford a slower kernel, which gives the residual stream floats."""
    sizes = [(math.prod(x.shape), x.is_linear and (x.input.rank or 0) > 2) for x in find_layers(model)]
    return sum(size for size, on_tokens in sizes if on_tokens) > _MOSTLY * sum(size for size, _ in sizes)


def _continues(
    node: Node,
    ops: Sequence[str],
    inputs: Sequence[Value | None],
    on_grid: dict[Value, Value],
    settings: Settings,
) -> bool:
    return node.is_op(*ops) and all(x in on_grid for x in inputs) and not settings[node].exclude


def _after_activation(value: Value) -> Value:
    """A quantizer's saturation can stand in for a Relu, or for a Clip around zero."""
    user = value.sole_user
    if user is None or not user.is_op("Relu", "Clip") or user.input(0) is not value:
        return value
    bounds = (user.optional_input(1), 1), (user.optional_input(2), -1)
    spans_zero = all(x is None or (x.const is not None and sign * x.numpy() <= 0) for x, sign in bounds)
    return user.output if spans_zero else value


def _is_quantized(value: Value) -> bool:
    return _any_user([value], lambda user: user.is_op("QuantizeLinear"))


def _any_user(values: Iterable[Value], test: Callable[[Node], bool]) -> bool:
    return any(test(user) for value in values for user in value.users)


def _shortcuts(layers: Sequence[Layer]) -> dict[Value, Value]:
    """Kernels with float results can fuse a residual addition if its other operand is quantized."""
    convolutions = {layer.node for layer in layers if layer.is_conv}

    def is_residual(node: Node) -> bool:
        return node.is_op("Add") and any(x is not None and x.producer in convolutions for x in node.inputs)

    inputs = (
        layer.input for layer in layers if layer.is_conv and not layer.input.made_by("DequantizeLinear")
    )
    return {value: value for value in inputs if not value.is_output and _any_user([value], is_residual)}
