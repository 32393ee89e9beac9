"""The feeds that a model is calibrated and checked on."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, overload

from graphq.errors import InputError
from graphq.files import PathLike, naming
from graphq.formats.samples.batching import Batcher
from graphq.formats.samples.cutting import Arrays, Batch, PieceRows, read_batch
from graphq.formats.samples.data import Data
from graphq.formats.samples.inputs import inputs_of
from graphq.formats.samples.language import Language
from graphq.formats.samples.sources import read_records
from graphq.formats.samples.unnamed import Record
from graphq.formats.samples.values import check_values
from graphq.ir import Array, Model


class _DataReader(Protocol):
    def get_next(self) -> Any: ...


SampleSource: TypeAlias = PathLike | Data | Iterable[Any] | Callable[[], Any] | _DataReader


class Step(dict[str, Array]):
    """A feed of a stream, which holds the float model's states."""

    position: int
    follows: bool
    """Whether those come from the feed before it."""


class Samples(Sequence[dict[str, Array]]):
    """Feeds, each read when it is asked for. A slice reads nothing, and a pickle refers to the files."""

    def __init__(self, batches: Sequence[Batch], starts: Collection[int] = ()) -> None:
        self._batches, self.starts = batches, frozenset(starts)
        """The first feed of each file or item, and once states are filled in, of each stream."""
        self.feedback: Mapping[str, str] | None = None
        """For each output that is a state, the input that takes it."""
        self.is_streamed = False

    def as_streams(
        self, states: Sequence[Arrays], follows: Sequence[bool], feedback: Mapping[str, str]
    ) -> Samples:
        """The samples with these states added to each feed, and whether each follows the one before."""
        pairs = zip(self._batches, states, strict=True)
        batches = [{**batch, **{x: [array] for x, array in own.items()}} for batch, own in pairs]
        streams = Samples(batches, [index for index, x in enumerate(follows) if not x])
        streams.feedback, streams.is_streamed = feedback, any(follows)
        return streams

    def __len__(self) -> int:
        return len(self._batches)

    @overload
    def __getitem__(self, index: int) -> dict[str, Array]: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> dict[str, Array] | Samples:
        if isinstance(index, slice):
            return Samples(self._batches[index])
        if not self.is_streamed:
            return read_batch(self._batches[index])
        step = Step(read_batch(self._batches[index]))
        step.position = index % len(self)
        step.follows = step.position not in self.starts
        return step

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<Samples: {len(self)} feeds>"


def fit_samples(
    data: SampleSource, model: Model, piece_rows: PieceRows, states: Collection[str] = ()
) -> Samples:
    """Read and check every sample, and make batches of them. The inputs that are `states` may be missing."""
    if isinstance(data, str | os.PathLike):
        data = Data(data)
    records = read_records(data, model, states)
    by_batch = [
        x for x in inputs_of(model) if x.name in states and not all(isinstance(n, int) for n in x.shape or ())
    ]
    if language := Language.of(model):
        records = [x for record in records for x in _completed(record, language)]
    batcher = Batcher(lone=len(records) == 1, piece_rows=piece_rows)
    starts = []
    for origin, arrays in records:
        starts.append(len(batcher))
        with naming(origin):
            for wanted, array in arrays.items():
                check_values(array, wanted)
            batcher.add(arrays if all(x in arrays for x in by_batch) else _rows_as_steps(arrays))
    if not (batches := batcher.finish()):
        raise InputError(f"{data.path if isinstance(data, Data) else 'data'}: no samples")
    return Samples(batches, [start for start in starts if start < len(batches)])


def _rows_as_steps(arrays: Arrays) -> Arrays:
    """Without a state for each of them, rows are the frames of one stream, and no batch."""
    return {
        x: a.reshape((a.shape[0], 1, *a.shape[1:]))
        if x.shape and not isinstance(x.shape[0], int) and len(a.shape) == len(x.shape)
        else a
        for x, a in arrays.items()
    }


def _completed(record: Record, language: Language) -> list[Record]:
    with naming(record.origin):
        return [Record(record.origin, dict(arrays)) for arrays in language.samples(record.arrays)]
