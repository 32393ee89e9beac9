"""TensorFlow Lite's debug models, whose probes are NumericVerify operators."""

import numpy as np

from graphq.dialects.tflite import tensor_qparams
from graphq.formats.tflite import tensor_places
from graphq.ir import Model, Node, Type
from graphq.numerics import QParams
from graphq.passes.probes.references import ReferenceKind
from graphq.passes.probes.tflite import NUMERIC_VERIFY, LiteReferences


def insert_numeric_verify(model: Model, reference: Model | None, kind: ReferenceKind) -> bool:
    """Add a NUMERIC_VERIFY after each operator with a quantized result, as TensorFlow's converter does."""
    from flatbuffers import flexbuffers

    graph, changed = model.graph, False
    places = tensor_places(graph)
    attrs = {"options": bytes(flexbuffers.Dumps({"log_if_failed": False, "tolerance": 5.0}))}
    for probe in LiteReferences(model, reference).attach([kind]):
        result, float_reference = probe.layer.node.output, probe.pairs[kind][1]
        if (qparams := tensor_qparams(result)) and qparams.per_tensor:
            diffs = graph.add(NUMERIC_VERIFY, [result, float_reference], attrs).output
            diffs.declared = Type(np.dtype(np.float32), result.shape)
            diffs.relabel(graph.context.fresh_name(f"NumericVerify/{result.name}:{places[result]}"))
            changed = True
    return changed


def verifiers(model: Model) -> dict[Node, QParams]:
    """Each NUMERIC_VERIFY node, with the qparams of the value that it checks."""
    nodes = (node for node in model.graph.nodes if node.op == NUMERIC_VERIFY)
    return {node: qparams for node in nodes if (qparams := tensor_qparams(node.input(0)))}
