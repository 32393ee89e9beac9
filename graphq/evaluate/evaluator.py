"""Running candidates against the float model, which is itself run only once."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphq.errors import InputError
from graphq.evaluate.comparer import Comparer, Outputs
from graphq.evaluate.comparison import Comparison
from graphq.evaluate.criteria import Criterion, quotient
from graphq.evaluate.floor import Floor
from graphq.evaluate.interface import Interface
from graphq.evaluate.runner import Runner, runs_fused_as_reference
from graphq.evaluate.split import feedback_of, spread_over_streams, stream_ends
from graphq.formats.samples import Step
from graphq.ir import Array, Model
from graphq.numerics import QParams
from graphq.progress import progress
from graphq.runtime import CannotRun, Feed

_MAX_SAMPLES = 32
_MAX_KEPT_BYTES = 128 << 20
_MIN_KEPT_SAMPLES = 2


class Evaluator:
    """Holds the float model's outputs on some of the samples, and compares other models with them."""

    def __init__(
        self,
        reference: Model,
        samples: Sequence[Feed],
        floor: Floor | None = None,
        provider: str | None = None,
        fused: bool = True,
        *,
        max_samples: int = _MAX_SAMPLES,
    ) -> None:
        """Without `fused`, quantizers are simulated, so that this CPU's kernels play no part."""
        self.comparer = Comparer(reference, floor, feedback_of(samples))
        self.floor = self.comparer.floor
        self._reference, self._provider, self._fused = reference, provider, fused
        self._samples = spread_over_streams(samples, max_samples)
        self.has_samples = bool(samples)
        self._decodes = self.comparer.language is not None
        self._last: tuple[Model, Comparison] | None = None

    @cached_property
    def skip_reason(self) -> str | None:
        """Why no outputs can be compared, if that is so. Only the user's metric then evaluates a model."""
        try:
            return None if self._samples and self._expected else "there are no samples"
        except CannotRun as error:
            return str(error)

    def compare(self, model: Model) -> Comparison:
        """The last model's result is remembered, so do not edit a model and ask again."""
        if self._last is None or self._last[0] is not model:
            comparison = Comparison((), 0) if self.skip_reason else self._run(model)
            if (metric := self._metric_criterion(model)) and metric.headroom_db < comparison.headroom_db:
                shortfall = metric.finding if metric.headroom_db < 0 else None
                comparison = replace(comparison, headroom_db=metric.headroom_db, shortfall=shortfall)
            self._last = model, comparison
        return self._last[1]

    def compare_outputs(self, actual: Iterable[Outputs]) -> Comparison:
        """Evaluate what a `Runner` gave on this evaluator's samples."""
        comparison = self.comparer.compare(
            zip(self._expected, actual, strict=False), stream_ends(self._samples)
        )
        return by_sample(comparison, self.comparer, self._samples)

    def outputs_needing_floats(self) -> list[str]:
        """The outputs that would miss the floor as 8-bit integers with one scale, even in an exact model."""
        if self.skip_reason:
            return []
        rounded = [dict(outputs) for outputs in self._expected]
        for name, value in self._reference.graph.outputs_by_name().items():
            if value.dtype == np.float32 and isinstance(rounded[0].get(name), np.ndarray):
                finite = np.concatenate([x[name][np.isfinite(x[name])] for x in rounded])
                qparams = QParams.from_range(finite.min(initial=0), finite.max(initial=0))
                for outputs in rounded:
                    outputs[name] = qparams.snap(outputs[name])
        return [x.name for x in self.compare_outputs(rounded) if x.shortfall and x.kind != "empty"]

    def runnable(self, model: Model) -> Model:
        """The form of a candidate that takes the samples. A subclass may adapt it."""
        return model

    @cached_property
    def _expected(self) -> list[dict[str, Array]]:
        if self._decodes:
            with suppress(CannotRun):  # its inputs only look like those of a decoder
                return self._run_reference()
            self._decodes = False
        return self._run_reference()

    def _run_reference(self) -> list[dict[str, Array]]:
        runner = Runner(
            self._reference,
            self._provider,
            fused=runs_fused_as_reference(self._reference),
            interface=Interface(),
            decodes=self._decodes,
        )
        expected, kept_bytes = [], 0
        for outputs in runner.run_all(
            progress(self._samples, "Running the float model"), self.comparer.feedback
        ):
            expected.append(outputs)
            kept_bytes += sum(getattr(output, "nbytes", 0) for output in outputs.values())
            if kept_bytes > _MAX_KEPT_BYTES and len(expected) >= _MIN_KEPT_SAMPLES:
                break
        return expected

    def _run(self, model: Model) -> Comparison:
        runner = Runner(self.runnable(model), self._provider, fused=self._fused, decodes=self._decodes)
        return self.compare_outputs(runner.run_all(self._samples, self.comparer.feedback))

    @cached_property
    def _float_score(self) -> float:
        if not math.isfinite(score := self._score(self._reference)):
            raise InputError(f"the metric must give the float model a finite score, not {score}")
        return score

    def _score(self, model: Model) -> float:
        assert self.floor.metric is not None
        score = self.floor.metric(model.copy())
        try:
            return float(score)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"the metric must return one number, not a {type(score).__name__}") from None

    def _metric_criterion(self, model: Model) -> Criterion | None:
        """A drop in the score is taken to grow as the error power does."""
        if self.floor.max_drop is None:
            return None
        min_score, score = self._float_score - self.floor.max_drop, self._score(model)
        drop = math.inf if math.isnan(score) else max(self._float_score - score, 0)
        share = quotient(drop, self.floor.max_drop)
        share = min(share, 1) if score >= min_score else share
        return Criterion(
            share, share, f"the metric gives a score of {score:.6g}, where {min_score:.6g} is needed"
        )


def by_sample(comparison: Comparison, comparer: Comparer, samples: Sequence[Feed]) -> Comparison:
    """Counts a sample once, though a recurrent model runs it twice if it is no step of a stream."""
    runs_twice = comparer.feedback and samples and not isinstance(samples[0], Step)
    return replace(comparison, samples=-(-comparison.samples // 2)) if runs_twice else comparison
