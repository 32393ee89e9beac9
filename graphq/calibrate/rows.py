"""Samples of the rows that layers multiply by their weights, to try a choice on before making it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import TracebackType

import ml_dtypes
import numpy as np

from graphq.calibrate.collection import open_watcher
from graphq.calibrate.layers import Layer
from graphq.ir import Array, Model
from graphq.progress import progress
from graphq.runtime import Feed

_STORED = ml_dtypes.bfloat16
"""Half the bytes, and unlike float16 it cannot overflow."""


@dataclass(frozen=True)
class _Reading:
    """How a layer cuts its input into rows. Layers that do so alike share one sample."""

    value: str
    channels: int
    kernel: tuple[int, ...] | None = None
    dilations: tuple[int, ...] = ()

    @classmethod
    def of(cls, layer: Layer) -> _Reading:
        if not layer.is_conv:
            return cls(layer.input.name, layer.input_channels)
        kernel = layer.shape[2:]
        return cls(
            layer.input.name,
            layer.input_channels,
            kernel,
            tuple(layer.node.attrs.get("dilations", [1] * len(kernel))),
        )

    def pick(self, x: Array, count: int, random: np.random.Generator) -> Array:
        if self.kernel is None:
            rows = x.reshape(-1, self.channels)
            return rows[random.choice(len(rows), min(count, len(rows)), replace=False)]
        # A patch around any position will do: strides and padding barely change the statistics.
        positions = (len(x), *x.shape[2:])
        total = int(np.prod(positions))
        batch, *centres = np.unravel_index(random.choice(total, min(count, total), replace=False), positions)
        taps = np.indices(self.kernel).reshape(len(self.kernel), -1)
        inside, places = np.ones((len(batch), taps.shape[1]), bool), []
        for centre, tap, size, width, dilation in zip(
            centres, taps, x.shape[2:], self.kernel, self.dilations, strict=True
        ):
            place = centre[:, None] + (tap - width // 2) * dilation
            inside &= (place >= 0) & (place < size)
            places.append(place.clip(0, size - 1))
        by_channel = x.swapaxes(0, 1).reshape(self.channels, -1)
        patches: Array = by_channel.take(np.ravel_multi_index((batch[:, None], *places), positions), axis=1)
        patches *= inside
        return patches.swapaxes(0, 1).reshape(len(batch), -1)


class RowSamples:
    """About `capacity` rows for each layer, spread evenly over the samples and kept in a temporary file.

    A row of a convolution is the patch under its kernel. One inside a subgraph has none, as
    values there are read without their shapes.
    """

    def __init__(self, layers: Iterable[Layer], samples: int, capacity: int) -> None:
        wanted = (x for x in layers if x.is_linear or (x.is_conv and x.input.graph.owner is None))
        self._chunks: dict[_Reading, list[tuple[int, int, int]]] = {_Reading.of(x): [] for x in wanted}
        self._random = {reading: np.random.default_rng(0) for reading in self._chunks}
        self._rows_per_sample = capacity / samples
        self._seen = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    @property
    def values(self) -> list[str]:
        """The values that `add` needs."""
        return list(dict.fromkeys(reading.value for reading in self._chunks))

    def add(self, values: Mapping[str, Array]) -> None:
        self._seen += 1
        for reading, chunks in self._chunks.items():
            due = round(self._seen * self._rows_per_sample) - (chunks[-1][2] if chunks else 0)
            if due > 0 and (x := values[reading.value]).size:
                rows = reading.pick(x, due, self._random[reading])
                if not (finite := np.isfinite(rows).all(1)).all():
                    rows = rows[finite]
                rows = rows.astype(_STORED)
                offset = self._file.seek(0, 2)
                self._file.write(rows.tobytes())
                chunks.append((offset, rows.size, (chunks[-1][2] if chunks else 0) + len(rows)))

    def of(self, layer: Layer) -> Array | None:
        """[rows, inputs] in the order of the samples, or None if there are none. This reads the file."""
        chunks = self._chunks.get(_Reading.of(layer)) if layer.is_linear or layer.is_conv else None
        if not chunks or not chunks[-1][2]:
            return None
        parts = []
        for offset, size, _ in chunks:
            self._file.seek(offset)
            parts.append(np.frombuffer(self._file.read(size * np.dtype(_STORED).itemsize), _STORED))
        return np.concatenate(parts).astype(np.float32).reshape(chunks[-1][2], -1)

    def __enter__(self) -> RowSamples:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._file.close()


def observe(
    model: Model,
    samples: Sequence[Feed],
    watchers: Sequence[tuple[Iterable[str], Callable[[Mapping[str, Array]], None]]],
    *,
    description: str,
    provider: str | None = None,
) -> None:
    """Run the samples once. Each watcher names the values that it needs, and is called with them."""
    names = list(dict.fromkeys(name for needed, _ in watchers for name in needed))
    if not names:
        return
    session = open_watcher(model, names, provider, threads=0)
    for feed in progress(samples, description):
        values = session.run(feed)
        for _, watch in watchers:
            watch(values)
        del values  # or two samples' worth would be alive during the next run
