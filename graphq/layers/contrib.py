"""The com.microsoft operators into which ONNX Runtime's optimizer fuses layers.

Each has a standard form, which the runtime fuses again as it loads a model in which the layer stays in float.
"""

import numpy as np
import onnx

from graphq.ir import Node, Value
from graphq.layers.base import Layer, WeightView, register_layer
from graphq.layers.products import swapped
from graphq.rewrite import Builder

_DOMAIN = "com.microsoft"
_ACTIVATION = "activation"
_MASK, _PAST, _SCORE_BIAS = 3, 4, 5
_SHARED_BY_ATTENTIONS = {"mask_filter_value", "num_heads", "scale", "unidirectional"}


class _Fused(Layer):
    @classmethod
    def match(cls, node: Node) -> Layer | None:
        channels_first = node.op.name == "FusedConv" or node.attrs.get("transB")
        weight = WeightView.at(node, 1, 0 if channels_first else -1)
        return None if weight is None else cls(node, (weight,))

    @property
    def input_axis(self) -> int | None:
        return 1 - self.weight.channel_axis if len(self.weight.shape) == 2 else None

    def without_activation(self, b: Builder, op: str) -> Value:
        attrs = {name: attr for name, attr in self.node.attrs.items() if not name.startswith(_ACTIVATION)}
        return b.node(op, *self.node.inputs[:3], **attrs).output


@register_layer
class FusedConv(_Fused):
    ops = (f"{_DOMAIN}.FusedConv",)

    def standard_form(self, b: Builder) -> Value | None:
        result, attrs = self.without_activation(b, "Conv"), self.node.attrs
        if (residual := self.node.optional_input(3)) is not None:
            result = b.Add(result, residual)
        activation, parameters = attrs.get(_ACTIVATION), attrs.get("activation_params", ())
        if activation == "Clip":
            return b.Clip(result, *np.array(parameters, self.weight.operand.dtype))
        named = dict(zip(("alpha", "beta"), parameters, strict=False))
        return b.node(activation, result, **named).output if activation else result


@register_layer
class FusedGemm(_Fused):
    ops = (f"{_DOMAIN}.FusedGemm",)

    def standard_form(self, b: Builder) -> Value | None:
        attrs, prefix = self.node.attrs, f"{_ACTIVATION}_"
        if (activation := attrs.get(_ACTIVATION, "")) and not onnx.defs.has(activation, b.opset):
            return None
        if activation and onnx.defs.get_schema(activation, b.opset).deprecated:
            return None
        result = self.without_activation(b, "Gemm")
        named = {name.removeprefix(prefix): x for name, x in attrs.items() if name.startswith(prefix)}
        return b.node(activation, result, **named).output if activation else result


@register_layer
class FusedMatMul(_Fused):
    ops = (f"{_DOMAIN}.FusedMatMul",)

    def standard_form(self, b: Builder) -> Value | None:
        x, weight, attrs = self.input, self.weight.operand, self.node.attrs
        if attrs.get("transBatchA") or attrs.get("transBatchB") or weight.rank != 2:
            return None
        if attrs.get("transA") and (x.rank or 0) < 2:
            return None
        operands = (
            swapped(b, y) if attrs.get(f"trans{side}") else y for side, y in (("A", x), ("B", weight))
        )
        product, alpha = b.MatMul(*operands), attrs.get("alpha", 1)
        return product if alpha == 1 else b.Mul(product, np.array(alpha, weight.dtype))


@register_layer
class Attention(_Fused):
    ops = (f"{_DOMAIN}.Attention",)

    def standard_form(self, b: Builder) -> Value | None:
        """A MatMul and a MultiHeadAttention. Unlike QAttention, that allows a scale for each token."""
        node = self.node
        mask, attrs = node.optional_input(_MASK), {name: x for name, x in node.attrs.items() if x != 0}
        widths = attrs.pop("qkv_hidden_sizes", [self.weight.channels // 3] * 3)
        has_cache = node.optional_input(_PAST) is not None or any(x.name for x in node.outputs[1:])
        if has_cache or attrs.keys() - _SHARED_BY_ATTENTIONS or (mask is not None and mask.rank != 2):
            return None
        if mask is not None and mask.shape and mask.shape[1] == 1:
            return None  # only Attention broadcasts it
        parts = b.node("Split", b.MatMul(self.input, self.weight.operand), list(widths), outputs=3, axis=-1)
        rest = node.optional_input(2), mask, node.optional_input(_SCORE_BIAS)
        return b[_DOMAIN].MultiHeadAttention(*parts.outputs, *rest, **attrs)
