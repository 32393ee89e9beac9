"""Detections, whose number and order may change, judged by matching them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.ancestry import ancestors, is_layout
from graphq.evaluate.comparison import OutputError
from graphq.evaluate.criteria import agreement_criterion, quotient
from graphq.evaluate.floor import Floor
from graphq.evaluate.signals import SignalMeter
from graphq.evaluate.tracing import maker_of
from graphq.ir import Array, Node, Value
from graphq.ir.types import is_float

_MAX_DISTANCE = 0.05
"""Between two rows that match: their mean squared difference, each column being scaled to a power of 1."""

_MAX_COLUMNS = 16
"""A wider output, such as a mask for each box, follows the matching but plays no part in it."""

_MAX_SCORE_TOLERANCE = 0.05
_CANDIDATES = 2000
"""Each row is compared with the rows at most this many places away."""


def is_detection(value: Value, moving: set[Value]) -> bool:
    """Whether an output holds rows that were picked by their scores."""
    near = {x: x.producer for x in ancestors([value], _is_light) if x.producer is not None}
    pickers = {node.op.name for x, node in near.items() if x in moving}
    if not pickers.isdisjoint(("Compress", "NonZero", "NonMaxSuppression")):
        return True
    if value in moving and any(x.made_by("NonMaxSuppression") for x in ancestors([value])):
        return True
    if is_float(value.dtype):  # arithmetic on the best few is a mixture of experts, not a list of them
        near = {x: x.producer for x in ancestors([value], is_layout) if x.producer is not None}
    is_gathered = any(
        node.op.name.startswith("Gather") and node.input(0).const is None for node in near.values()
    )
    has_best = any(node.is_op("TopK") and x is not node.outputs[0] for x, node in near.items())
    is_decoded = value.dtype == np.int64 and maker_of(value) in (
        "Div",
        "Mod",
        "Sub",
    )  # a class, from an index
    return (is_gathered or is_decoded) and has_best and maker_of(value) != "TopK"


def _is_light(node: Node) -> bool:
    return is_layout(node) or has_trait(node.op, Trait.ELEMENTWISE)


class _Stray(NamedTuple):
    """A row that only one model gives."""

    score: float
    cut: float | None
    """The least score of its batch, if the number of rows seems to be capped."""


class DetectionMeter:
    """Takes all the outputs that describe the same rows, such as boxes, scores and labels."""

    def __init__(self, names: Sequence[str], floor: Floor) -> None:
        self._floor = floor
        self._meters = {name: SignalMeter(name, floor, _COLUMNS) for name in names}
        self._strays: list[_Stray] = []
        self._score_errors: list[float] = []
        self._min_score, self._matched = np.inf, 0

    def add(self, expected: Mapping[str, Array], actual: Mapping[str, Array]) -> None:
        tables = [_tables({name: x[name] for name in self._meters}) for x in (expected, actual)]
        names = [name for name in tables[0] if name in tables[1]]
        for name in self._meters.keys() - names:
            if expected[name].dtype.kind == "f":  # an integer here is a count, which the matching covers
                self._meters[name].add(expected[name], actual[name])
        if not names:
            return
        keys = [name for name in names if tables[0][name].shape[1] <= _MAX_COLUMNS] or names
        a, b = (np.concatenate([table[name] for name in keys], 1, dtype=np.float64) for table in tables)
        widths = [tables[0][name].shape[1] for name in keys]
        exact = np.repeat([tables[0][name].dtype.kind != "f" for name in keys], widths)
        left, right = _match(a, b, exact) if a.shape[1] == b.shape[1] else ([], [])
        for name in names:
            self._meters[name].add(tables[0][name][left], tables[1][name][right])
        self._matched += int(a[left].any(1).sum())
        column = _score_column(np.concatenate([a, b]), np.repeat(widths, widths))
        scores = [np.full(len(x), np.inf) if column is None else x[:, column] for x in (a, b)]
        if column is not None:
            self._score_errors += list(scores[0][left] - scores[1][right])
        for rows, row_scores, paired in zip((a, b), scores, (left, right), strict=True):
            is_row = np.asarray(rows.any(1))  # a row of zeros only pads
            least = float(row_scores.min(initial=np.inf, where=is_row))
            self._min_score = min(self._min_score, least)
            cut = least if len(a) == len(b) and is_row.all() else None
            is_row[paired] = False
            self._strays += [_Stray(float(score), cut) for score in row_scores[is_row]]

    @property
    def has_values(self) -> bool:
        return bool(self._matched or self._strays)

    def results(self) -> Iterator[OutputError]:
        """A row whose score is within rounding of the threshold may come or go, and does not count."""
        error = float(np.sqrt(np.mean(np.square(self._score_errors)))) if self._score_errors else 0
        tolerance = min(4 * error, _MAX_SCORE_TOLERANCE)
        cuts = [self._min_score if x.cut is None else x.cut for x in self._strays]
        lost = sum(not x.score < cut + tolerance for x, cut in zip(self._strays, cuts, strict=True))
        count = 2 * self._matched + lost
        matching = agreement_criterion(lost, count, self._floor.agreement)
        for meter in self._meters.values():
            result = replace(meter.result(), kind="detections", top1_agreement=1 - quotient(lost, count))
            yield result.held_to([matching, *meter.criteria()])


_COLUMNS = {size: range(size + 1) for size in range(2, _MAX_COLUMNS + 1)}


def _tables(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs that have an entry for each detection, as matrices.

    The boxes show which axes count them.
    """
    numbers = {name: x for name, x in outputs.items() if x.ndim and x.dtype.kind in "fiub"}
    boxes = [x for x in numbers.values() if x.ndim in (2, 3) and 4 <= x.shape[-1] <= _MAX_COLUMNS]
    first = max(boxes, key=lambda x: x.ndim, default=None)
    lead = first.shape[:-1] if first is not None else next((x.shape[:1] for x in numbers.values()), ())
    return {
        name: x.reshape(int(np.prod(lead)), int(np.prod(x.shape[len(lead) :])))
        for name, x in numbers.items()
        if x.shape[: len(lead)] == lead
    }


def _match(a: Array, b: Array, exact: Array) -> tuple[list[int], list[int]]:
    """Pairs rows, the nearest first. Columns marked `exact` must be equal."""
    if not len(a) or not len(b):
        return [], []
    scale = np.sqrt(np.mean(np.square(a), 0)) + 1e-30
    pairs = []
    for i, row in enumerate(a):
        start = max(i - _CANDIDATES, 0)
        differences = b[start : i + _CANDIDATES] - row
        distances = np.mean(np.square(differences / scale), 1)
        distances[differences[:, exact].any(1)] = np.inf
        nearest = np.argsort(distances, kind="stable")[:8]
        pairs += [(distances[j], i, start + int(j)) for j in nearest if distances[j] <= _MAX_DISTANCE]
    matches: dict[int, int] = {}
    taken = set()
    for _, i, j in sorted(pairs):
        if i not in matches and j not in taken:
            matches[i] = j
            taken.add(j)
    return list(matches), list(matches.values())


def _score_column(rows: Array, widths: Array) -> int | None:
    """The column that holds the scores.

    It holds fractions, and is an output by itself, or else the one most nearly sorted.
    """
    fractions = ((rows >= 0) & (rows <= 1)).all(0) & (rows % 1 != 0).any(0)
    descents = (np.diff(rows, axis=0) <= 0).sum(0)
    columns = np.flatnonzero(fractions).tolist()
    return max(columns, key=lambda column: (widths[column] == 1, descents[column], column), default=None)
