"""Fusing a decoder before it is quantized. Starting its operators is much of a step of decoding."""

from dataclasses import dataclass

from graphq.formats.samples.language import Language
from graphq.ir import Model, Node
from graphq.passes.fuse import fuse_attention, fuse_rotary
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.simplify import optimize
from graphq.passes.speed import MergeProducts
from graphq.pipeline import PassManager
from graphq.protos.recipe_pb2 import Target
from graphq.recipe import Settings

_FUSED_OPSETS = 23, 24
"""Those in which ONNX Runtime has a kernel for Attention."""


def fuses(model: Model, settings: Settings) -> bool:
    """Whether this is a decoder with a cache, for ONNX Runtime on a CPU."""
    is_on_cpu = settings.target.spec.operators == Target.QDQ_WHERE_FUSED and settings.mode != "float16"
    return is_on_cpu and settings.recipe.fuse and Language.of_decoder(model) is not None


def fuse_decoder(model: Model, settings: Settings) -> Model:
    """A copy of a prepared model. A product that the recipe names is merged with no other."""
    model = model.copy()
    if model.opsets.get("", 0) <= max(_FUSED_OPSETS):
        PassManager([UpgradeOpset(min(_FUSED_OPSETS)), fuse_rotary(), fuse_attention(), optimize()]).apply(
            model
        )
    model.make_names_unique()
    PassManager([_MergeUnnamed(settings)]).apply(model)
    return model


@dataclass
class _MergeUnnamed(MergeProducts):
    settings: Settings

    def takes(self, node: Node) -> bool:
        return not any(x.name and self.settings.matches(x, node) for x in self.settings.recipe.layers)
