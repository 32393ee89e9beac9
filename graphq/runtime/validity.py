"""Whether an edited model is as valid as the one that it was made from. Nothing is run."""

from collections.abc import Iterator
from typing import NamedTuple

from graphq.dialects import operands_sharing_type
from graphq.errors import CheckError, InputError
from graphq.formats.onnx.checker import checker_fault, inference_fault, outline
from graphq.formats.onnx.inference.schemas import schema_fault
from graphq.ir import Model, Node, verify
from graphq.runtime.session import CannotRun, open_session

_RUNTIME_DOMAIN = "com.microsoft"
"""ONNX has no schemas for these operators, so only ONNX Runtime can check them."""

_LACKS_SUPPORT = ("implementation", "not a registered", "support")


class _Fault(NamedTuple):
    node: Node
    reason: str


def check_validity(before: Model, after: Model) -> None:
    """Raise a `CheckError` if `after` has a fault that `before` has not."""
    if fault := new_fault(before, after):
        raise CheckError(fault)


def new_fault(before: Model, after: Model) -> str | None:
    """Real files often fail one check or another, so each counts only where `before` passes it."""
    if (fault := _structural_fault(after)) and not _structural_fault(before):
        return _new_node_fault(before, after) or fault
    if fault:  # the other checks need a sound graph
        return None
    if fault := _new_node_fault(before, after):
        return fault
    if after.format != "onnx":
        return None
    proto = outline(after)
    for check in (checker_fault, inference_fault):
        if (fault := check(proto)) and not check(outline(before)):
            return f"invalid graph: {fault}"
    needs_runtime_check = any(x.origin and x.op.domain == _RUNTIME_DOMAIN for x in after.graph.all_nodes())
    if needs_runtime_check and (fault := _runtime_fault(after)) and not _runtime_fault(before):
        return f"invalid graph: {fault}"
    return None


def _structural_fault(model: Model) -> str | None:
    try:
        verify(model)
    except CheckError as error:
        return str(error)
    return None


def _new_node_fault(before: Model, after: Model) -> str | None:
    try:
        faults = list(_node_faults(after))
    except InputError:  # a cycle, which the structural check names
        return None
    earlier = list(_node_faults(before)) if faults else []
    labels, kinds = {x.node.label for x in earlier}, {(x.node.op, x.reason) for x in earlier}
    for node, reason in faults:
        lineage = (node.label, *(node.origin.originals if node.origin else ()))
        if labels.isdisjoint(lineage) and (node.op, reason) not in kinds:
            makers = (node, *(value.producer for value in node.inputs if value))
            origin = next((maker.origin for maker in makers if maker and maker.origin), None)
            cause = f" after {origin.made_by}," if origin else ""
            return f"invalid graph:{cause} {node.op} node {node.label!r} {reason}"
    return None


def _node_faults(model: Model) -> Iterator[_Fault]:
    """Unlike ONNX's own inference, this goes on past a fault or an unknown operator."""
    for node in model.graph.all_nodes():
        if len(node.inputs) > 1 and (clash := _clash(node, model)):
            yield _Fault(node, f"mixes {clash}")
        elif model.format == "onnx" and (reason := schema_fault(node)):
            yield _Fault(node, f"is refused by ONNX: {reason}")


def _clash(node: Node, model: Model) -> str | None:
    """Operands that must have one type and do not: the commonest way for a rule to break a model."""
    count = len(node.inputs)
    unchecked = set(range(count))
    while unchecked:
        first = min(unchecked)
        group = {first, *operands_sharing_type(node.op, model.opsets, first, count)}
        unchecked -= group
        if len(group) > 1:
            operands = filter(None, (node.inputs[index] for index in group))
            dtypes = {value.dtype for value in operands if value.dtype is not None}
            if len(dtypes) > 1:
                return " and ".join(sorted(dtype.name for dtype in dtypes))
    return None


def _runtime_fault(model: Model) -> str | None:
    """A node that this build of the runtime has no kernel for may suit another."""
    try:
        open_session(model, optimize=False, threads=1)
    except CannotRun as refusal:
        return None if any(words in str(refusal) for words in _LACKS_SUPPORT) else str(refusal)
    return None
