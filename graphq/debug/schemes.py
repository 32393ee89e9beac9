"""Which of the planner's schemes a layer has, in a model from any tool."""

from typing import NamedTuple

from graphq.dialects import standard_name
from graphq.dialects.tflite import DEQUANTIZE, DOMAIN, tensor_qparams
from graphq.ir import Node
from graphq.layers import LAYER_OPS, token_scaled
from graphq.passes.probes.references import Probe


class Treatment(NamedTuple):
    """A scheme, with the options that can be told from a graph."""

    scheme: str
    per_token: bool = False
    smoothed: bool = False

    def __str__(self) -> str:
        options = ["per token"] * self.per_token + ["SmoothQuant"] * self.smoothed
        return ", ".join([self.scheme, *options])


def treatment_of(probe: Probe) -> Treatment | None:
    """How a layer was quantized. None for an operator without a weight."""
    layer = probe.layer
    weights = [layer.weight] if layer.weight else [x for x in layer.operands if x and x.stored]
    if not (weights := [x for x in weights if x.is_quantized]):
        return None
    if layer.node.op.domain == DOMAIN:
        return Treatment(_scheme_in_litert(layer.node))
    if not (inputs := [x for x in layer.inputs if x.quantized]):
        return Treatment("weights4" if weights[0].bits <= 4 else "weights")
    quantizer = inputs[0].quantizer
    per_token = quantizer is not None and token_scaled(quantizer.input(0)) is not None
    scheme = "dynamic" if per_token or inputs[0].qparams is None else "static"
    return Treatment(scheme, per_token, probe.input_is_rescaled and layer.op != "Conv")


def _scheme_in_litert(node: Node) -> str:
    """An operator there reads a quantized weight itself, unless it computes in float."""
    if tensor_qparams(node.output):
        is_table = node.op.name == "GATHER" and all(user.op == DEQUANTIZE for user in node.output.users)
        return "weights" if is_table else "static"
    is_hybrid = standard_name(node.op) in LAYER_OPS and any(map(tensor_qparams, node.dependencies))
    return "dynamic" if is_hybrid else "weights"
