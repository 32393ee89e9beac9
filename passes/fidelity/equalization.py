"""Evening out the channels between convolutions."""

import numpy as np

from graphq.calibrate.layers import Layer
from graphq.ir import Array
from graphq.passes.fidelity.balancing import BalancingPass
from graphq.passes.quantize.layer_edits import edit_weight, refreshed, scale_inputs, set_operand
from graphq.pipeline import register
from graphq.plan import Balance
from graphq.rewrite import Builder


@register
class EqualizeChannels(BalancingPass):
    """Even out the channels between convolutions, where the samples in `data` show that it pays.

    The convolutions that make a channel divide by a scale, and those that read it multiply by it.
    It passes through Relu, pools and residual additions, and adds no operator.
    """

    def _carry_out(self, balance: Balance, layers: dict[str, Layer]) -> bool:
        for equalization in balance.equalizations:
            for name in equalization.producers:
                self._divide_outputs(refreshed(layers[name]), equalization.scale.astype(np.float32))
            for name in equalization.readers:
                scale_inputs(refreshed(layers[name]), equalization.scale, self.name)
        return bool(balance.equalizations)

    def _divide_outputs(self, layer: Layer, scale: Array) -> None:
        by_output = scale.reshape(-1, *[1] * (len(layer.shape) - 1))
        edit_weight(layer, lambda weight: weight / by_output, self.name)
        if (bias := layer.node.optional_input(2)) is not None:
            b = Builder(layer.node, self.name)
            set_operand(b, layer.node, 2, b.constant(bias.numpy() / scale, hint=f"{layer.name}/bias"))
