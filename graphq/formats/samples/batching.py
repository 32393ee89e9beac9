"""From records of any layout to batches that the model can run."""

import warnings
from collections.abc import Iterator

import numpy as np

from graphq.errors import InputError
from graphq.formats.samples.arrays import AnyArray
from graphq.formats.samples.cutting import Arrays, Batch, PieceRows, Stack
from graphq.formats.samples.inputs import Input

_FEEDS_FROM_ONE_STACK = 32
"""The quantizer checks its result on feeds that it holds out, so one stack has to give several."""


class Batcher:
    """Collects the batches of one record after another. A `lone` record is all the data there is."""

    def __init__(self, lone: bool, piece_rows: PieceRows) -> None:
        self._lone, self._piece_rows = lone, piece_rows
        self._batches: list[Batch] = []
        # Single rows wait here, with their like and the arrays beside them, until they fill a fixed batch.
        self._waiting: dict[object, tuple[list[Arrays], Arrays]] = {}
        self._empty = self._repeated = 0

    def __len__(self) -> int:
        return len(self._batches)

    def add(self, record: Arrays) -> None:
        for sample in _unstacked(record):
            arrays = {wanted: _with_batch_axis(array, wanted) for wanted, array in sample.items()}
            _check_rows_agree(arrays)
            lone = self._lone and sample is record
            if arrays and not any(all(array.shape) for array in arrays.values()):
                self._empty += 1
            elif all(wanted.takes(array.shape) for wanted, array in arrays.items()):
                self._batches += Stack(arrays).cut(_FEEDS_FROM_ONE_STACK if lone else 1, self._piece_rows)
            else:
                self._regroup(arrays, lone)

    def finish(self) -> list[Batch]:
        for kind in list(self._waiting):
            self._flush(kind)
        if self._empty and self._batches:
            warnings.warn(f"empty samples are left out: {self._empty}", stacklevel=2)
        if self._repeated:
            warnings.warn(
                f"rows are repeated to fill the model's fixed batch: {self._repeated}", stacklevel=2
            )
        return self._batches

    def _regroup(self, arrays: Arrays, lone: bool) -> None:
        """The model's batch is fixed, and the arrays have another number of rows."""
        misfit, array = next(pair for pair in arrays.items() if not pair[0].takes(pair[1].shape))
        size, rows = _declared_rows(misfit), array.shape[0]
        stacked = [
            x for x in arrays if x.shape and arrays[x].shape[0] == rows and _declared_rows(x) in (size, None)
        ]
        beside = {wanted: array for wanted, array in arrays.items() if wanted not in stacked}
        for wanted, other in beside.items():
            if not wanted.takes(other.shape):
                raise _misshapen(other.shape, wanted)
        if (
            not size
            or (lone and rows < size)
            or (size > 1 and all(len(arrays[x].shape) < 2 for x in stacked))
        ):
            raise _misshapen(array.shape, misfit)
        shapes = tuple((wanted, arrays[wanted].shape[1:]) for wanted in stacked)
        kind = shapes, tuple((x, a.shape, np.asarray(a).tobytes()) for x, a in beside.items() if size > 1)
        for index in range(rows):
            waiting, _ = self._waiting.setdefault(kind, ([], beside))
            waiting.append({wanted: arrays[wanted][index : index + 1] for wanted in stacked})
            if len(waiting) == size:
                self._flush(kind)

    def _flush(self, kind: object) -> None:
        """A last, short batch is filled up by repeating its rows, which widens no range."""
        rows, beside = self._waiting.pop(kind)
        size = max(_declared_rows(wanted) or 0 for wanted in rows[0])
        self._repeated += size - len(rows)
        batch = {wanted: [rows[i % len(rows)][wanted] for i in range(size)] for wanted in rows[0]}
        self._batches.append(batch | {wanted: [array] for wanted, array in beside.items()})


def _declared_rows(wanted: Input) -> int | None:
    return wanted.shape[0] if wanted.shape and isinstance(wanted.shape[0], int) else None


def _unstacked(record: Arrays) -> Iterator[Arrays]:
    """The record itself or, if an array has one axis more than its input, each entry along that axis."""
    counts = [
        a.shape[0] for x, a in record.items() if x.shape is not None and len(a.shape) == len(x.shape) + 1
    ]
    if not counts:
        yield record
        return
    stacked = []
    for wanted, array in record.items():
        is_whole = wanted.takes(array.shape) and (not wanted.shape or _declared_rows(wanted) is not None)
        if array.shape[:1] == (counts[0],) and not is_whole:
            stacked.append(wanted)
    for index in range(counts[0]):
        entries = {x: record[x][index : index + 1].reshape(record[x].shape[1:]) for x in stacked}
        yield {**record, **entries}


def _with_batch_axis(array: AnyArray, wanted: Input) -> AnyArray:
    if wanted.takes(array.shape, any_rows=True):
        return array
    if wanted.takes((1, *array.shape), any_rows=True):
        return array.reshape((1, *array.shape))
    raise _misshapen(array.shape, wanted)


def _check_rows_agree(arrays: Arrays) -> None:
    first: dict[str, Input] = {}
    for wanted, array in arrays.items():
        if wanted.shape and isinstance(symbol := wanted.shape[0], str) and array.shape[0] != 1:
            other = first.setdefault(symbol, wanted)
            if (rows := arrays[other].shape[0]) != array.shape[0]:
                raise InputError(
                    f"the input {wanted.name!r} has {array.shape[0]} rows but {other.name!r} has {rows}"
                )


def _misshapen(shape: tuple[int, ...], wanted: Input) -> InputError:
    message = f"the input {wanted.name!r} has shape {list(shape)} where the model takes {wanted}"
    if len(shape) >= 3:
        *rows, a, b, c = shape
        for moved, found, taken in (((c, a, b), "last", "first"), ((b, c, a), "first", "last")):
            if any(wanted.takes((*lead, *moved), any_rows=bool(lead)) for lead in (rows, (1, *rows))):
                return InputError(f"{message}; the sample has its channels {found}, the model {taken}")
        if wanted.takes((shape[0], 1, *shape[1:]), any_rows=True) or wanted.takes((*shape, 1), any_rows=True):
            return InputError(f"{message}; the sample lacks the axis of its one channel")
    return InputError(message)
