"""Moving outlier channels from a matrix product's input into its weight."""

import numpy as np

from graphq.calibrate.layers import Layer
from graphq.ir import Array, Node
from graphq.passes.fidelity.balancing import BalancingPass
from graphq.passes.quantize.layer_edits import add_to_bias, put_after, refreshed, scale_inputs, set_operand
from graphq.pipeline import register
from graphq.plan import Balance, InputForm
from graphq.plan.norm_gains import foldable_gain
from graphq.rewrite import Builder


@register
class MoveOutliers(BalancingPass):
    """Move outlier channels into the weights of matrix products, where `data` shows that it pays.

    xW = ((x - shift) / scale)(scale * W) + shift W. The strength is searched for each layer. The
    input's side is folded into a normalization that makes it, if nothing else reads that. The few
    channels that are extreme in both input and weight go round the product, in a small one in float.
    With scale-tokens, it keeps within the recipe's max_overhead.
    """

    def _carry_out(self, balance: Balance, layers: dict[str, Layer]) -> bool:
        forms = [form for form in balance.forms if form.scale is not None or form.shift is not None]
        for form in forms:
            site = [layers[name] for name in form.layers]
            self._move(site, form)
            if form.float_channels:
                self._bypass([refreshed(layer) for layer in site], list(form.float_channels))
        return bool(forms)

    def _move(self, site: list[Layer], form: InputForm) -> None:
        for layer in site:
            if form.shift is not None:
                add_to_bias(layer, form.shift @ layer.to_matrices(layer.weight())[0], self.name)
            if form.scale is not None:
                scale_inputs(layer, form.scale, self.name)
        factor = np.float32(1) if form.scale is None else 1 / form.scale
        offset = None if form.shift is None else -form.shift * factor
        value, readers = site[0].input, [layer.node for layer in site]
        if (gain := foldable_gain(value, readers)) is not None:
            self._fold(gain, np.asarray(factor), offset)
            return
        b = Builder(readers[0], self.name)
        if form.scale is not None:
            value = b.Mul(value, factor.astype(np.float32))
        if offset is not None:
            value = b.Add(value, offset.astype(np.float32))
        for reader in readers:
            set_operand(b, reader, 0, value)

    def _bypass(self, site: list[Layer], channels: list[int]) -> None:
        """Their scale has made these channels too small for the quantizer to notice, but not for a float."""
        b = Builder(site[0].node, self.name)
        picked = b.Gather(site[0].input, np.array(channels), axis=-1)
        b.commit(picked)
        for layer in site:
            matrix = layer.to_matrices(layer.weight())[0]
            result = (layer.bias or (layer.node,))[0].output
            b = Builder(layer.node, self.name)
            total = b.Add(result, b.MatMul(picked, matrix[channels]))
            # ONNX Runtime 1.28 would fuse the Add into a normalization whose variance a large mean ruins.
            is_normalized = any(user.is_op("LayerNormalization", "ReduceMean") for user in result.users)
            put_after(b, result, b.Sum(total) if is_normalized else total)
            kept = np.ones(len(matrix))
            kept[channels] = 0
            scale_inputs(layer, kept, self.name)

    def _fold(
        self, places: tuple[tuple[Node, int], tuple[Node, int]], factor: Array, offset: Array | None
    ) -> None:
        for (node, index), addend in zip(places, (None, offset), strict=True):
            old = node.input(index)
            contents = old.numpy() * factor + (0 if addend is None else addend)
            b = Builder(node, self.name)
            set_operand(b, node, index, b.constant(contents.astype(np.float32), hint=f"{old.name}/balanced"))
