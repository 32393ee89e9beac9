"""The quantized layers of a model, in whichever form a tool has written them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.qdq import qparams_of
from graphq.ir import Array, Model, Node, Value
from graphq.layers import LAYER_OPS, token_scaled
from graphq.passes.probes.operands import Operand, contents, has_quantized_type, stored_behind
from graphq.passes.probes.packed import unpacked_weight
from graphq.passes.probes.ports import recorded_input_qparams
from graphq.schemes.activations import UNIT

_TWO, _ONE = (0, 3), (0,)
_INTEGER_OPS = {
    "QLinearConv": ("Conv", _TWO, 6, 8),
    "QLinearMatMul": ("MatMul", _TWO, 6, None),
    "QGemm": ("Gemm", _TWO, 7, 6),
    "QLinearAdd": ("Add", _TWO, 6, None),
    "QLinearMul": ("Mul", _TWO, 6, None),
    "QLinearAveragePool": ("AveragePool", _ONE, 3, None),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", _ONE, 3, None),
    "QLinearLeakyRelu": ("LeakyRelu", _ONE, 3, None),
    "QLinearSigmoid": ("Sigmoid", _ONE, 3, None),
    "QLinearSoftmax": ("Softmax", _ONE, 3, None),
    "QLinearConcat": ("Concat", None, 0, None),
}
"""The float operator, and the positions of the quantized operands, the result's scale and the bias."""

