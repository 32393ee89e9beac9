"""If, Loop and Scan in Python, for those whose subgraphs hold a node that no runtime can run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphq.ir import Array, Node, Value
from graphq.runtime.base import CannotRun

Subgraphs: TypeAlias = Mapping[str, Callable[[Sequence[Any]], list[Any]]]
"""By the name of its attribute, what runs a subgraph on its inputs."""

_FIRST_OPSET_WITH_UNBATCHED_SCAN = 9


def interpreter_for(node: Node) -> Callable[[Node, Subgraphs, Sequence[Any]], list[Any]]:
    is_old_scan = node.is_op("Scan") and node.graph.context.opsets[""] < _FIRST_OPSET_WITH_UNBATCHED_SCAN
    if is_old_scan or not node.is_op("If", "Loop", "Scan"):
        raise CannotRun(f"graphq cannot run a declared operator inside {node.op} node {node.label!r}")
    return {"If": _if, "Loop": _loop, "Scan": _scan}[node.op.name]


def _if(node: Node, subgraphs: Subgraphs, operands: Sequence[Any]) -> list[Any]:
    return subgraphs["then_branch" if operands[0].item() else "else_branch"]([])


def _loop(node: Node, subgraphs: Subgraphs, operands: Sequence[Any]) -> list[Any]:
    trips, running = [*operands, None, None][:2]
    carried, rows = list(operands[2:]), list[list[Array]]()
    running = np.asarray(True) if running is None else running
    while running.item() and (trips is None or len(rows) < trips.item()):
        running, *results = subgraphs["body"]([np.asarray(len(rows), np.int64), running, *carried])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    scanned = node.attrs["body"].outputs[1 + len(carried) :]
    return [*carried, *(_stacked([row[index] for row in rows], x, 0) for index, x in enumerate(scanned))]


def _scan(node: Node, subgraphs: Subgraphs, operands: Sequence[Any]) -> list[Any]:
    def setting(name: str, index: int) -> int:
        return int(node.attrs[name][index]) if name in node.attrs else 0

    count = len(operands) - node.attrs["num_scan_inputs"]
    states, rows = list(operands[:count]), list[list[Array]]()
    sequences = [
        np.moveaxis(x, setting("scan_input_axes", index), 0)[
            :: 1 - 2 * setting("scan_input_directions", index)
        ]
        for index, x in enumerate(operands[count:])
    ]
    for elements in zip(*sequences, strict=True):
        results = subgraphs["body"]([*states, *(np.asarray(x, order="C") for x in elements)])
        states = results[:count]
        rows.append(results[count:])
    for index, value in enumerate(node.attrs["body"].outputs[count:]):
        column = [row[index] for row in rows][:: 1 - 2 * setting("scan_output_directions", index)]
        states.append(_stacked(column, value, setting("scan_output_axes", index)))
    return states


def _stacked(column: Sequence[Array], value: Value, axis: int) -> Array:
    if column:
        return np.stack(column, axis)
    sizes = [dim if isinstance(dim, int) else 0 for dim in value.shape or ()]
    return np.moveaxis(np.empty((0, *sizes), value.dtype or np.float32), 0, axis)
