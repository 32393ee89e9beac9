"""Fusing a decoder before it is quantized. Starting its operators is much of a step of decoding."""

from collections.abc import Callable
from dataclasses import dataclass

from graphq.formats.samples.language import Language
from graphq.ir import Model, Node
from graphq.passes.fuse import fuse_attention, fuse_rotary
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.simplify import optimize
from graphq.passes.speed import MergeProducts
from graphq.pipeline import PassManager, run_pass
from graphq.protos.recipe_pb2 import Target
from graphq.recipe import Settings

ATTENTION_OPSETS = 23, 24
"""The opsets in which ONNX Runtime has a kernel for Attention."""


def fuses(model: Model, settings: Settings) -> bool:
    """Whether this is a decoder with a cache, for ONNX Runtime on a CPU."""
    is_on_cpu = settings.target.spec.operators == Target.QDQ_WHERE_FUSED and settings.mode != "float16"
    return is_on_cpu and settings.recipe.fuse and Language.of_decoder(model) is not None


def fuse_decoder(model: Model, stays_apart: Callable[[Node], bool]) -> Model:
    """A copy of a prepared model. The products that stay apart are merged with no other."""
    model, fusions = (
        model.copy(),
        [UpgradeOpset(min(ATTENTION_OPSETS)), fuse_rotary(), fuse_attention(), optimize()],
    )
    if model.opsets.get("", 0) <= max(ATTENTION_OPSETS):
        PassManager(fusions).apply(model)
    model.make_names_unique()
    run_pass(_MergeSome(stays_apart), model)
    return model


def fuse_like(model: Model, quantized: Model) -> Model:
    """A prepared model, fused if and as its quantized form has been."""
    names = {node.label for node in quantized.graph.all_nodes()}
    merged = {part for name in names if "+" in name for part in name.split("+")}

    def stays_apart(node: Node) -> bool:
        return node.label not in merged

    if Language.of_decoder(model) is not None and quantized.opsets.get("", 0) >= min(ATTENTION_OPSETS):
        return fuse_decoder(model, stays_apart)
    return PassManager([_MergeSome(stays_apart)]).run(model) if merged else model


@dataclass
class _MergeSome(MergeProducts):
    stays_apart: Callable[[Node], bool]

    def takes(self, node: Node) -> bool:
        return not self.stays_apart(node)
