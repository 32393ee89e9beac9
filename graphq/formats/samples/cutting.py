"""Cutting a stack of rows into batches of a modest size."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphq.formats.samples.arrays import AnyArray
from graphq.formats.samples.inputs import Input
from graphq.ir import Array

Arrays: TypeAlias = Mapping[Input, AnyArray]

Batch: TypeAlias = Mapping[Input, Sequence[AnyArray]]
"""For each input, the runs of rows that make it up."""

_MAX_ROWS = 256
_MAX_ELEMENTS = 1 << 18
_ELEMENTS_PER_TOKEN = 256
"""An integer is likely to become a row of an embedding."""


class Stack:
    """Arrays of which some have a dynamic first axis, which may be a batch."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        shapes = {x: x.shape for x in arrays if x.shape and not isinstance(x.shape[0], int)}
        self.rows = max((arrays[x].shape[0] for x in shapes), default=0)
        self.inputs = tuple(x for x in shapes if arrays[x].shape[0] == self.rows)
        """Those that are cut. The others go whole with every piece."""
        heaviest = max((math.prod(arrays[x].shape[1:]) * _weight(x) for x in self.inputs), default=1)
        self.max_rows = max(1, min(_MAX_ROWS, _MAX_ELEMENTS // max(1, heaviest)))
        symbols = {shapes[x][0] for x in self.inputs} - {None}
        self._is_square = any(symbols.intersection((x.shape or ())[1:]) for x in arrays)

    def feed(self, rows: Iterable[int]) -> dict[str, Array]:
        """Read these rows, as one batch."""
        return read_batch(self._batch([slice(row, row + 1) for row in rows]))

    def cut(self, min_pieces: int, piece_rows: "PieceRows") -> list[Batch]:
        step = max(1, min(self.rows // min_pieces, self.max_rows))
        if step >= self.rows or self._is_square:
            return [self._batch([slice(None)])]
        step = piece_rows(self, step)
        return [self._batch([slice(start, start + step)]) for start in range(0, self.rows, step)]

    def _batch(self, runs: Sequence[slice]) -> Batch:
        return {x: [a[run] for run in runs] if x in self.inputs else [a] for x, a in self._arrays.items()}


PieceRows: TypeAlias = Callable[[Stack, int], int]
"""Given how many rows each piece should have, says how many it may have. Only running the model can tell."""


def read_batch(batch: Batch) -> dict[str, Array]:
    feed = {}
    for wanted, runs in batch.items():
        array = np.concatenate(runs) if len(runs) > 1 else np.asarray(runs[0])
        feed[wanted.name] = np.asarray(array, wanted.dtype, order="C")
    return feed


def _weight(wanted: Input) -> int:
    is_index = wanted.dtype is not None and wanted.dtype.kind == "i" and wanted.dtype.itemsize >= 4
    return _ELEMENTS_PER_TOKEN if is_index else 1
