"""Places for the boxes of a directed acyclic graph: in rows, with edges that pass between the boxes."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Generic, NamedTuple, TypeVar, cast

import networkx as nx
import numpy as np

Box = TypeVar("Box", bound=Hashable)

_GAP = 22
_SWEEPS = 4
_STIFFNESS_OF_LONG_EDGES = 0.25
"""They give way to boxes, so that the main path runs straight."""


class _Lane(NamedTuple):
    """Where the edges that leave one box cross one row. They share it, so their number adds no width."""

    source: Hashable
    row: int


@dataclass(frozen=True)
class Layout(Generic[Box]):
    places: dict[Box, tuple[float, int]]
    """The middle of each box, and its row."""
    routes: dict[tuple[Box, Box], list[float]]
    """For each edge, where it crosses the rows between its ends."""
    width: float


def lay_out(graph: nx.DiGraph[Box], widths: Mapping[Box, float]) -> Layout[Box]:
    row_of = _rows(graph)
    layered: nx.DiGraph[Hashable] = nx.DiGraph()
    layered.add_nodes_from(graph)
    lanes = {(a, b): [_Lane(a, row) for row in range(row_of[a] + 1, row_of[b])] for a, b in graph.edges}
    for (a, b), path in lanes.items():
        nx.add_path(layered, [a, *path, b])
    rows: list[list[Hashable]] = [[] for _ in range(max(row_of.values(), default=0) + 1)]
    for item in layered:
        rows[item.row if isinstance(item, _Lane) else row_of[cast(Box, item)]].append(item)
    width_of: dict[Hashable, float] = dict.fromkeys(layered, 0.0) | {box: widths[box] for box in graph}
    x: dict[Hashable, float] = {}
    for sweep in range(2 * _SWEEPS + 1):
        neighbours = layered.succ if sweep % 2 else layered.pred
        for row in rows[:: -1 if sweep % 2 else 1]:
            wanted = {item: _pull(item, [*neighbours[item]], x) for item in row}
            row.sort(key=wanted.__getitem__)
            x.update(zip(row, _spread(row, wanted, width_of), strict=True))
    left = min((x[item] - width_of[item] / 2 for item in x), default=0)
    right = max((x[item] + width_of[item] / 2 for item in x), default=0)
    places = {box: (x[box] - left, row_of[box]) for box in graph}
    return Layout(
        places, {edge: [x[lane] - left for lane in path] for edge, path in lanes.items()}, right - left
    )


def _rows(graph: nx.DiGraph[Box]) -> dict[Box, int]:
    """A box goes as early as it can. One that reads nothing goes just above its first reader."""
    rows = {box: row for row, boxes in enumerate(nx.topological_generations(graph)) for box in boxes}
    for box in graph:
        if graph.succ[box] and not graph.pred[box]:
            rows[box] = min(rows[reader] for reader in graph.succ[box]) - 1
    return rows


def _pull(item: Hashable, neighbours: Sequence[Hashable], x: Mapping[Hashable, float]) -> float:
    if not neighbours:
        return x.get(item, 0.0)
    return fmean([x[other] for other in neighbours], [_stiffness(other) for other in neighbours])


def _stiffness(item: Hashable) -> float:
    return _STIFFNESS_OF_LONG_EDGES if isinstance(item, _Lane) else 1


def _spread(
    row: Sequence[Hashable], wanted: Mapping[Hashable, float], widths: Mapping[Hashable, float]
) -> list[float]:
    """The places nearest to those wanted at which nothing overlaps."""
    if len(row) < 2:
        return [wanted[item] for item in row]
    offsets = np.cumsum([0, *((widths[a] + widths[b]) / 2 + _GAP for a, b in itertools.pairwise(row))])
    fit = _isotonic_regression([wanted[item] for item in row] - offsets, map(_stiffness, row))
    return [float(place) for place in fit + offsets]


def _isotonic_regression(values: Iterable[float], weights: Iterable[float]) -> list[float]:
    """The nearest sequence that never falls: neighbours that are out of order are pooled into their mean."""
    pools: list[tuple[float, float, int]] = []
    for mean, weight in zip(values, weights, strict=True):
        count = 1
        while pools and pools[-1][0] > mean:
            earlier, its_weight, its_count = pools.pop()
            mean = fmean([earlier, mean], [its_weight, weight])
            weight, count = weight + its_weight, count + its_count
        pools.append((mean, weight, count))
    return [mean for mean, _, count in pools for _ in range(count)]
