"""The rows of the debugger's table, for a TensorFlow Lite model."""

from collections.abc import Sequence

import numpy as np

from graphq.debug.interface import find_interface
from graphq.debug.kernels import Kernel
from graphq.debug.layers import LayerFinding, Survey
from graphq.debug.meters import LayerMeter
from graphq.dialects.tflite import tensor_qparams
from graphq.ir import Model, Value
from graphq.passes.probes.tflite import LiteTwins
from graphq.passes.probes.twins import Twin
from graphq.progress import progress
from graphq.runtime import Feed
from graphq.runtime.taps import open_taps


def survey_tflite(reference: Model, quantized: Model, samples: Sequence[Feed]) -> Survey:
    model = quantized.copy()
    twins = LiteTwins(model, reference)
    probes = twins.attach([Twin.EXACT, Twin.LOCAL, Twin.SIMULATED])
    meters = [LayerMeter(x, can_saturate=False) for x in probes if x.pairs[Twin.LOCAL][0].dtype == np.float32]
    names = [name for meter in meters for name in meter.names]
    # The float model runs by itself, and its values join the others under names of their own.
    joined = {}
    for probe in (meter.probe for meter in meters):
        if probe.original is not None:
            expected = Value(model.graph, model.graph.context.fresh_name("float"))
            probe.pairs[Twin.ACCUMULATED] = probe.pairs[Twin.LOCAL][0], expected
            joined[expected.name] = probe.original.output.name, twins.factors.get(probe.layer.node.output, 1)
    if meters and samples:
        session, interface = open_taps(model, names, optimize=True), find_interface(quantized, reference)
        in_float = open_taps(reference, [name for name, _ in joined.values()], optimize=True)
        for feed in progress(samples, "Measuring layers"):
            values, floats = session.run(interface.encode(feed)), in_float.run(feed)
            values |= {name: floats[original] * factor for name, (original, factor) in joined.items()}
            for meter in meters:
                meter.add(values)
    return Survey(list(map(_finding, meters)), [node.label for node in twins.unpaired], meters)


def _finding(meter: LayerMeter) -> LayerFinding:
    own, accumulated = (error.sqnr if error.count else None for error in (meter.own, meter.accumulated))
    node = meter.probe.layer.node
    kernel = Kernel(node.op.name, any(map(tensor_qparams, node.dependencies)))
    return LayerFinding(meter.probe.name, node.op.name, own, accumulated, meter.shares, kernel)
