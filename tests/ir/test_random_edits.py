"""After any run of edits, the graph's indexes say what a plain scan of its nodes says."""

import numpy as np
from hypothesis import given, settings, strategies as st

from graphq import load
from graphq.ir import Op, to_text, verify
from tests.ir.sketches import branches


def reads(node):
    """Everything that a node and the graphs inside it name."""
    values = set(node.inputs)
    for graph in node.subgraphs:
        values.update(graph.outputs, *map(reads, graph.nodes))
    return values


def visible_before(node):
    graph = node.graph
    earlier = [other.output for other in graph.nodes[: graph.nodes.index(node)]]
    local = [value for value in (*graph.leaves, *earlier) if value.name != "c"]
    return local + (visible_before(graph.owner) if graph.owner else [])


def edit(model, data):
    nodes = model.graph.all_nodes()
    if not nodes:
        return
    node = data.draw(st.sampled_from(nodes))
    graph, new = node.graph, data.draw(st.sampled_from(visible_before(node)))
    match data.draw(st.sampled_from(["forward", "grow", "rewire", "constant", "infer"])):
        case "forward":
            graph.replace(node.output, new)
            graph.sweep(node.outputs, lambda _: True)
        case "grow":
            added = graph.add(Op("", "Add"), [node.output, new])
            graph.replace(node.output, added.output, sparing=[added])
        case "rewire" if not node.subgraphs:
            graph.set_input(node, 0, new)
        case "constant" if not node.subgraphs:
            graph.set_input(node, 0, graph.constant(np.ones(3, np.float32)))
        case _:
            _ = new.type, node.output.type


@settings(max_examples=80)
@given(st.data())
def test_indexes_and_types_stay_true(data):
    model = branches()
    for _ in range(data.draw(st.integers(1, 10))):
        edit(model, data)
    verify(model)
    for graph in model.graph.graphs():
        named = set(graph.outputs).union(*map(reads, graph.nodes))
        assert set(graph.captures) == named - set(graph.all_values())
        for value in model.graph.all_values():
            if value.graph is graph or value in graph.captures:
                assert set(graph.readers(value)) == {node for node in graph.nodes if value in reads(node)}
    text = to_text(model)
    assert to_text(model.copy()) == text
    for value in model.graph.all_values():
        value.forget_type()
    assert to_text(model) == text
    verify(load(model.to_onnx()))
