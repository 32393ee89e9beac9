"""Putting fake quantizers with learned ranges into a GraphDef or an ONNX model."""

import warnings
from dataclasses import dataclass

from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.formats.samples import SampleSource
from graphq.ir import Model, Value
from graphq.numerics import LOSSY
from graphq.numerics.fake_quant import BIT_WIDTHS
from graphq.passes.prepare import Inline, UpgradeOpset, fold_batch_norm
from graphq.passes.training import onnx
from graphq.passes.training.batch_norm import FoldTrainableBatchNorm, warn_of_batch_statistics
from graphq.passes.training.graphdef import FakeQuantNodes
from graphq.passes.training.layers import PRODUCTS, before_reads, find_layers
from graphq.passes.training.placement import Site, find_sites, is_float32
from graphq.passes.training.quantizers import FAKE_QUANT, is_one_of
from graphq.passes.training.scopes import Rerouting, Scope
from graphq.pipeline import Pass, register, run_pass

_OPTIMIZERS = "Apply", "ResourceApply", "ResourceSparseApply", "SparseApply"
_ONNX_TRAINING = "ai.onnx.preview.training"


def refuse_optimizers(model: Model) -> None:
    for node in model.graph.all_nodes():
        domain, name = node.op
        if domain == _ONNX_TRAINING or (domain == DOMAIN and name.startswith(_OPTIMIZERS)):
            raise InputError(
                f"the graph already has the optimizer op {name} ({node.label!r}), whose gradients "
                "would miss the quantizers; rewrite the graph before adding the optimizer"
            )


def check_settings(delay: int, **widths: int) -> None:
    for name, bits in widths.items():
        if not isinstance(bits, int) or bits not in BIT_WIDTHS:
            raise InputError(f"{name} must be from {BIT_WIDTHS[0]} to {BIT_WIDTHS[-1]}, not {bits!r}")
    _check_steps("delay", delay)


def _check_steps(name: str, steps: int) -> None:
    if not isinstance(steps, int) or steps < 0:
        raise InputError(f"{name} must be a number of steps, not {steps!r}")


@register
@dataclass
class InsertFakeQuant(Pass):
    """Fake-quantize each layer's weights and results, so that the model runs with quantization error.

    Batch norm is folded first. In a GraphDef the ranges are variables, which a `training` graph updates
    and any other only reads; evaluation number `delay` is the first that is quantized, and number
    `freeze_bn_delay` the first in which batch norm uses its moving statistics and leaves them as they are.
    An ONNX model gets Q/DQ pairs, with ranges averaged over `data` or else those of each batch. `scope`
    limits the edit to the nodes under that name.
    """

    keeps = LOSSY

    training: bool = True
    weight_bits: int = 8
    activation_bits: int = 8
    symmetric: bool = False
    delay: int = 0
    scope: str = ""
    data: SampleSource | None = None
    freeze_bn_delay: int | None = None

    def __post_init__(self) -> None:
        if self.freeze_bn_delay is not None:
            _check_steps("freeze_bn_delay", self.freeze_bn_delay)
        check_settings(self.delay, weight_bits=self.weight_bits, activation_bits=self.activation_bits)

    def apply(self, model: Model) -> bool:
        refuse_optimizers(model)
        if model.format == "graphdef" and self.data is not None:
            raise InputError("a GraphDef learns its ranges in training, so it takes no data")
        prefix = self.scope and self.scope.removesuffix("/") + "/"
        folding = (
            [Inline(), fold_batch_norm()]
            if model.format == "onnx"
            else [FoldTrainableBatchNorm(prefix, self.freeze_bn_delay)]
        )
        changed = [run_pass(step, model) for step in folding]
        warn_of_batch_statistics(model, prefix)
        _warn_of_unquantized_layers(model, prefix)

        def sites() -> list[Site]:
            return [site for site in find_sites(model) if site.owner.label.startswith(prefix)]

        if not (found := sites()):
            return any(changed)
        if model.format == "graphdef":
            self._insert_nodes(model, found)
        else:
            upgraded = run_pass(UpgradeOpset(onnx.opset_for(max(map(self._bits, found)))), model)
            self._insert_pairs(model, sites() if upgraded else found)
        return True

    def _bits(self, site: Site) -> int:
        return self.weight_bits if site.is_weight else self.activation_bits

    def _insert_nodes(self, model: Model, sites: list[Site]) -> None:
        nodes = FakeQuantNodes(model.graph, self.training)
        for site in sites:
            scope = Scope.for_quantizer(site.value, site.scope, DOMAIN, site.owner)
            readers = Rerouting(site.value)
            readers.to(nodes.learned(scope, site, self._bits(site), self.symmetric, self.delay))
        nodes.finish()

    def _insert_pairs(self, model: Model, sites: list[Site]) -> None:
        """Stored weights come first, so that the other ranges are measured with them quantized."""
        computed = [site for site in sites if site.value.const is None]
        for site in sites:
            if site.value.const is not None:
                weight = site.value.numpy()
                self._insert_pair(site, [(float(weight.min(initial=0)), float(weight.max(initial=0)))])
        measured = {} if self.data is None else onnx.measure(model, [x.value for x in computed], self.data)
        for site in computed:
            self._insert_pair(site, measured.get(site.value))

    def _insert_pair(self, site: Site, extremes: onnx.Extremes | None) -> None:
        x, options = site.value, (self._bits(site), site.is_weight, self.symmetric)
        scope, readers = Scope.for_quantizer(x, site.scope, "", site.owner), Rerouting(x)
        if extremes:
            readers.to(onnx.averaged_pair(scope, x, extremes, *options))
        else:
            readers.to(onnx.tracking_pair(scope, x, *options))


def _is_under_control_flow(weight: Value) -> bool:
    """Whether the weight comes through an Enter or a Switch, or is a Const that waits for one."""
    return is_one_of(before_reads(weight).producer, "Const", "Enter", "RefEnter", "RefSwitch", "Switch")


def _warn_of_unquantized_layers(model: Model, prefix: str) -> None:
    """Leaving a graph as it is, in silence, would look like success."""
    layers = [layer for layer in find_layers(model) if layer.product.label.startswith(prefix)]
    products = [x for x in model.graph.all_nodes() if is_one_of(x, *PRODUCTS) and x.label.startswith(prefix)]
    controlled = [x for x in products if _is_under_control_flow(x.input(1))]
    other_types = [layer.product for layer in layers if not is_float32(layer.weight)]
    for reason, nodes in (("inside a loop or a branch", controlled), ("that are not float32", other_types)):
        if nodes:
            names = ", ".join(node.label for node in nodes)
            warnings.warn(f"layers {reason} are not fake-quantized: {names}", stacklevel=1)
    if not layers and not any(is_one_of(x, *FAKE_QUANT, "QuantizeLinear") for x in model.graph.all_nodes()):
        where = f" under {prefix!r}" if prefix else ""
        warnings.warn(f"nothing is fake-quantized: no layer{where} has stored weights", stacklevel=1)
