"""How much of each group's local error reaches the outputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from graphq.evaluate import Floor
from graphq.evaluate.disturbance import output_errors
from graphq.evaluate.split import spread_over
from graphq.ir import Model
from graphq.plan.candidates import Entry
from graphq.progress import progress
from graphq.runtime import CannotRun
from graphq.schemes import Candidate, Context, Group
from graphq.schemes.base import Probe
from graphq.schemes.survey import input_shape

_MAX_PROBES = 64
_MAX_SAMPLES = 16
_PRODUCTS = 2e11
"""For all the runs together, a few seconds' worth. A large model gets one sample whatever that takes."""

_MIN_SENSITIVITY = 0.25
"""As a share of the median, on one sample: a run of a model with few outputs may spare a layer by chance."""

_MIN_CORRECTION = 1e-3
_NEGLIGIBLE_ERROR, _MAX_ERROR = 0.005, 1e6
_MAX_ADDITIVE_ERROR = 5
"""As a share of what the floor allows. Past it the outputs are too wrong for errors to add."""


class Sensitivities:
    """The outputs' error for a local error of 1, as a share of what the floor allows.

    Where that cannot be measured, a layer's error is taken to reach the outputs as it is.
    """

    def __init__(
        self, model: Model, table: Sequence[Entry], context: Context, floor: Floor, provider: str | None
    ) -> None:
        self._model, self._context, self._floor, self._provider = model, context, floor, provider
        self._probes = {x: x.probe or entry.probe for entry in table for x in entry.steps}
        layers = (layer for entry in table for layer in entry.group.layers)
        products = sum(x.positions(input_shape(x, context)) * x.weight.tensor.size for x in layers)
        self._runs = _PRODUCTS / (products + 1)
        first = {entry.group: next((x.probe for x in entry.steps if x.probe), entry.probe) for entry in table}
        by_group = self._measure(first)
        self._found = {probe: by_group[x.group] for x, probe in self._probes.items()}
        # A scheme's own probe speaks for the others too, unless that makes their error matter.
        own = (x for x, probe in self._probes.items() if probe is not first[x.group])
        second = {x.group: self._probes[x] for x in own if self.error(x) > _NEGLIGIBLE_ERROR}
        self._found |= {second[group]: found for group, found in self._measure(second).items()}

    def error(self, candidate: Candidate) -> float:
        return candidate.local_error * self._found[self._probes[candidate]]

    def correct(self, candidate: Candidate, error: float) -> None:
        """Replace an estimate with a measurement. One of 0 is only a difference of two trials."""
        if candidate.local_error:
            probe = self._probes[candidate]
            self._found[probe] = max(error / candidate.local_error, self._found[probe] * _MIN_CORRECTION)

    def _measure(self, probes: Mapping[Group, Probe]) -> dict[Group, float]:
        batches = _batches(probes)
        count = int(np.clip(self._runs / (len(batches) + 1), 1, _MAX_SAMPLES))
        if batches and (samples := spread_over(self._context.samples, count)):
            noises = [[noise for group in batch for noise in probes[group].disturbances] for batch in batches]
            with suppress(CannotRun):  # the shape of some value depends on the noise
                errors = np.minimum(
                    output_errors(self._model, samples, noises, self._floor, self._provider), _MAX_ERROR
                )
                found = errors / [sum(probes[group].local_error for group in batch) or 1 for batch in batches]
                if found.any():
                    found = np.maximum(found, _MIN_SENSITIVITY / len(samples) * np.median(found[found > 0]))
                    return {x: float(each) for batch, each in zip(batches, found, strict=True) for x in batch}
        return dict.fromkeys(probes, 10 ** (self._floor.sqnr / 10))


def attribute_error(
    estimates: Mapping[Group, float], trial: Callable[[Collection[Group]], float]
) -> dict[Group, float]:
    """Each group's share of the error by whole-model trials, about three for each doubling of their number.

    `trial` measures the model with only the given groups quantized. Errors are independent and so add:
    what some groups do, less what half of them do, is the other half's. The worst part is halved each time.
    """
    suspects = tuple(sorted(estimates, key=estimates.__getitem__, reverse=True))
    parts: dict[Sequence[Group], float] = {suspects: min(trial(suspects), _MAX_ERROR)}
    for _ in progress(range(min(len(suspects) - 1, 3 * len(suspects).bit_length())), "Tracing the error"):
        part = max((part for part in parts if len(part) > 1), key=parts.__getitem__)
        error, first, second = parts.pop(part), part[: len(part) // 2], part[len(part) // 2 :]
        parts[first] = min(trial(first), _MAX_ERROR)
        parts[second] = (
            max(error - parts[first], 0) if error < _MAX_ADDITIVE_ERROR else min(trial(second), _MAX_ERROR)
        )
    shares: dict[Group, float] = {}
    for part, error in parts.items():
        total = sum(estimates[group] for group in part)
        shares |= {group: error * (estimates[group] / total if total else 1 / len(part)) for group in part}
    return shares


def _batches(groups: Collection[Group]) -> list[list[Group]]:
    """In a deep model, neighbours of one shape are probed together: they tend to play one role."""
    size = -(-len(groups) // _MAX_PROBES)
    batches: dict[object, list[list[Group]]] = {}
    for group in groups:
        alike = batches.setdefault(tuple(layer.weight.shape for layer in group.layers), [])
        if not alike or len(alike[-1]) == size:
            alike.append([])
        alike[-1].append(group)
    return [batch for alike in batches.values() for batch in alike]
