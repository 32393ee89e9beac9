"""What new nodes take over from those that they replace: names, types, descriptions and control inputs."""

from collections.abc import Iterable, Mapping, Sequence

from graphq.dialects import Trait, has_trait, names_its_results
from graphq.ir import Node, Op, Type, Value

_KIN = dict.fromkeys([Op("", "Gemm"), Op("", "MatMulInteger")], Op("", "MatMul"))


def name_afresh(node: Node) -> None:
    fresh_name = node.graph.context.fresh_name
    node.name = fresh_name(node.name)
    if names_its_results(node.op):
        _name_results(node)
        return
    for value in node.outputs:
        value.name = value.name and fresh_name(f"{node.name}_output")


def inherit_value(before: Value, after: Value) -> None:
    """The two trade names, since `before` may live on."""
    naming = [x for x in (before, after) if x.producer and names_its_results(x.producer.op)]
    is_input = before.producer is None and before.const is None
    if not is_input and not any(value.index for value in naming):
        name = before.name
        before.relabel(after.name)
        after.relabel(name)
        for value in naming:
            assert value.producer is not None
            value.producer.name = value.name
            _name_results(value.producer)
    if after.producer is not None:
        after.declared, after.source = before.declared, before.source
        after.forget_type()


def inherit_type(before: Value, after: Value, new: Sequence[Node]) -> None:
    """What cannot be inferred of `after` is taken from `before`, so that guards downstream still hold."""
    if not before.is_typed and all(map(_keeps_types_known, new)):
        return  # inference is slow, and a rewrite that never asks for a type does not pay for it
    found = after.type
    if found.dtype is None or found.shape is None:
        known = Type(found.dtype, found.shape).refined_by(before.type)
        after.declared = Type(known.dtype, known.shape)
        after.forget_type()


def _keeps_types_known(node: Node) -> bool:
    return has_trait(node.op, Trait.ELEMENTWISE) or node.is_op("Conv", "Gemm", "MatMul", "Transpose")


def inherit_node_names(sources: Iterable[Node], successors: Mapping[Node, Node], new: Sequence[Node]) -> None:
    """A removed node's name goes to the one new node of its kind, or else to the one with its result.

    So a Conv keeps its name, by which recipes and reports know it, whatever is folded into it.
    """
    nodes = dict.fromkeys([*successors, *sources])
    free = [node for node in nodes if node.name and node not in node.graph and not names_its_results(node.op)]
    heirs: dict[Node, Node] = {}
    for gone in free:
        alike = [node for node in new if _KIN.get(node.op, node.op) == _KIN.get(gone.op, gone.op)]
        if len(alike) == 1:
            heirs.setdefault(alike[0], gone)
    for gone in free:
        if gone in successors and gone not in heirs.values():
            heirs.setdefault(successors[gone], gone)
    for heir, gone in heirs.items():
        heir.name = gone.name


def inherit_controls(sources: Iterable[Node], new: Sequence[Node]) -> None:
    """The first of the new nodes wait for whatever the old ones did, and so all of them do."""
    controls = [control for source in sources for control in source.controls]
    for node in new if controls else ():
        if not any(value.producer in new for value in node.dependencies):
            node.controls = tuple(dict.fromkeys([*node.controls, *controls]))


def inherit_waiters(gone: Node, successor: Node) -> None:
    """If only waiting nodes still need `gone`, they wait for its successor instead."""
    graph = gone.graph
    if (waiters := graph.waiters(gone)) and not any(map(graph.is_used, gone.outputs)):
        for node in waiters:
            graph.set_inputs(node, node.inputs, [successor if x is gone else x for x in node.controls])


def _name_results(node: Node) -> None:
    for value in node.outputs:
        value.relabel(f"{node.name}:{value.index}" if value.index else node.name)
