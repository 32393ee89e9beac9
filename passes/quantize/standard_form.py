"""Layers that only a float kernel runs, as the Conv, Gemm or MatMul that integer kernels take."""

from collections.abc import Collection
from dataclasses import dataclass

from graphq.ir import Model, Node
from graphq.layers import find_layers
from graphq.pipeline import Pass
from graphq.rewrite import Builder


@dataclass
class StandardizeLayers(Pass):
    """Replace each layer that has a `standard_form` with it, unless it is `spared`."""

    spared: Collection[Node] = ()

    def apply(self, model: Model) -> bool:
        changed = False
        while self._sweep(model):  # one form may lead to another, as from a FusedGemm to a left weight
            changed = True
        return changed

    def _sweep(self, model: Model) -> bool:
        changed = False
        for layer in find_layers(model):
            b = Builder(layer.node, self.name)
            if layer.node not in self.spared and (result := layer.standard_form(b)) is not None:
                b.replace(layer.node.outputs[:1], [result])
                changed = True
        return changed
