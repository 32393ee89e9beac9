"""What calibration learns about a model: a distribution for each value that was watched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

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

    def add(self, name: str, array: Array) -> None:
        if name not in self._distributions:
            self._distributions[name] = Distribution()
        self._distributions[name].add(array)

    def add_sample(self, values: Mapping[str, Array]) -> None:
        """Add what one run of the model computed, and count it."""
        for name, array in values.items():
            self.add(name, array)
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
        return Statistics(merged, sum(part.samples for part in parts), "".join(fingerprints))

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
