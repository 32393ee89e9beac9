"""The rows of the debugger's table, for a TensorFlow Lite model."""

from collections.abc import Sequence

import numpy as np

from graphq.debug.interface import find_interface
from graphq.debug.kernels import Kernel
from graphq.debug.layers import LayerFinding, Survey
from graphq.debug.meters import LayerMeter
from graphq.dialects.tflite import tensor_qparams
from graphq.ir import Array, Model, Node, Value
from graphq.passes.probes.references import ReferenceKind
from graphq.passes.probes.tflite import LiteReferences, is_quantized
from graphq.progress import progress
from graphq.runtime import Feed
from graphq.runtime.taps import open_taps


def survey_tflite(reference: Model, quantized: Model, samples: Sequence[Feed]) -> Survey:
    model = quantized.copy()
    references = LiteReferences(model, reference)
    # The float model runs by itself, and its values join the others under names of their own.
    joined: dict[str, tuple[str, Array | float]] = {}

    def join(original: Value, factor: Array | float = 1) -> Value:
        value = Value(model.graph, model.graph.context.fresh_name("float"))
        joined[value.name] = original.name, factor
        return value

    meters = []
    for probe in references.attach([ReferenceKind.EXACT, ReferenceKind.LOCAL, ReferenceKind.SIMULATED]):
        actual, original, parts = probe.pairs[ReferenceKind.LOCAL][0], probe.original, []
        if actual.dtype != np.float32:
            continue
        if original is not None:
            expected = join(original.output, references.factors.get(probe.layer.node.output, 1))
            probe.pairs[ReferenceKind.ACCUMULATED] = actual, expected
            if probe.layer.op == "Concat":
                parts = [join(x) for x in original.dependencies if x.const is None]
        meters.append(LayerMeter(probe, can_saturate=False, parts=parts))
    if meters and samples:
        names = [name for meter in meters for name in meter.names if name not in joined]
        session, interface = open_taps(model, names, optimize=True), find_interface(quantized, reference)
        in_float = open_taps(reference, [name for name, _ in joined.values()], optimize=True)
        for feed in progress(samples, "Measuring layers"):
            values, floats = session.run(interface.encode(feed)), in_float.run(feed)
            values |= {name: floats[original] * factor for name, (original, factor) in joined.items()}
            for meter in meters:
                meter.add(values)
    layers = [LayerFinding.of(meter, _kernel(meter.probe.layer.node)) for meter in meters]
    # The values in other subgraphs cannot be read, so their layers are only named.
    inner = [node for node in model.graph.all_nodes() if not node.graph.is_main and is_quantized(node)]
    return Survey(layers, [node.label for node in (*references.unpaired, *inner)], meters)


def _kernel(node: Node) -> Kernel:
    return Kernel(node.op.name, any(map(tensor_qparams, node.dependencies)))
