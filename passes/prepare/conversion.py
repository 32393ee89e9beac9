"""Upgrading nodes with onnx.version_converter.

The converter drops much of what it does not understand, and copies every weight. So it never sees the
model: it is given the nodes whose operator changes, side by side, each with inputs of its own.
"""

import copy
from collections.abc import Sequence

import onnx
from onnx import helper, version_converter

from graphq.dialects.onnx import operands_sharing_type, schema
from graphq.errors import InputError
from graphq.formats.onnx import from_proto
from graphq.formats.onnx.messages import encode_type
from graphq.formats.onnx.writer import encode_attributes
from graphq.ir import Graph, Model, Node, Type, Value
from graphq.passes.prepare.upgrades import Restage, upgrade_of
from graphq.rewrite import Builder
from graphq.rewrite.editing import producer, prune

_FIRST_SCAN_WITHOUT_BATCH_AXIS = 9


def upgrade_model(model: Model, version: int, made_by: str) -> None:
    upgrade_graph(model.graph, version, made_by)
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", version)])
    if model.source is not None and model.source.ir_version < needed:
        model.source = copy.deepcopy(model.source)  # copies of the model share it
        model.source.ir_version = needed


def changed_nodes(graph: Graph, version: int) -> list[Node]:
    """The nodes whose operator has another definition in that opset than in the graph's."""
    present = graph.context.opsets.get("", version)

    def defined_in(node: Node, opset: int) -> int | None:
        found = schema(node.op, opset)
        return found.since_version if found else None

    standard = (node for node in graph.all_nodes() if not node.op.domain)
    return [
        node
        for node in standard
        if defined_in(node, present) != defined_in(node, version) or upgrade_of(node, present, version)
    ]


def upgrade_graph(graph: Graph, version: int, made_by: str) -> None:
    present = graph.context.opsets[""]
    prune(graph)  # a dead node cannot be replaced, and must not stay in its old form
    nodes, by_hand = [], []
    for node in changed_nodes(graph, version):
        if node.is_op("Scan") and present < _FIRST_SCAN_WITHOUT_BATCH_AXIS:
            raise _refusal(node, present, version, "its batch axis has no counterpart")
        if restage := upgrade_of(node, present, version):
            by_hand.append((node, restage))
            node.input(0).type  # noqa: B018  it can be inferred only under the old opset
        # The other control-flow operators, and Constant, only ever gained types.
        elif not node.subgraphs and not node.is_op("Constant") and schema(node.op, present):
            nodes.append(node)
    groups = _converted(nodes, present, version) if nodes else []
    graph.context.opsets[""] = version
    for node, restage in reversed(by_hand):  # an edit may drop the types downstream
        _replace_by_hand(node, restage, made_by)
    for node, group in zip(nodes, groups, strict=True):
        _replace(node, group, made_by)
    for value in graph.all_values():
        value.forget_type()  # some were inferred halfway, from an old form under the new opset


def _converted(nodes: Sequence[Node], present: int, version: int) -> list[list[Node]]:
    """For each node, those that it becomes. Their operands are named "NODE/xPOSITION"."""
    probe = onnx.GraphProto(name="probe")
    for index, node in enumerate(nodes):
        _add_probe(probe, node, f"{index}/", present)
    model = helper.make_model(probe, opset_imports=[helper.make_opsetid("", present)])
    try:
        converted = version_converter.convert_version(model, version)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        if len(nodes) == 1:
            raise _refusal(nodes[0], present, version, str(error).rpartition("failed: ")[2]) from error
        half = len(nodes) // 2  # to name the node
        return _converted(nodes[:half], present, version) + _converted(nodes[half:], present, version)
    groups: list[list[Node]] = [[] for _ in nodes]
    graph = from_proto(converted).graph
    owners = {value: int(value.name.partition("/")[0]) for value in graph.outputs}
    for node in reversed(graph.nodes):
        if (owner := next((owners[x] for x in node.outputs if x in owners), None)) is not None:
            groups[owner].insert(0, node)
            owners.update(dict.fromkeys(node.dependencies, owner))
    return groups


def _add_probe(probe: onnx.GraphProto, node: Node, prefix: str, present: int) -> None:
    inputs = [f"{prefix}x{index}" if value else "" for index, value in enumerate(node.inputs)]
    outputs = [f"{prefix}y{index}" if value.name else "" for index, value in enumerate(node.outputs)]
    # Hardmax changed as Softmax did, which the converter overlooks.
    op_type = "Softmax" if node.is_op("Hardmax") else node.op.name
    probe.node.add(op_type=op_type, input=inputs, output=outputs, attribute=encode_attributes(node))
    for name, value in zip(inputs, node.inputs, strict=True):
        if value is not None:
            probe.input.add(name=name, type=encode_type(Type(value.dtype, value.shape)))
    probe.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)


def _replace(node: Node, group: Sequence[Node], made_by: str) -> None:
    if len(group) == 1 and _is_unchanged(node, group[0]):
        return
    b = Builder(node, made_by)
    value_map: dict[Value, Value] = {}
    results: dict[int, Value] = {}
    for step in group:
        if step.is_op("Constant"):
            continue
        operands = [value and (value_map.get(value) or _operand(b, step, value)) for value in step.inputs]
        is_heir = step.op == node.op or step.is_op("Resize", "ScatterElements", "Softmax")
        op = node.op if node.is_op("Hardmax") and is_heir else step.op
        staged = b.node(op, *operands, outputs=len(step.outputs), **step.attrs)
        if is_heir:
            _keep_metadata(node, staged)
        for value, converted in zip(step.outputs, staged.outputs, strict=True):
            value_map[value], converted.name = converted, value.name and converted.name
            if value.is_output:
                results[int(value.name.partition("/y")[2])] = converted
    old = [value for value in node.outputs if value.name]
    b.replace(old, [results[value.index] for value in old])


def _is_unchanged(node: Node, converted: Node) -> bool:
    same_attributes = node.attrs.keys() == converted.attrs.keys() and all(
        node.attrs[name] == attr for name, attr in converted.attrs.items() if isinstance(attr, int | str)
    )
    same_op = converted.op == node.op or node.is_op("Hardmax")
    return same_op and same_attributes and len(converted.inputs) == len(node.inputs)


def _operand(b: Builder, step: Node, value: Value) -> Value:
    if value.const is None:
        return b.root.input(int(value.name.partition("/x")[2]))
    # The converter makes Clip's limits and Pad's value float32, whatever the data's type.
    like_data = 0 in operands_sharing_type(step.op, b.opset, step.inputs.index(value), len(step.inputs))
    dtype = step.input(0).dtype if like_data else None
    return b.constant(value.numpy(), dtype)


def _replace_by_hand(node: Node, restage: Restage, made_by: str) -> None:
    b = Builder(node, made_by)
    results = restage(b, node)
    _keep_metadata(node, producer(results[0]))
    b.replace(node.outputs, results)


def _keep_metadata(node: Node, heir: Node) -> None:
    if node.source is not None and (node.source.doc_string or node.source.metadata_props):
        heir.source = onnx.NodeProto(
            op_type=heir.op.name,
            attribute=encode_attributes(heir),
            doc_string=node.source.doc_string,
            metadata_props=node.source.metadata_props,
        )


def _refusal(node: Node, present: int, version: int, reason: str) -> InputError:
    return InputError(
        f"{node.op} node {node.label!r} cannot be upgraded from opset {present} to {version}: "
        f"{' '.join(reason.split())}; export the model with a newer opset"
    )
