"""A scale for each token, in standard operators."""

import numpy as np

from graphq.calibrate.layers import Layer
from graphq.passes.fidelity.balancing import BalancingPass
from graphq.passes.quantize.layer_edits import put_after, set_operand
from graphq.pipeline import register
from graphq.plan import Balance, TokenScale
from graphq.rewrite import Builder
from graphq.rewrite.editing import stage


@register
class ScaleTokens(BalancingPass):
    """Divide each row of a matrix product's input by its own maximum, and multiply the result back.

    One grid then serves loud and quiet tokens alike, whatever else is in the batch. With `data` it
    is done where a few tokens dominate; without, everywhere, and the inputs need no calibration.
    With move-outliers, what it chooses keeps within the recipe's max_overhead.
    """

    def _carry_out(self, balance: Balance, layers: dict[str, Layer]) -> bool:
        forms = [(form.layers, form.tokens) for form in balance.forms if form.tokens is not None]
        for names, tokens in forms:
            self._scale([layers[name] for name in names], tokens)
        return bool(forms)

    def _scale(self, site: list[Layer], tokens: TokenScale) -> None:
        x = site[0].input
        b = Builder(site[0].node, self.name)
        peak = stage(b, "ReduceMax", b.Abs(x) if tokens.magnitudes else x, axes=[-1]).output
        scale = b.Max(peak, np.float32(tokens.floor))
        scaled = b.Div(x, scale)
        for layer in site:
            node = layer.node
            set_operand(b, node, 0, scaled)
            after = Builder(node, self.name)
            result = after.Mul(node.output, scale)
            if (bias := node.optional_input(2)) is not None:
                result = after.Add(result, bias)
                node.graph.set_inputs(node, node.inputs[:2])
            put_after(after, node.output, result)
