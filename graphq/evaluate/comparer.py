"""Choosing how to compare each output, and measuring pairs of raw outputs."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphq.errors import InputError, suggest
from graphq.evaluate.alignment import AlignedMeter
from graphq.evaluate.choices import LabelMeter, is_choice, scores_name
from graphq.evaluate.comparison import Comparison, OutputError
from graphq.evaluate.criteria import MAX_HEADROOM_DB, Criterion
from graphq.evaluate.detections import DetectionMeter, is_detection
from graphq.evaluate.floor import Floor
from graphq.evaluate.language import TOKENS, LanguageMeter
from graphq.evaluate.scores import SCORE_OPS, ScoreMeter
from graphq.evaluate.signals import SignalMeter, find_parts
from graphq.evaluate.states import StateMeter, find_caches
from graphq.evaluate.tracing import is_attention_map, maker_of, moving_values
from graphq.formats.samples.language import Language
from graphq.ir import Array, Model, Value
from graphq.runtime.inputs import rows_indexed_by
from graphq.runtime.states import likely_feedback

Outputs: TypeAlias = Mapping[str, Any]

_MIN_VOCABULARY = 32

_NOTHING_TO_COMPARE = Criterion(
    0,
    np.inf,
    "nothing to compare: in the float model it is empty or NaN on every sample of the check. "
    "Give samples that fill it, or name it with --ignore-output",
)


class Comparer:
    """Knows from the reference's structure how each of its outputs is used. It runs nothing."""

    def __init__(
        self, reference: Model, floor: Floor | None = None, feedback: Mapping[str, str] | None = None
    ) -> None:
        self.floor = floor or Floor()
        self._outputs = reference.graph.outputs_by_name()
        for name in sorted(self.floor.ignored - self._outputs.keys()):
            raise InputError(f"the model has no output {name!r} to ignore{suggest(name, self._outputs)}")
        if self._outputs and self.floor.ignored == self._outputs.keys():
            raise InputError("every output is ignored, so nothing could be checked")
        self.language = Language.of_decoder(reference)
        if feedback is None:
            feedback = {} if self.language else likely_feedback(reference)
        self.feedback = feedback
        """For each output that is a recurrent state, the input that takes it."""
        tables = (rows_indexed_by(value) or 0 for value in reference.graph.inputs)
        self._vocabularies = {rows for rows in tables if rows >= _MIN_VOCABULARY}
        if self.language and self.language.vocabulary:
            self._vocabularies.add(self.language.vocabulary)
        self._moving = moving_values(reference)
        self._states = {*self.feedback, *find_caches(reference, self._vocabularies)}
        self._states.update(self.language.presents.values() if self.language else ())
        if self._states >= self._outputs.keys() - self.floor.ignored:
            self._states = set()  # no output is left to show their effect
        compared = {name: x for name, x in self._outputs.items() if name not in self.floor.ignored}
        self._detections = [name for name, x in compared.items() if is_detection(x, self._moving)]
        self._meters = {
            name: self._meter_for(name, x)
            for name, x in self._outputs.items()
            if name not in self._detections
        }

    def compare(self, pairs: Iterable[tuple[Outputs, Outputs]], ends: Container[int] = ()) -> Comparison:
        """`pairs` gives the reference's outputs and the other model's, a batch at a time.

        After each number of batches in `ends`, a stream is over.
        """
        meters = {name: make() for name, make in self._meters.items()}
        detections = DetectionMeter(self._detections, self.floor)
        numeric: set[str] = set()
        samples = 0
        for expected, actual in pairs:
            samples += 1
            for name in (self._outputs.keys() & expected.keys()) - actual.keys():
                raise InputError(f"the other model has no output {name!r}")
            for name, meter in meters.items():
                if name in expected and _add(meter, expected, actual):  # decoding uses up the cache
                    numeric.add(name)
                if samples in ends:
                    meter.end_stream()
            if self._detections:
                detections.add(expected, actual)
        found = {name: self._settled(meters[name].result(), meters[name].has_values) for name in numeric}
        if samples:
            found |= {x.name: self._settled(x, detections.has_values) for x in detections.results()}
        comparison = Comparison(tuple(found[name] for name in self._outputs if name in found), samples)
        if worst := comparison.worst:
            return replace(comparison, headroom_db=worst.headroom_db, shortfall=worst.shortfall)
        return comparison

    def error_share(self, pairs: Iterable[tuple[Outputs, Outputs]]) -> float:
        """The worst output's error power as a share of what the floor allows. Smooth, and with no margin."""
        return max((output.error_share for output in self.compare(pairs)), default=0.0)

    def _meter_for(self, name: str, value: Value) -> Callable[[], SignalMeter]:
        if name in self._states:
            return partial(StateMeter, name, self.floor, value)
        maker = maker_of(value)
        if is_choice(value):
            return partial(LabelMeter, name, self.floor, unordered=maker == "TopK")
        if self.language and name == self.language.logits:  # also behind an If or a soft cap
            maker = maker if maker in SCORE_OPS else "MatMul"
            return partial(LanguageMeter, name, self.floor, find_parts(value), maker, self._vocabularies)
        if value in self._moving:
            return partial(AlignedMeter, name, self.floor)
        if maker in SCORE_OPS and not is_attention_map(value):
            return partial(ScoreMeter, name, self.floor, find_parts(value), maker, self._vocabularies)
        return partial(SignalMeter, name, self.floor, find_parts(value))

    def _settled(self, result: OutputError, has_values: bool) -> OutputError:
        if result.name in self.floor.ignored:
            return replace(result, kind="ignored", headroom_db=MAX_HEADROOM_DB, error_share=0, shortfall=None)
        value = self._outputs[result.name]
        if has_values or result.kind == "state" or value.producer is None or 0 in (value.shape or ()):
            return result
        return replace(result, kind="empty", sqnr_db=np.nan).held_to([_NOTHING_TO_COMPARE])


def _add(meter: SignalMeter, expected: Outputs, actual: Outputs) -> bool:
    """Says whether the output is of a type that can be compared. Text is, only if it is a label."""
    is_label = isinstance(meter, LabelMeter)
    a, b = (_as_array(x[meter.name]) for x in (expected, actual))
    if a is None or (a.dtype.kind in "OSU" and not is_label):
        return False
    if b is None:
        meter.add_mismatch()
        return True
    if isinstance(meter, LanguageMeter) and TOKENS in expected:
        meter.add_decoded(a, b, expected[TOKENS])
        return True
    meter.add(a, b)
    before, after = (x.get(scores_name(meter.name), np.empty(0)) for x in (expected, actual))
    if isinstance(meter, LabelMeter) and before.size and before.shape == after.shape:
        meter.margins.add(*(x.reshape(-1, x.shape[-1]) for x in (before, after)))
    return True


def _as_array(output: Any) -> Array | None:
    """Sequences and maps count by the numbers that they hold. None stands for an absent optional."""
    if not isinstance(output, list | dict):
        return None if output is None else np.asarray(output)
    items = list(_items(output))
    if len({x.shape for x in items}) == 1:
        return np.stack(items)
    return np.concatenate([x.ravel() for x in items]) if items else np.empty(0)


def _items(output: list[Any] | dict[Any, Any]) -> Iterator[Array]:
    for item in [output[key] for key in sorted(output)] if isinstance(output, dict) else output:
        if (array := _as_array(item)) is not None:
            yield array
