"""How much of each group's local error reaches the outputs."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import TypeAlias

from graphq.evaluate import Floor
from graphq.evaluate.disturbance import NoisyModel
from graphq.evaluate.split import spread_over
from graphq.ir import Model
from graphq.plan.candidates import Entry
from graphq.progress import progress
from graphq.runtime import CannotRun, Feed
from graphq.schemes import Candidate, Context, Group
from graphq.schemes.base import Probe
from graphq.schemes.survey import input_shape

Batch: TypeAlias = tuple[int, ...]
"""Probes that are switched on together, by their positions."""

_MAX_SAMPLES = 16
_MIN_RUNS, _MAX_RUNS_PER_GROUP = 24, 4
_PRODUCTS = 1e11
"""For all the runs together: a few seconds' worth."""

_PROBED_TOKENS = 24
"""Of a decoder's sample. Each token has an output of its own, so a few are enough."""

_MIN_SENSITIVITY = 0.25
"""As a share of the median, after one run."""

_MIN_CORRECTION = 1e-3
_NEGLIGIBLE_ERROR, _MAX_ERROR = 0.01, 1e6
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
        self._runs = max(round(_PRODUCTS / (products + 1)), _MIN_RUNS)
        if context.decoder:  # its runs are short
            self._runs *= 2
        self._first = first = {
            entry.group: next((x.probe for x in entry.steps if x.probe), entry.probe) for entry in table
        }
        by_group = self._measure(first)
        self._found = {probe: by_group[x.group] for x, probe in self._probes.items()}

    def refine(self) -> None:
        """So far one probe spoke for all of a group's candidates. Where it matters, run their own."""
        own = (x for x, probe in self._probes.items() if probe is not self._first[x.group])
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
        if probes and (samples := _short_first(spread_over(self._context.samples, _MAX_SAMPLES))):
            if decoder := self._context.decoder:
                samples = [
                    decoder.part(x, 0, _PROBED_TOKENS, {}) if decoder.is_prompt(x) else x for x in samples
                ]
            with suppress(CannotRun):  # the shape of some value depends on the noise
                noises = [probe.disturbances for probe in probes.values()]
                noisy = NoisyModel(self._model, samples, noises, self._floor, self._provider)
                runs = min(self._runs, _MAX_RUNS_PER_GROUP * len(probes))
                found = probe_adaptively(noisy.error, _batches(list(probes), runs // 2), runs, len(samples))
                if any(map(any, found.values())):
                    return _per_local_error(found, probes)
        return dict.fromkeys(probes, 10 ** (self._floor.sqnr / 10))


def _short_first(samples: Sequence[Feed]) -> list[Feed]:
    """Most runs are on the first sample. It should be quick, but the very shortest may be unlike the rest."""
    ordered = sorted(samples, key=lambda feed: sum(getattr(x, "size", 0) for x in feed.values()))
    return ordered[len(ordered) // 4 :] + ordered[: len(ordered) // 4]


def probe_adaptively(
    error: Callable[[Batch, int], float], batches: Sequence[Batch], runs: int, samples: int
) -> dict[Batch, list[float]]:
    """The errors of batches of probes, each on one or more samples, from about this many runs.

    Runs go where the error is largest: a batch is halved, and a single probe is run on one more sample.
    """
    found: dict[Batch, list[float]] = {}
    waiting = list(batches)
    for _ in progress(range(runs), "Measuring each layer's sensitivity"):
        if not waiting:
            doubts = {x: e / math.sqrt(len(found[x])) for x, e in _means(found).items()}
            if not (open_ := [x for x in found if len(x) > 1 or len(found[x]) < samples]):
                break
            worst = max(open_, key=lambda x: doubts[x] * math.sqrt(len(x)))
            waiting = [worst] if len(worst) == 1 else [worst[: len(worst) // 2], worst[len(worst) // 2 :]]
            if len(worst) > 1:
                del found[worst]
        errors = found.setdefault(batch := waiting.pop(), [])
        errors.append(min(error(batch, len(errors)), _MAX_ERROR))
    return found | {batch: [min(error(batch, 0), _MAX_ERROR)] for batch in waiting if batch not in found}


def _means(found: Mapping[Batch, Sequence[float]]) -> dict[Batch, float]:
    """Few runs of a model with few outputs may spare a layer by chance, so none is far below the median."""
    means = {batch: sum(errors) / len(errors) for batch, errors in found.items()}
    typical = median([mean / len(batch) for batch, mean in means.items() if mean] or [0])
    return {x: max(mean, _MIN_SENSITIVITY * typical * len(x) / len(found[x])) for x, mean in means.items()}


def _per_local_error(
    found: Mapping[Batch, Sequence[float]], probes: Mapping[Group, Probe]
) -> dict[Group, float]:
    groups, sensitivities = list(probes), dict[Group, float]()
    for batch, error in _means(found).items():
        local_error = sum(probes[groups[index]].local_error for index in batch) or 1
        sensitivities |= {groups[index]: error / local_error for index in batch}
    return sensitivities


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


def _batches(groups: Sequence[Group], most: int) -> list[Batch]:
    """Layers of one shape tend to play one role. If there are too many shapes, neighbours go together."""
    alike: dict[object, list[int]] = {}
    for index, group in enumerate(groups):
        alike.setdefault(tuple(layer.weight.shape for layer in group.layers), []).append(index)
    parts = list(alike.values()) if len(alike) <= most else [list(range(len(groups)))]
    size = -(-len(groups) // max(most - len(parts) + 1, 1))
    return [tuple(part[start : start + size]) for part in parts for start in range(0, len(part), size)]