_PRODUCTS = (*LAYER_OPS, "ConvInteger", "MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


@dataclass(frozen=True, eq=False)
class QuantizedLayer:
    """An operator with a quantized operand or result. An activation before its quantizer belongs to it."""

    node: Node
    op: str
    """The float operator that it stands for."""
    attrs: Mapping[str, Any]
    operands: tuple[Operand | None, ...]
    result: Operand
    added_bias: Operand | None = None
    """What an Add after the operator adds, which `result` includes."""
    activation: Node | None = None
    finishing: tuple[Node, ...] = ()
    """The nodes between a product and the quantizer of `result`, if there is more than a bias."""

    @property
    def weight_index(self) -> int | None:
        positions = (1, 0) if self.op in LAYER_OPS else (0,) if self.op == "Gather" else ()
        return next((i for i in positions if (x := self.operands[i]) and x.stored is not None), None)

    @property
    def weight(self) -> Operand | None:
        return None if self.weight_index is None else self.operands[self.weight_index]

    @property
    def inputs(self) -> list[Operand]:
        """The operands that depend on the sample."""
        return [x for x in self.operands if x is not None and x.stored is None]


def find_quantized_layers(model: Model) -> list[QuantizedLayer]:
    """The quantized layers in running order, those of subgraphs last."""
    layers, claimed = [], set()
    input_scales = {value: qparams.scale for value, qparams in recorded_input_qparams(model).items()}
    for node in model.graph.all_nodes():
        if node in claimed or node.is_op(*_QUANTIZERS) or not node.outputs or node.subgraphs:
            continue
        if node.op.name in _INTEGER_OPS:
            layer = _from_integer_op(node)
        elif node.is_op("MatMulInteger", "ConvInteger"):
            layer = _from_sums(node, input_scales)
        elif node.op.name == "MatMulNBits":
            layer = _from_packed(node)
        elif node.is_op("Gather") and has_quantized_type(node.input(0)) and stored_behind(node.input(0)):
            layer = _from_lookup(node)
        else:
            layer = _from_float_op(node)
        if layer is not None:
            layers.append(layer)
            claimed.update(tail_of(layer))
    return layers


def _from_float_op(node: Node) -> QuantizedLayer | None:
    if node.op.domain or all(x is None or stored_behind(x) for x in node.inputs):
        return None
    operands = tuple(Operand(x) if x else None for x in node.inputs)
    layer = QuantizedLayer(node, node.op.name, node.attrs, operands, Operand(node.output))
    quantized = [x for x in operands if x and x.is_quantized]
    if node.is_op(*LAYER_OPS):
        if _is_unscaled(node.input(1)):
            return _from_scaled_result(node)
        layer = _completed(layer)
        has_float_weight = layer.weight is not None and not layer.weight.is_quantized
        return layer if quantized and not has_float_weight else None
    layer = _completed(layer)
    if any(x.stored is not None for x in quantized):
        return layer
    if layer.result.quantized is None or not node.output.name:
        return None
    if _prepares_an_input(layer):
        return None
    if quantized:
        only_selects = has_trait(node.op, Trait.MOVES_DATA) or node.is_op("MaxPool")
        return None if only_selects and quantized[0].qparams == layer.result.qparams else layer
    return None if _feeds_a_product(layer.result.value) else layer


def _prepares_an_input(layer: QuantizedLayer) -> bool:
    """Whether it scales or shifts a product's input, whose quantizer is then the product's."""
    has_float_constant = any(x and x.stored for x in layer.operands)
    is_transform = token_scaled(layer.node.output) or (layer.op in ("Add", "Mul") and has_float_constant)
    return bool(is_transform) and _feeds_a_product(layer.result.value)


def _is_unscaled(weight: Value) -> bool:
    """Whether it is stored integers that have only been cast to floats."""
    while node := weight.made_by("Cast", "Transpose"):
        weight = node.input(0)
    return weight.const is not None and has_quantized_type(weight)


def _from_scaled_result(node: Node) -> QuantizedLayer | None:
    """A float operator on a weight's integers, whose result a Mul or a BatchNormalization brings to scale."""
    scaling, bias = node.output.sole_user, None
    if scaling is None or not scaling.is_op("Mul", "BatchNormalization"):
        return None
    scale = contents(scaling.input(scaling.input(0) is node.output))
    if scaling.is_op("BatchNormalization"):
        mean, variance = map(contents, (scaling.input(3), scaling.input(4)))
        if scale is None or mean is None or variance is None or mean.any():
            return None
        scale, bias = (
            scale / np.sqrt(variance + scaling.attrs.get("epsilon", 1e-5)),
            Operand(scaling.input(2)),
        )
    if scale is None or len(node.inputs) > 2:
        return None
    weight = Operand(node.input(1), scale.astype(np.float32), axis=_channel_axis(node.op.name, node.attrs))
    operands = Operand(node.input(0)), weight
    return _completed(QuantizedLayer(node, node.op.name, node.attrs, operands, Operand(scaling.output), bias))


def _from_packed(node: Node) -> QuantizedLayer | None:
    if (weight := unpacked_weight(node)) is None:
        return None
    operands = Operand(node.input(0)), Operand(node.input(1), unpacked=weight)
    bias = None if node.optional_input(5) is None else Operand(node.input(5))
    return _completed(QuantizedLayer(node, "MatMul", {}, operands, Operand(node.output), bias))


def _from_integer_op(node: Node) -> QuantizedLayer | None:
    op, starts, result_at, bias_at = _INTEGER_OPS[node.op.name]
    if node.attrs.get("channels_last"):
        return None
    attrs = {name: x for name, x in node.attrs.items() if name not in ("channels_last", "opset")}
    operands = [
        Operand(node.input(at), node.input(at + 1), node.optional_input(at + 2), _channel_axis(op, attrs))
        for at in starts or range(2, len(node.inputs), 3)
    ]
    if bias_at and (bias := node.optional_input(bias_at)) is not None:
        image, kernel = operands[0].qparams, operands[1].qparams
        if image is None or kernel is None:
            return None
        operands.append(Operand(bias, np.asarray(image.scale * kernel.scale), axis=0))
    result = Operand(node.output, node.optional_input(result_at), node.optional_input(result_at + 1))
    return QuantizedLayer(node, op, attrs, tuple(operands), result)


def _from_sums(node: Node, input_scales: Mapping[Value, Array]) -> QuantizedLayer | None:
    """A product of integers, which a Mul then brings to scale."""
    op, sums = node.op.name.removesuffix("Integer"), node.output
    if (cast := sums.sole_user) is not None and cast.is_op("Cast"):
        sums = cast.output
    if (scaling := sums.sole_user) is None or not scaling.is_op("Mul"):
        return None
    factor = scaling.input(scaling.input(0) is sums)
    if (x_scale := _scale_of(node.input(0), input_scales)) is None:
        return None
    if (scale := _share(factor, x_scale)) is None:
        return None
    left = Operand(node.input(0), x_scale, node.optional_input(2))
    right = Operand(node.input(1), scale, node.optional_input(3), _channel_axis(op, {}))
    return _completed(QuantizedLayer(node, op, node.attrs, (left, right), Operand(scaling.output)))


def _scale_of(quantized: Value, input_scales: Mapping[Value, Array]) -> Value | Array | None:
    while (node := quantized.producer) and (has_trait(node.op, Trait.MOVES_DATA) or node.is_op("MaxPool")):
        quantized = node.input(0)
    if node is None:
        return input_scales.get(quantized)
    if node.op.name in _INTEGER_OPS:
        return node.optional_input(_INTEGER_OPS[node.op.name][2])
    if node.is_op("DynamicQuantizeLinear"):
        return node.outputs[1]
    return node.input(1) if node.is_op("QuantizeLinear") else None


def _share(both: Value, first: Value | Array) -> Value | Array | None:
    """The second of two scales, given their product."""
    if isinstance(first, Value) and (product := both.made_by("Mul")) and first in product.inputs:
        return product.input(product.input(0) is first)
    whole = contents(both)
    part = contents(first) if isinstance(first, Value) else first
    if whole is None or part is None or part.size != 1:
        return None
    return np.asarray((whole / part).squeeze(), np.float32)


def _from_lookup(node: Node) -> QuantizedLayer | None:
    """Quantized rows, which are dequantized after they have been looked up."""
    rows = node.output
    if not any(user.is_op("Cast", "DequantizeLinear") for user in rows.users):
        return None
    while (user := rows.sole_user) is not None and _decodes_rows(user, rows):
        rows = user.output
    operands = Operand(node.input(0)), Operand(node.input(1))
    layer = QuantizedLayer(node, "Gather", node.attrs, operands, Operand(rows))
    # Rows that are never scaled are a table's zero points.
    return layer if any(x.is_op("DequantizeLinear", "Mul") for x in tail_of(layer)) else None


def _decodes_rows(node: Node, rows: Value) -> bool:
    if node.is_op("Mul", "Sub") and node.input(0) is rows:
        return node.input(1).rank != 0 and not rows.made_by("DequantizeLinear")
    return node.is_op("Cast", "DequantizeLinear")


def _completed(layer: QuantizedLayer) -> QuantizedLayer:
    """The layer with the bias, the activation and the quantizer that follow the operator."""
    value = layer.result.value
    lacks_bias = layer.op in LAYER_OPS and len(layer.operands) == 2 and not layer.added_bias
    if lacks_bias and (added := bias_added_to(value)):
        value = added[0].output
        layer = replace(layer, result=Operand(value), added_bias=Operand(added[1]))
    finishing = finishing_nodes(value) if layer.op in ("Gemm", "MatMul") else ()
    value = finishing[-1].output if finishing else value
    activation = activation_of(value)
    for user in (activation.output if activation else value).users:
        if user.is_op("QuantizeLinear") and _owns(user) and (qparams := qparams_of(user)) is not None:
            # The DequantizeLinear, not the quantizer, says what the integers stand for.
            decoders = (x for x in user.output.users if x.is_op("DequantizeLinear"))
            decoder = next((x for x in decoders if not any(map(is_hard_gate, x.output.users))), user)
            quantized = Operand(user.output, decoder.input(1), decoder.optional_input(2), qparams.axis)
            return replace(layer, result=quantized, activation=activation, finishing=finishing)
    return layer


def is_hard_gate(node: Node) -> bool:
    """Whether it is a HardSigmoid in integers, whose slope is in its operand's scale."""
    quantizer = node.output.sole_user if node.is_op("Add") and stored_behind(node.input(1)) else None
    return quantizer is not None and quantizer.is_op("QuantizeLinear") and qparams_of(quantizer) == UNIT


def finishing_nodes(value: Value) -> tuple[Node, ...]:
    """The nodes after a product that scale its tokens back, and add its bias and its outlier channels."""
    nodes = []
    while (user := value.sole_user) is not None and user.is_op("Add", "Mul"):
        other = user.input(user.input(0) is value)
        side = other.made_by("MatMul") if user.is_op("Add") else None
        adds_outliers = side is not None and side.input(0).made_by("Gather") is not None
        scales_back = user.is_op("Mul") and other.made_by("Max") is not None
        if not (bias_added_to(value) or adds_outliers or scales_back):
            break
        nodes.append(user)
        value = user.output
    return tuple(nodes)


def _owns(quantizer: Node) -> bool:
    """Whether a quantizer belongs to the layer before it. It does not if others read the floats too."""
    value = quantizer.input(0)
    return not value.is_output and all(user.is_op("QuantizeLinear", "Shape") for user in value.users)


def bias_added_to(value: Value) -> tuple[Node, Value] | None:
    """The Add that alone reads a value, and the stored vector that it adds."""
    if (user := value.sole_user) is None or not user.is_op("Add"):
        return None
    bias = user.input(user.input(0) is value)
    stored = stored_behind(bias)
    is_vector = stored and stored.const and stored.const.size == max(stored.const.shape, default=1)
    return (user, bias) if is_vector else None


def activation_of(value: Value) -> Node | None:
    user = value.sole_user
    if user is None or not user.is_op("Relu", "Clip") or user.input(0) is not value:
        return None
    return user if all(x is None or x.const is not None for x in user.inputs[1:]) else None


def _feeds_a_product(quantized: Value) -> bool:
    readers = [
        reader
        for user in quantized.users
        for reader in (user.output.users if user.is_op("DequantizeLinear") else [user])
    ]
    return any(reader.op.name in _PRODUCTS for reader in readers)


def tail_of(layer: QuantizedLayer) -> list[Node]:
    """The nodes after the operator that belong to its layer."""
    nodes, value = [], layer.node.output
    while value is not layer.result.value and (user := value.sole_user) is not None:
        nodes.append(user)
        value = user.output
    return nodes


def _channel_axis(op: str, attrs: Mapping[str, Any]) -> int:
    return 0 if op == "Conv" or attrs.get("transB") else 1
