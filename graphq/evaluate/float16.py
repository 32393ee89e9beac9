"""Making ONNX Runtime's CPU kernels round and overflow as float16 hardware does."""

import numpy as np
import onnx

from graphq.dialects import Trait, has_trait
from graphq.ir import Model, Op, Value

_MIN_OPSET_WITH_SEQUENCES = 11


def round_to_float16(model: Model) -> bool:
    """Store each computed float16 value in a sequence and read it back. Says whether there was any.

    The runtime computes float16 operators in float32, and drops the casts between them.
    It cannot widen a sequence, so every result is rounded.
    """
    if model.opsets.get("", 0) < _MIN_OPSET_WITH_SEQUENCES:
        return False
    results = [x for node in model.graph.all_nodes() for x in node.outputs if _is_computed_float16(x)]
    for value in results:
        graph = value.graph
        stored = graph.add(Op("", "SequenceConstruct"), [value])
        rounded = graph.add(Op("", "SequenceAt"), [stored.output, graph.constant(np.int64(0))]).output
        rounded.declared = value.type
        graph.replace(value, rounded, sparing=[stored])
    return bool(results)


def mentions_float16(model: Model) -> bool:
    """Whether any input, constant or cast is float16. This infers no types, and so is quick."""
    casts = (node.attrs.get("to") for node in model.graph.all_nodes() if node.is_op("Cast"))
    leaves = (x for graph in model.graph.graphs() for x in (*graph.inputs, *graph.constants))
    return onnx.TensorProto.FLOAT16 in casts or any(x.dtype == np.float16 for x in leaves)


def _is_computed_float16(value: Value) -> bool:
    """Values beside a quantizer are spared, so that the runtime fuses what it would in a deployment."""
    node = value.producer
    if node is None or not value.users or has_trait(node.op, Trait.MOVES_DATA):
        return False
    is_quantized = node.is_op("DequantizeLinear") or any(x.is_op("QuantizeLinear") for x in value.users)
    return not is_quantized and value.dtype == np.float16
