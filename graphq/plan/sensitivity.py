"""How much of each group's local error reaches the outputs."""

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

_MAX_SAMPLES, _ENOUGH_SAMPLES, _MANY_OUTPUTS = 6, 3, 256
"""The fewer numbers a run gives, the more samples it takes to tell their error."""

_PROBED_TOKENS = 24
"""How much of a decoder's sample is probed. Each token has an output of its own, so a few are enough."""

_MIN_TRIALS = 20
_PRODUCTS = 1e11
"""For all the runs together: a few seconds' worth."""

_MIN_SENSITIVITY, _MIN_CORRECTION = 0.25, 1e-3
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
        self._model, self._floor, self._provider = model, floor, provider
        self._probes = {x: x.probe or entry.probe for entry in table for x in entry.steps}
        layers = (layer for entry in table for layer in entry.group.layers)
        products = sum(x.positions(input_shape(x, context)) * x.weight.tensor.size for x in layers)
        # Short samples are quick, but the very shortest may be unlike the rest.
        ordered = sorted(spread_over(context.samples, 2 * _MAX_SAMPLES), key=_size)
        self._samples = ordered[len(ordered) // 4 :] + ordered[: len(ordered) // 4]
        if decoder := context.decoder:
            self._samples = [
                decoder.part(x, 0, _PROBED_TOKENS, {}) if decoder.is_prompt(x) else x for x in self._samples
            ]
        if ordered:  # the shapes are those of the largest
            products *= (_size(self._samples[0]) + 1) / (_size(ordered[-1]) + 1)
        self._runs = round(_PRODUCTS / (products + 1))
        self._first = first = {
            entry.group: next((x.probe for x in entry.steps if x.probe), entry.probe) for entry in table
        }
        by_group = self._measure(first)
        self._found = {probe: by_group[x.group] for x, probe in self._probes.items()}

    def refine(self) -> None:
        """Probe single candidates where it matters. Until then, one probe stands for all those of a group."""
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
        if probes and self._samples:
            with suppress(CannotRun):  # the shape of some value depends on the noise
                noises = [probe.disturbances for probe in probes.values()]
                noisy = NoisyModel(self._model, self._samples, noises, self._floor, self._provider)
                # Every probe runs on the same samples, since some samples are far more sensitive than others.
                is_narrow = noisy.count_outputs() < _MANY_OUTPUTS
                runs, most = (2 * self._runs, _MAX_SAMPLES) if is_narrow else (self._runs, _ENOUGH_SAMPLES)
                count = min(max(runs // len(probes), 1), most, len(self._samples))
                trials = max(self._runs // count, _MIN_TRIALS)

                def error(batch: Batch) -> float:
                    return min(sum(noisy.error(batch, x) for x in range(count)) / count, _MAX_ERROR)

                found = probe_adaptively(error, _batches(list(probes), trials), trials)
                if any(found.values()):
                    return _per_local_error(found, probes, _MIN_SENSITIVITY / count)
        return dict.fromkeys(probes, 10 ** (self._floor.sqnr / 10))


def _size(feed: Feed) -> int:
    return sum(getattr(x, "size", 0) for x in feed.values())


def probe_adaptively(
    error: Callable[[Batch], float], batches: Sequence[Batch], trials: int
) -> dict[Batch, float]:
    """The errors of batches of probes. While trials are left, the batch with the largest is halved."""
    found: dict[Batch, float] = {}
    waiting = list(batches)
    for left in progress(range(max(trials, len(batches)), 0, -1), "Measuring each layer's sensitivity"):
        if not waiting:
            worst = max((batch for batch in found if len(batch) > 1), key=found.__getitem__, default=None)
            if worst is None or left < 2:
                break
            waiting = [worst[: len(worst) // 2], worst[len(worst) // 2 :]]
            del found[worst]
        batch = waiting.pop()
        found[batch] = error(batch)
    return found


def _per_local_error(
    found: Mapping[Batch, float], probes: Mapping[Group, Probe], min_share: float
) -> dict[Group, float]:
    """Few runs may spare a layer by chance, so none gets less than `min_share` of the median."""
    groups, sensitivities = list(probes), dict[Group, float]()
    for batch, error in found.items():
        local_error = sum(probes[groups[index]].local_error for index in batch) or 1
        sensitivities |= {groups[index]: error / local_error for index in batch}
    least = min_share * median(x for x in sensitivities.values() if x)
    return {group: max(each, least) for group, each in sensitivities.items()}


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


def _batches(groups: Sequence[Group], trials: int) -> list[Batch]:
    """Layers of one shape tend to play one role. If there are too many shapes, neighbours go together."""
    if len(groups) <= trials:
        return [(index,) for index in range(len(groups))]
    most = trials // 2
    alike: dict[object, list[int]] = {}
    for index, group in enumerate(groups):
        alike.setdefault(tuple(layer.weight.shape for layer in group.layers), []).append(index)
    parts = list(alike.values()) if len(alike) <= most else [list(range(len(groups)))]
    size = -(-len(groups) // max(most - len(parts) + 1, 1))
    return [tuple(part[start : start + size]) for part in parts for start in range(0, len(part), size)]
