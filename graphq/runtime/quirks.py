"""Where a runtime computes something other than what the graph says."""

import numpy as np
import onnx

from graphq.ir import Model, Op, Type

_IDENTITY = Op("", "Identity")


def has_halves(model: Model) -> bool:
    """Whether the model computes in float16. This infers no type, so it costs little on a large model."""
    leaves = (value for graph in model.graph.graphs() for value in graph.leaves)
    return any(value.dtype == np.float16 for value in leaves) or any(
        node.attrs.get("to") == onnx.TensorProto.FLOAT16 for node in model.graph.all_nodes()
    )


def rounding_every_half(model: Model) -> Model:
    """A model on which ONNX Runtime rounds each float16 result, as hardware with that type does.

    Left to itself it computes a whole chain in float32, which hides an overflow in the middle. It takes
    a lone Identity into such a chain, but not two in a row.
    """
    if model.format != "onnx" or not has_halves(model):
        return model
    rounding = model.copy()
    halves = [x for node in rounding.graph.all_nodes() for x in node.outputs if x.dtype == np.float16]
    for value in halves:
        if value.name and value.users:
            first = value.graph.add(_IDENTITY, [value])
            second = value.graph.add(_IDENTITY, [first.output])
            second.output.declared = Type(value.dtype)
            value.graph.replace(value, second.output, sparing=[first])
    return rounding


def overflows_the_reference(model: Model) -> bool:
    """Whether `onnx.reference` errs on large values: it quantizes by way of int32, and has Gemm in floats."""
    return any(node.is_op("QuantizeLinear", "Gemm") for node in model.graph.all_nodes())
