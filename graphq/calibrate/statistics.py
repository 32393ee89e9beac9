"""What calibration learns about a model: a distribution for each value that was watched."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping

from graphq.calibrate.channels import ChannelProfile
from graphq.calibrate.distribution import Distribution
from graphq.errors import InputError
from graphq.ir import Array


class Statistics(Mapping[str, Distribution]):
    """Distributions by value name. Any split or order of the same samples merges to equal statistics."""

    def __init__(
        self, distributions: Mapping[str, Distribution] | None = None, samples: int = 0, fingerprint: str = ""
    ) -> None:
        self._distributions = dict(distributions or {})
        self.samples = samples
        self.fingerprint = fingerprint
        """Of the model that the statistics belong to, or empty if that is not known."""
        self.channels: dict[str, ChannelProfile] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        """The largest that each value had."""
        self.growing: set[str] = set()
        """The values whose range grows with a dynamic axis, so that no fixed range suits them."""

    def add(self, name: str, array: Array) -> None:
        if name not in self._distributions:
            self._distributions[name] = Distribution()
        self._distributions[name].add(array)

    def add_sample(self, values: Mapping[str, Array]) -> None:
        """Add what one run of the model computed, and count it."""
        for name, array in values.items():
            self.add(name, array)
            self._note_shape(name, array.shape)
        self.samples += 1

    def merge(self, *others: Statistics) -> Statistics:
        """New statistics, as if all the samples had been seen in one run."""
        parts = (self, *others)
        fingerprints = {part.fingerprint for part in parts} - {""}
        if len(fingerprints) > 1:
            raise InputError("statistics of different models cannot be merged")
        merged: dict[str, Distribution] = {}
        for part in parts:
            for name, distribution in part.items():
                merged.setdefault(name, Distribution()).update(distribution)
        whole = Statistics(merged, sum(part.samples for part in parts), "".join(fingerprints))
        for part in parts:
            whole.growing |= part.growing
            for name, shape in part.shapes.items():
                whole._note_shape(name, shape)
        first, *others_seen = [part.channels for part in parts if part.samples] or [{}]
        for name, profile in first.items():
            if all(name in seen for seen in others_seen):  # or it would miss some samples' extremes
                whole.channels[name] = copy.copy(profile)
                for seen in others_seen:
                    whole.channels[name].update(seen[name])
        return whole

    def _note_shape(self, name: str, shape: tuple[int, ...]) -> None:
        self.shapes[name] = max(shape, self.shapes.get(name, shape), key=lambda x: (math.prod(x), x))

    def __getitem__(self, name: str) -> Distribution:
        return self._distributions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._distributions)

    def __len__(self) -> int:
        return len(self._distributions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Statistics) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"<Statistics of {len(self)} values over {self.samples} samples>"
