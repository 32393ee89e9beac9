"""One row of the debugger's table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphq.debug.interface import find_interface
from graphq.debug.kernels import (
    Kernel,
    could_saturate,
    find_kernels,
    is_integer_op,
    make_activations_unsigned,
)
from graphq.debug.meters import LayerMeter, Shares
from graphq.debug.schemes import treatment_of
from graphq.dialects.tflite import DOMAIN, STANDARD_NAMES
from graphq.ir import Model
from graphq.layers import LAYER_OPS
from graphq.passes.probes.layers import find_quantized_layers
from graphq.passes.probes.references import ReferenceKind, attach_references
from graphq.progress import progress
from graphq.runtime import Feed
from graphq.runtime.taps import open_taps


@dataclass(frozen=True)
class LayerFinding:
    """An SQNR is None if no sample reached the layer, or the float model has no value to compare with."""

    name: str
    op: str
    own_sqnr_db: float | None
    """The local error, of the layer's weights, quantizers and kernel, without what reaches it."""
    accumulated_sqnr_db: float | None
    """Against the same place in the float model."""
    shares: Shares
    kernel: Kernel | None
    scheme: str | None = None
    """The planner's name for how it runs. None for an operator without a weight."""

    @property
    def is_product(self) -> bool:
        """Whether it is a convolution or a matrix product."""
        return STANDARD_NAMES.get(self.op, self.op) in LAYER_OPS

    @classmethod
    def of(cls, meter: LayerMeter, kernel: Kernel | None) -> LayerFinding:
        own, accumulated = (error.sqnr if error.count else None for error in (meter.own, meter.accumulated))
        probe = meter.probe
        named = probe.layer.node if probe.layer.node.op.domain == DOMAIN else probe.original
        op = named.op.name if named else probe.layer.op
        scheme = treatment.scheme if (treatment := treatment_of(probe)) else None
        return cls(probe.name, op, own, accumulated, meter.shares, kernel, scheme)


class Survey(NamedTuple):
    layers: list[LayerFinding]
    unpaired: list[str]
    meters: list[LayerMeter]
    """What was measured of each of the layers."""


def survey_layers(
    reference: Model, quantized: Model, samples: Sequence[Feed], provider: str | None
) -> Survey:
    model = quantized.copy()
    model.make_names_unique()
    found = find_quantized_layers(model)
    kernels = {layer.node: kernel for layer, kernel in find_kernels(model, found, provider).items()}
    known = {layer.node for layer in found}
    opaque = [
        node.label for node in model.graph.all_nodes() if is_integer_op(node.op.name) and node not in known
    ]
    interface = find_interface(model, reference)
    make_activations_unsigned(x for x in found if x.node in kernels and kernels[x.node].is_integer)
    probes, unpaired = attach_references(model, reference, list(ReferenceKind))
    meters = []
    for probe in probes:
        if probe.layer.node not in known:  # it only shifts between int8 and uint8
            continue
        kernel = kernels.get(probe.layer.node)
        meters.append(
            LayerMeter(probe, (kernel is None or kernel.is_integer) and could_saturate(probe.layer))
        )
    if meters and samples:
        names = [name for meter in meters for name in meter.names]
        session = open_taps(model, names, provider=provider, optimize=True)
        for feed in progress(samples, "Measuring layers"):
            values = session.run(interface.encode(feed))
            for meter in meters:
                meter.add(values)
            del values  # before the next sample's are made
    layers = [LayerFinding.of(meter, kernels.get(meter.probe.layer.node)) for meter in meters]
    return Survey(layers, [layer.node.label for layer in unpaired] + opaque, meters)
