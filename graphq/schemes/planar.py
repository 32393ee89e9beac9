"""8-bit weights for a one-dimensional convolution that runs as a two-dimensional one of height 1.

ONNX Runtime has its fast float kernels, with blocks of channels, for two dimensions only.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from graphq.ir import LazyTensor, Tensor
from graphq.layers import Conv, Layer, layer_of
from graphq.rewrite import Builder
from graphq.schemes.base import Candidate, Context, Group, Reason, register_scheme
from graphq.schemes.survey import Survey, input_shape
from graphq.schemes.weights import EightBitWeights, FittedWeights


@register_scheme
class PlanarWeights(EightBitWeights):
    name = "weights-2d"
    steps = {"auto": 0}

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        layers, context = survey.group.layers, survey.context
        if not all(map(_can_lift, layers)) or context.settings.target.keeps_qdq:
            return
        reorders = []  # into blocks of channels, and back
        for layer in layers:
            shape = input_shape(layer, context)
            reorders += [math.prod(shape), layer.positions(shape) * layer.weight.channels]
        for proposal in super().propose(survey):
            if isinstance(proposal, Candidate):
                yield replace(proposal, timed_as=self.name, extra_operators=reorders)

    def emit(self, group: Group, fitted: FittedWeights, context: Context) -> None:
        weights, layers = {}, []
        for layer in group.layers:
            weight = fitted.weights[layer.weight.stored.name]
            layers.append(self._lift(layer))
            weights[layers[-1].weight.stored.name] = replace(weight, values=_with_height(weight.values))
        super().emit(Group(tuple(layers)), replace(fitted, weights=weights), context)

    def _lift(self, layer: Layer) -> Layer:
        node, name, b = layer.node, layer.node.name, Builder(layer.node, self.name)
        attrs = dict(node.attrs)
        attrs |= {key: [1, *attrs[key]] for key in attrs.keys() & {"dilations", "kernel_shape", "strides"}}
        if "pads" in attrs:
            attrs["pads"] = [0, attrs["pads"][0], 0, attrs["pads"][1]]
        weight = b.constant(_with_height(layer.weight.tensor), hint=f"{layer.weight.stored.name}/2d")
        planar = b.node("Conv", b.Unsqueeze(layer.input, [2]), weight, *node.inputs[2:], **attrs)
        squeezed = b.node("Squeeze", planar.output, [2])
        b.replace(node.outputs, squeezed.outputs)
        if squeezed.name == name:  # the layer keeps its name
            squeezed.name, planar.name = planar.name, name
        lifted = layer_of(planar)
        assert lifted is not None
        return lifted


def _can_lift(layer: Layer) -> bool:
    weight = layer.weight
    is_plain = weight.operand is weight.stored and weight.is_private and weight.stored.dtype == "float32"
    return isinstance(layer, Conv) and len(weight.shape) == 3 and is_plain


def _with_height(tensor: Tensor) -> Tensor:
    channels, inputs, width = tensor.shape
    return LazyTensor(tensor.dtype, (channels, inputs, 1, width), lambda: tensor.numpy()[:, :, None])
