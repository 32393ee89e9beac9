"""Why ONNX would refuse one node."""

import math

import onnx

from graphq.dialects.onnx import schema
from graphq.errors import one_line, suggest
from graphq.formats.onnx.inference.schemas import schema_fault
from graphq.ir import Node


def node_fault(node: Node) -> str | None:
    """A sentence that names the node. Operands of unknown type and custom operators are passed over."""
    reason = _form_fault(node)
    if reason is None:
        _ = [value.type for value in node.outputs]
        if fault := schema_fault(node) or _count_fault(node):
            operands = ", ".join(f"{one_line(value.name)}: {value.type}" for value in node.inputs if value)
            reason = f"cannot take ({operands}): {fault}"
    return reason and f"{node.op} node {node.label!r} {reason}"


def _form_fault(node: Node) -> str | None:
    if node.op.domain:
        return None
    version = node.graph.context.opsets.get("", 1)
    known = schema(node.op, version)
    if known is None:
        names = {each.name for each in onnx.defs.get_all_schemas() if not each.domain}
        return f"is not in opset {version}{'' if node.op.name in names else suggest(node.op.name, names)}"
    if not known.min_input <= len(node.inputs) <= known.max_input:
        operands = ", ".join(operand.name for operand in known.inputs)
        return f"takes the operands ({operands}) in opset {version}, but has {len(node.inputs)}"
    if not known.min_output <= len(node.outputs) <= known.max_output:
        return f"cannot have {len(node.outputs)} results in opset {version}"
    attributes = known.attributes
    for name in node.attrs.keys() - attributes.keys():
        return f"has no attribute {name!r} in opset {version}{suggest(name, attributes)}"
    missing = (name for name, each in attributes.items() if each.required and name not in node.attrs)
    return next((f"lacks its attribute {name!r}" for name in missing), None)


def _count_fault(node: Node) -> str | None:
    """ONNX's inference does not count the elements of a Reshape."""
    if not node.is_op("Reshape"):
        return None
    counts = []
    for shape in (node.input(0).shape, node.output.shape):
        sizes = [dim for dim in shape or () if isinstance(dim, int)]
        if shape is None or len(sizes) < len(shape):
            return None
        counts.append(math.prod(sizes))
    return None if counts[0] == counts[1] else f"{node.output.type} has another number of elements"
