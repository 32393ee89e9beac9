"""The feeds that a model is calibrated and checked on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, overload

from graphq.errors import InputError
from graphq.files import PathLike, naming
from graphq.formats.samples.batching import Batcher
from graphq.formats.samples.cutting import Batch, PieceRows, read_batch
from graphq.formats.samples.data import Data
from graphq.formats.samples.language import Language
from graphq.formats.samples.sources import read_records
from graphq.formats.samples.unnamed import Record
from graphq.formats.samples.values import check_values
from graphq.ir import Array, Model


class _DataReader(Protocol):
    def get_next(self) -> Any: ...


SampleSource: TypeAlias = PathLike | Data | Iterable[Any] | Callable[[], Any] | _DataReader


class Samples(Sequence[dict[str, Array]]):
    """Feeds, each read when it is asked for. A slice reads nothing, and a pickle refers to the files."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    @overload
    def __getitem__(self, index: int) -> dict[str, Array]: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> dict[str, Array] | Samples:
        return Samples(self._batches[index]) if isinstance(index, slice) else read_batch(self._batches[index])

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(read_batch, self._batches)

    def __repr__(self) -> str:
        return f"<Samples: {len(self)} feeds>"


def fit_samples(data: SampleSource, model: Model, piece_rows: PieceRows) -> Samples:
    """Read and check every sample, and make batches of them."""
    if isinstance(data, str | os.PathLike):
        data = Data(data)
    records = read_records(data, model)
    if language := Language.of(model):
        records = [x for record in records for x in _completed(record, language)]
    batcher = Batcher(lone=len(records) == 1, piece_rows=piece_rows)
    for origin, arrays in records:
        with naming(origin):
            for wanted, array in arrays.items():
                check_values(array, wanted)
            batcher.add(arrays)
    if not (batches := batcher.finish()):
        raise InputError(f"{data.path if isinstance(data, Data) else 'data'}: no samples")
    return Samples(batches)


def _completed(record: Record, language: Language) -> list[Record]:
    with naming(record.origin):
        return [Record(record.origin, dict(arrays)) for arrays in language.samples(record.arrays)]
