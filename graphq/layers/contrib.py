"""The com.microsoft operators into which ONNX Runtime's optimizer fuses layers."""

from graphq.ir import Node
from graphq.layers.base import Layer, WeightView, register_layer


@register_layer
class FusedLayer(Layer):
    ops = tuple(f"com.microsoft.{x}" for x in ("Attention", "FusedConv", "FusedGemm", "FusedMatMul"))

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        channels_first = node.op.name == "FusedConv" or node.attrs.get("transB")
        weight = WeightView.at(node, 1, 0 if channels_first else -1)
        return None if weight is None else cls(node, (weight,))

    @property
    def input_axis(self) -> int | None:
        return 1 - self.weight.channel_axis if len(self.weight.shape) == 2 else None
