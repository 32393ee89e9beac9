"""Layers as training sees them: a product with weights, then a bias, a residual add and an activation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from posixpath import basename, dirname

from graphq.ir import Model, Node, Value
from graphq.passes.training.quantizers import is_one_of, readers, unquantized

PRODUCTS = "Conv", "Conv2D", "ConvTranspose", "DepthwiseConv2dNative", "Gemm", "MatMul"
VARIABLES = "VarHandleOp", "Variable", "VariableV2"
ADDS = "Add", "AddV2"
RECTIFIERS = "Clip", "Relu", "Relu6"
FUSED_BATCH_NORMS = "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"
BATCH_NORMS = (*FUSED_BATCH_NORMS, "BatchNormWithGlobalNormalization", "BatchNormalization")

BATCH_STATISTICS = "batch_statistics"
"""The scope of a layer's copy that runs only to give a folded batch norm its statistics."""
CORRECTION = "correction_mult"
"""The node that turns a result folded with the moving variance into one with the batch's."""
USE_MOVING = "use_moving_statistics"
"""The node that says whether a folded batch norm is frozen."""

_DERIVE_PARAMETERS = (
    *("Cast", "ExpandDims", "Identity", "ReadVariableOp", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
    *(*ADDS, "Div", "Mul", "Neg", "RealDiv", "Rsqrt", "Sqrt", "Sub"),
)


class Parameters:
    """The constants and variables of a model, and what plain arithmetic makes of them."""

    def __init__(self, model: Model) -> None:
        # The graph of a tf.function takes the handles of its variables as inputs.
        self._computed = {x for x in model.graph.inputs if x.dtype is not None and x.dtype.hasobject}
        for node in model.graph.all_nodes():
            derived = is_one_of(node, *_DERIVE_PARAMETERS) and all(x in self for x in node.dependencies)
            if derived or is_one_of(node, *VARIABLES):
                self._computed.add(node.output)

    def __contains__(self, value: Value) -> bool:
        value = unquantized(value)
        return value.const is not None or value.default is not None or value in self._computed


@dataclass(frozen=True)
class Layer:
    product: Node
    biased: Value
    """The result after any bias and batch norm."""
    has_bias: bool
    residual: Node | None
    activation: Node | None

    @property
    def weight(self) -> Value:
        return self.product.input(1)

    @property
    def result(self) -> Value:
        last = self.activation or self.residual
        return self.biased if last is None else last.output


def find_layers(model: Model) -> list[Layer]:
    parameters = Parameters(model)
    return [_layer(node, parameters) for node in model.graph.all_nodes() if is_layer(node, parameters)]


def is_layer(node: Node, parameters: Parameters) -> bool:
    is_copy = basename(dirname(node.label)) == BATCH_STATISTICS
    return is_one_of(node, *PRODUCTS) and node.input(1) in parameters and not is_copy


def is_named(node: Node | None, name: str) -> bool:
    """Whether the node has this name, in any scope, and with any suffix that keeps it apart from another."""
    return node is not None and basename(node.label).startswith(name)


def before_reads(value: Value) -> Value:
    """The variable, or other tensor, that this value is a plain copy of."""
    while value.producer is not None and is_one_of(value.producer, "Identity", "ReadVariableOp"):
        value = value.producer.input(0)
    return value


def other_operand(node: Node, value: Value) -> Value:
    return node.input(1 if unquantized(node.input(0)) is value else 0)


def is_normalizing(scale: Value) -> bool:
    """Whether it is rsqrt(variance), or that times a gain: the factor of a batch norm that is spelt out."""
    factors = scale.producer.dependencies if scale.producer and is_one_of(scale.producer, "Mul") else [scale]
    return scale.rank in (1, None) and any(is_one_of(x.producer, "Rsqrt") for x in factors)


def _layer(product: Node, parameters: Parameters) -> Layer:
    def shifts(node: Node, value: Value) -> bool:
        if is_one_of(node, "BiasAdd", *BATCH_NORMS):
            return unquantized(node.input(0)) is value
        if is_one_of(node, "Mul"):
            return is_named(node, CORRECTION) or is_normalizing(other_operand(node, value))
        if not is_one_of(node, *ADDS):
            return False
        bias = other_operand(node, value)
        by_channel = sum(size != 1 for size in bias.shape or ()) <= 1
        return is_one_of(value.producer, "Mul") or (bias in parameters and by_channel)

    biased = unbiased = product.output
    if found := _following(biased, lambda node, _: is_one_of(node, "BatchToSpaceND")):  # a dilated Conv2D
        biased = unbiased = found.output
    while found := _following(biased, shifts):
        biased = found.output
    residual = _following(biased, lambda node, _: is_one_of(node, *ADDS))
    summed = biased if residual is None else residual.output
    activation = _following(summed, lambda node, _: is_one_of(node, *RECTIFIERS))
    activation = activation or _following(summed, lambda node, _: is_one_of(node, "Identity"))
    has_bias = biased is not unbiased or product.optional_input(2) is not None
    return Layer(product, biased, has_bias, residual, activation)


def _following(value: Value, wanted: Callable[[Node, Value], bool]) -> Node | None:
    """The first such reader of the value, or of an Identity that alone reads it."""
    while True:
        nodes = readers(value)
        found = next((node for node in nodes if wanted(node, value)), None)
        if found is not None or len(nodes) != 1 or not is_one_of(nodes[0], "Identity"):
            return found
        value = nodes[0].output
