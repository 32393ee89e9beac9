"""The feeds that a model is calibrated and checked on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, overload

import numpy as np

from graphq.errors import InputError
from graphq.files import PathLike, naming
from graphq.formats.samples.batching import Batch, Batcher
from graphq.formats.samples.inputs import inputs_of
from graphq.formats.samples.sources import read_records
from graphq.formats.samples.values import check_values
from graphq.ir import Array, Model


class _DataReader(Protocol):
    def get_next(self) -> Any: ...


SampleSource: TypeAlias = PathLike | Iterable[Any] | Callable[[], Any] | _DataReader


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
        return Samples(self._batches[index]) if isinstance(index, slice) else _feed(self._batches[index])

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(_feed, self._batches)

    def __repr__(self) -> str:
        return f"<Samples: {len(self)} feeds>"


def read_samples(data: SampleSource, model: Model) -> Samples:
    """Fit the data to the model's inputs. Every sample is read and checked once, before any is used."""
    if isinstance(data, Samples):
        return data
    records = read_records(data, inputs_of(model))
    batcher = Batcher(lone=len(records) == 1)
    for origin, arrays in records:
        with naming(origin):
            batcher.add(arrays)
            for wanted, array in arrays.items():
                check_values(array, wanted)
    if not (batches := batcher.finish()):
        raise InputError(f"{data if isinstance(data, str | os.PathLike) else 'data'}: no samples")
    return Samples(batches)


def _feed(batch: Batch) -> dict[str, Array]:
    feed = {}
    for wanted, runs in batch.items():
        array = np.concatenate(runs) if len(runs) > 1 else np.asarray(runs[0])
        feed[wanted.name] = np.asarray(array, wanted.dtype, order="C")
    return feed
