"""Seeing through the fake quantizers that a graph already has, in either format.

A quantizer is a FakeQuant node, with the Select that delays it, or a QuantizeLinear with its
DequantizeLinear.
"""

from graphq.ir import Node, Value

FAKE_QUANT = "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"

_STARTS = (*FAKE_QUANT, "QuantizeLinear")
_KEEP_QPARAMS = "Flatten", "Identity", "Reshape", "Transpose"


def is_one_of(node: Node | None, *names: str) -> bool:
    """The operators that matter here mean the same in ONNX as in TensorFlow, where both have them."""
    return node is not None and node.op.name in names and node.op.domain in ("", "tf")


def is_delay(node: Node) -> bool:
    """Whether the node chooses between a tensor and its fake-quantized form."""
    quantizer = node.input(1).producer if is_one_of(node, "Select") else None
    return quantizer is not None and is_one_of(quantizer, *FAKE_QUANT) and quantizer.input(0) is node.input(2)


def unquantized(value: Value) -> Value:
    """What went into the quantizers that give this value."""
    while (node := value.producer) is not None:
        if is_delay(node):
            value = node.input(2)
        elif is_one_of(node, *_STARTS, "DequantizeLinear"):
            value = node.input(0)
        else:
            break
    return value


def readers(value: Value) -> list[Node]:
    """The nodes that read the value or, if it is quantized, that read the quantizer's result."""
    users = value.users
    for user in users:
        if is_one_of(user, *_STARTS) and user.input(0) is value:
            ends = (x for x in user.output.users if is_delay(x) or is_one_of(x, "DequantizeLinear"))
            return readers(next(ends, user).output)
    return users


def is_quantized(value: Value) -> bool:
    """Whether the value comes from a quantizer or goes to one, directly or by way of a change of shape."""
    source = value
    while source.producer is not None and is_one_of(source.producer, *_KEEP_QPARAMS):
        source = source.producer.input(0)
    if unquantized(source) is not source:
        return True
    pending = [value]
    while pending:
        current = pending.pop()
        for user in current.users:
            if user.optional_input(0) is current:
                if is_one_of(user, *_STARTS):
                    return True
                # In ONNX, a quantizer with fewer levels than its type starts with a Clip.
                pending += user.outputs if is_one_of(user, *_KEEP_QPARAMS, "Clip") else ()
    return False
