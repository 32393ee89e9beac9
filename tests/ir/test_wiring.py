"""`Wiring` writes networkx's private dictionaries. These tests fail if a release of networkx changes them."""

import random

import networkx as nx

from graphq.ir.wiring import Wiring


def stored(graph):
    return {name: vars(graph)[name] for name in ("_node", "_adj", "_succ", "_pred") if name in vars(graph)}


def test_a_digraph_has_no_state_that_the_edits_miss():
    assert set(vars(nx.DiGraph())) <= {"graph", "__networkx_cache__", *stored(nx.DiGraph())}


def test_edits_leave_what_those_of_networkx_do():
    draw, ours, theirs = random.Random(0), Wiring(), nx.DiGraph()
    for _ in range(300):
        source, target = sorted(draw.sample(range(12), 2))
        ours.add([source, target])
        theirs.add_nodes_from([source, target])
        if theirs.has_edge(source, target):
            ours.cut(source, target)
            theirs.remove_edge(source, target)
        elif draw.random() < 0.1:
            ours.discard(source)
            theirs.remove_node(source)
        elif draw.random() < 0.1:
            ours.disconnect(target)
            theirs.remove_edges_from([*theirs.in_edges(target)])
        else:
            ours.connect(source, target)
            theirs.add_edge(source, target)
        assert stored(ours) == stored(theirs)
        assert [*ours.edges] == [*theirs.edges] and [*ours.in_edges] == [*theirs.in_edges]
        assert [*nx.topological_sort(ours)] == [*nx.topological_sort(theirs)]
