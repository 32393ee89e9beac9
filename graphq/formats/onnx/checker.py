"""What ONNX's own checker says of a model, found without reading its weights."""

import onnx

from graphq.formats.onnx import wire
from graphq.formats.onnx.tensors import description, encode_tensor
from graphq.formats.onnx.writer import to_proto
from graphq.ir import Model, Tensor

_IN_MEMORY = "#weights"
"""The checker does not look for external data whose location starts with #."""


def outline(model: Model) -> bytes:
    """The model as it would be written, less the contents of its weights."""

    def store(tensor: Tensor) -> onnx.TensorProto:
        if tensor.nbytes < wire.MIN_WEIGHT_BYTES or tensor.dtype.kind in "OSU":
            return encode_tensor(tensor)
        proto = description(tensor)
        proto.data_location = onnx.TensorProto.EXTERNAL
        proto.external_data.add(key="location", value=_IN_MEMORY)
        return proto

    return to_proto(model, store).SerializeToString()


def checker_fault(model: bytes) -> str | None:
    """The first operator, attribute or name that the standard does not allow."""
    try:
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, ValueError) as error:
        return gist(error)
    return None


def inference_fault(model: bytes) -> str | None:
    """The first type or shape that contradicts its operator, or what the file declares."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        return None if _hides_custom_operator(onnx.ModelProto.FromString(model)) else gist(error)
    return None


def _hides_custom_operator(model: onnx.ModelProto) -> bool:
    """ONNX excuses the missing types after an operator that it does not know, unless a function holds it."""
    used = {(node.domain, node.op_type) for function in model.functions for node in function.node}
    local = {(function.domain, function.name) for function in model.functions}
    return not all(onnx.defs.has(name, domain) for domain, name in used - local)


def gist(error: Exception) -> str:
    """The first line of ONNX's message, without its tags."""
    line = str(error).strip().partition("\n")[0]
    for tag in ("[ShapeInferenceError] ", "[TypeInferenceError] ", "Inference error(s): "):
        line = line.replace(tag, "")
    return line
