"""From records of any layout to batches that the model can run. No array is read here."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from graphq.errors import InputError
from graphq.formats.samples.arrays import AnyArray
from graphq.formats.samples.inputs import Input

Arrays: TypeAlias = Mapping[Input, AnyArray]

Batch: TypeAlias = Mapping[Input, Sequence[AnyArray]]
"""For each input, the runs of rows that make it up."""

_FEEDS_FROM_ONE_STACK = 32
"""The quantizer checks its result on feeds that it holds out, so one stack has to give several."""

_MOST_ROWS = 256
_MOST_ELEMENTS = 1 << 18
_ELEMENTS_PER_TOKEN = 256
"""An integer is likely to become a row of an embedding."""

_NOT_A_BATCH = re.compile("seq|time|len|frame|node|token", re.IGNORECASE)


class Batcher:
    """Collects the batches of one record after another. A `lone` record is all the data there is."""

    def __init__(self, lone: bool) -> None:
        self._lone = lone
        self._batches: list[Batch] = []
        # Single rows wait here until they fill a fixed batch.
        self._waiting: list[Arrays] = []
        self._beside: Arrays = {}

    def add(self, record: Arrays) -> None:
        for sample in _unstacked(record):
            arrays = {wanted: _with_batch_axis(array, wanted) for wanted, array in sample.items()}
            _check_rows_agree(arrays)
            if arrays and not any(all(array.shape) for array in arrays.values()):
                continue
            if all(wanted.takes(array.shape) for wanted, array in arrays.items()):
                self._flush()
                self._batches += _cut(arrays, _FEEDS_FROM_ONE_STACK if self._lone and sample is record else 1)
            else:
                self._regroup(arrays, self._lone and sample is record)

    def finish(self) -> list[Batch]:
        self._flush()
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
        for index in range(rows):
            row = {wanted: arrays[wanted][index : index + 1] for wanted in stacked}
            if self._waiting and _shapes(self._waiting[0]) != _shapes(row):
                self._flush()
            self._waiting.append(row)
            self._beside = beside
            if len(self._waiting) == size:
                self._flush()

    def _flush(self) -> None:
        """A last, short batch is filled up by repeating its rows, which widens no range."""
        if rows := self._waiting:
            size = max(_declared_rows(wanted) or 0 for wanted in rows[0])
            batch = {wanted: [rows[i % len(rows)][wanted] for i in range(size)] for wanted in rows[0]}
            self._batches.append(batch | {wanted: [array] for wanted, array in self._beside.items()})
            self._waiting = []


def _shapes(arrays: Arrays) -> dict[Input, tuple[int, ...]]:
    return {wanted: array.shape for wanted, array in arrays.items()}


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


def _cut(arrays: Arrays, least: int) -> list[Batch]:
    """Modest batches, and `least` of them if there are rows enough."""
    stacked = _along_batch_axis(arrays)
    if not stacked:
        return [{wanted: [array] for wanted, array in arrays.items()}]
    rows = arrays[stacked[0]].shape[0]
    heaviest = max(math.prod(arrays[x].shape[1:]) * _weight(x) for x in stacked)
    step = max(1, min(rows // least, _MOST_ROWS, _MOST_ELEMENTS // max(1, heaviest)))
    return [
        {x: [array[start : start + step] if x in stacked else array] for x, array in arrays.items()}
        for start in range(0, rows, step)
    ]


def _weight(wanted: Input) -> int:
    is_index = wanted.dtype is not None and wanted.dtype.kind == "i" and wanted.dtype.itemsize >= 4
    return _ELEMENTS_PER_TOKEN if is_index else 1


def _along_batch_axis(arrays: Arrays) -> list[Input]:
    """The inputs to cut, or none if their dynamic first axis may be something other than a batch."""
    shapes = {x: x.shape for x in arrays if x.shape and _declared_rows(x) is None}
    sizes = {arrays[x].shape[0] for x in shapes}
    symbols = {shape[0] for shape in shapes.values() if isinstance(shape[0], str)}
    if (
        len(sizes) != 1
        or 0 in sizes
        or all(len(shape) < 2 for shape in shapes.values())
        or any(_NOT_A_BATCH.search(symbol) for symbol in symbols)
        or any(symbols.intersection(shape[1:]) for shape in shapes.values())
        or any(sizes.intersection(array.shape) for x, array in arrays.items() if x not in shapes)
    ):
        return []
    return list(shapes)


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
