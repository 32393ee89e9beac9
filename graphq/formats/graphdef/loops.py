"""TensorFlow's loops. Each has a frame, and a value from outside gets in only through an Enter.

Rules need not know: the constants that they add belong to no loop, and the writer lets them in.
"""

from collections.abc import Iterator

from graphq.dialects.tf import DOMAIN
from graphq.ir import Graph, Node, Op, Value

_ENTER = Op(DOMAIN, "Enter")


def crosses_frames(graph: Graph) -> bool:
    return any(node.op == _ENTER for node in graph.nodes) and next(_crossings(graph), None) is not None


def enter_frames(graph: Graph) -> None:
    entered: dict[tuple[Value, str], Value] = {}
    for node, index, entries in list(_crossings(graph)):
        value = node.input(index)
        for entry in entries:
            key = value, entry.attrs["frame_name"]
            if key not in entered:
                entered[key] = graph.add(_ENTER, [value], {**entry.attrs, "is_constant": True}).output
            value = entered[key]
        graph.set_input(node, index, value)


def _crossings(graph: Graph) -> Iterator[tuple[Node, int, tuple[Node, ...]]]:
    """Each operand from outside its reader's frame, with an Enter of every frame that lies between."""
    frames: dict[Node | None, tuple[Node, ...]] = {None: ()}
    for node in graph.nodes:
        feeders = [*(value.producer for value in node.dependencies), *node.controls]
        frame = max((frames[feeder] for feeder in feeders), key=len, default=())
        for index, value in enumerate(node.inputs):
            if value and index not in node.back_edges and (between := frame[len(frames[value.producer]) :]):
                yield node, index, between
        if node.op.name in ("Enter", "RefEnter"):
            frame += (node,)
        frames[node] = frame[:-1] if node.op.name in ("Exit", "RefExit") else frame
