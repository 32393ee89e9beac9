"""Checking a model after every pass, and tracing a mismatch to the one rewrite that caused it."""

from __future__ import annotations

import bisect
import contextlib
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from graphq.dialects import Trait, has_trait, is_pure
from graphq.errors import CheckError, InputError
from graphq.formats.samples import SampleSource
from graphq.ir import Array, Model, Node
from graphq.numerics import LOSSY, NOTHING, ROUNDING, Assumptions, Tolerance
from graphq.pipeline import Observer, Pass, Pipeline, RuleInfo, run_pass
from graphq.pipeline.base import active_observers
from graphq.rewrite import Rewrite
from graphq.runtime.equivalence import Baseline, tensors_of
from graphq.runtime.inputs import generate_inputs
from graphq.runtime.samples import read_samples
from graphq.runtime.session import CannotRun, Feed
from graphq.runtime.stress import stressing_feeds
from graphq.runtime.validity import new_fault

__all__ = ["Verify"]

_GENERATED_FEEDS = 3
_MAX_OUTPUT_BYTES = 256 << 20
"""The outputs on every sample are held from one pass to the next."""

_measure = partial(Baseline, saturation_counts=True)


class _Snapshot(NamedTuple):
    model: Model
    fingerprint: list[object]
    fired: list[RuleInfo]
    """The rules that have fired since."""


class Verify(Observer):
    """Raises `CheckError` as soon as a pass leaves an invalid graph, or breaks its `keeps`.

    Outputs are compared on `samples`, or else on generated inputs and hard values, and in both cases
    on long sequences made from those. Afterwards, `checked` counts the
    comparisons, and `unchecked` says which could not be made, and why.
    """

    def __init__(self, samples: SampleSource | None = None) -> None:
        self.checked = 0
        self.unchecked: list[str] = []
        self._source = samples
        self._samples: Sequence[Feed] | None = None
        self._running: list[_Snapshot] = []
        self._latest: tuple[list[object], Baseline] | None = None

    def before_pass(self, step: Pass, model: Model) -> None:
        if self._source is not None and self._samples is None:
            self._samples = read_samples(self._source, model)
        if not isinstance(step, Pipeline):  # each of its passes is checked by itself
            self._running.append(_Snapshot(model.copy(), _fingerprint(model), []))

    def after_rule(self, rule: RuleInfo, node: Node, fired: bool, seconds: float) -> None:
        if fired and self._running and rule not in self._running[-1].fired:
            self._running[-1].fired.append(rule)

    def on_failure(self, step: Pass, model: Model, error: Exception) -> None:
        if not isinstance(step, Pipeline):
            self._running.pop()

    def after_pass(self, step: Pass, model: Model, changed: bool) -> None:
        if isinstance(step, Pipeline):
            return
        before, fingerprint = self._running.pop(), _fingerprint(model)
        if not changed and fingerprint == before.fingerprint:
            return
        keeps: Tolerance = getattr(step, "keeps", ROUNDING)
        if isinstance(step, Rewrite) and keeps != LOSSY:  # a rule that never fired excuses nothing
            keeps = max((rule.keeps for rule in before.fired), default=keeps)
        assumes = reduce(operator.and_, (rule.assumes for rule in before.fired), NOTHING)
        if fault := new_fault(before.model, model):
            # An earlier rewrite may have left a graph that looks valid, but does not run.
            witness = None
            with contextlib.suppress(CannotRun):
                witness = None if keeps == LOSSY else self._baseline(before)
            raise CheckError(_accusation(step, before.model, witness, keeps, assumes, fault))
        if keeps == LOSSY:
            self._note(f"not checked: the numbers after {step.name}, which promises no bound on them")
            return
        try:
            baseline = self._baseline(before)
        except CannotRun as reason:
            self._note(f"not checked: {reason}")
            return
        after = model.copy()
        if assumes.is_bounded:  # the range of a value inside the model cannot be told from the inputs
            baseline = _measure(before.model, baseline.feeds)
        if mismatch := baseline.mismatch(after, keeps, inner_steps=True, assumes=assumes):
            feeds = ([], [mismatch.feed]) if mismatch.hard else ([mismatch.feed], [])
            accusation = _accusation(
                step, before.model, _measure(before.model, *feeds), keeps, assumes, str(mismatch)
            )
            raise CheckError(f"{accusation}\n{_describe(mismatch.feed)}" if mismatch.hard else accusation)
        self._latest = None if assumes.is_bounded else (fingerprint, baseline.moved_to(after))
        self.checked += 1

    def _baseline(self, before: _Snapshot) -> Baseline:
        if self._latest is not None and self._latest[0] == before.fingerprint:
            return self._latest[1]
        model = before.model
        if random := next(filter(_is_random, model.graph.all_nodes()), None):
            raise CannotRun(f"the results of {random!r} change from run to run")
        sampled = self._on_samples(model)
        baseline = sampled or _on_generated_inputs(model)
        tensors = [x for outputs in baseline.outputs for x in tensors_of(outputs)]
        if all((x != x).all() for x in tensors):
            raise CannotRun("the model gives nothing but NaN on these inputs")
        baseline.add_hard(stressing_feeds(model, baseline.feeds[0], keep_values=sampled is not None))
        return baseline

    def _on_samples(self, model: Model) -> Baseline | None:
        if self._samples is None:
            return None
        try:
            samples = read_samples(self._samples, model)
        except InputError:  # a pass has changed the model's inputs
            return None
        [outputs] = _measure(model, samples[:1]).outputs
        room = max(_MAX_OUTPUT_BYTES // max(sum(x.nbytes for x in tensors_of(outputs)), 1), 1)
        if room < len(samples):
            self._note(f"not checked: all but {room} of the {len(samples)} samples, whose outputs are large")
        chosen = np.linspace(0, len(samples) - 1, min(room, len(samples))).astype(int)
        return _measure(model, [samples[int(index)] for index in chosen])

    def _note(self, line: str) -> None:
        if line not in self.unchecked:
            self.unchecked.append(line)


def _on_generated_inputs(model: Model) -> Baseline:
    feeds = generate_inputs(model, _GENERATED_FEEDS)
    with contextlib.suppress(CannotRun):
        return _measure(model, feeds)
    for feed in feeds[:-1]:  # the model may not take every size for its open dimensions
        with contextlib.suppress(CannotRun):
            return _measure(model, [feed])
    return _measure(model, feeds[-1:])


def _describe(feed: Feed) -> str:
    def span(array: Array) -> str:
        return f" from {array.min()!s} to {array.max()!s}" if array.size and not array.dtype.hasobject else ""

    inputs = (f"{name!r} {list(x.shape)}{span(x)}" for name, x in feed.items() if isinstance(x, np.ndarray))
    return f"The inputs were made up to be hard: {', '.join(inputs)}."


def _is_random(node: Node) -> bool:
    return has_trait(node.op, Trait.STATEFUL) or (node.is_op("Dropout") and not is_pure(node))


def _fingerprint(model: Model) -> list[object]:
    """Equal for as long as nothing edits the model, whatever a pass says that it did."""
    graphs = [x for top in (model.graph, *(f.graph for f in model.functions)) for x in top.graphs()]
    parts: list[object] = [dict(model.opsets)]
    for graph in graphs:
        parts += [graph.inputs, graph.outputs, [value.const for value in graph.constants]]
        parts += [(node, node.op, node.inputs, id(node.attrs)) for node in graph.nodes]
    return parts


class _FirstRewrites(Observer):
    """Lets only so many rewrites happen, and describes each."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.made: list[str] = []

    def allow_rewrite(self, rule: RuleInfo, node: Node) -> bool:
        if len(self.made) >= self._limit:
            return False
        lineage = (
            f" (made by {node.origin.made_by} from {', '.join(node.origin.originals[:5])})"
            if node.origin
            else ""
        )
        self.made.append(f"rule {rule.name} ({rule.location}), on {node.op} node {node.label!r}{lineage}")
        return True


def _accusation(
    step: Pass, before: Model, baseline: Baseline | None, keeps: Tolerance, assumes: Assumptions, fault: str
) -> str:
    """Replay the pass with ever fewer of its rewrites, to find the first after which the check fails."""

    def replay(limit: float) -> tuple[Model, list[str]]:
        model, rewrites = before.copy(), _FirstRewrites(limit)
        token = active_observers.set((rewrites,))
        try:
            run_pass(step, model)
        finally:
            active_observers.reset(token)
        return model, rewrites.made

    def fault_after(limit: int) -> str | None:
        model, _ = replay(limit)
        mismatch = new_fault(before, model) or (
            baseline and baseline.mismatch(model, keeps, inner_steps=True, assumes=assumes)
        )
        return str(mismatch) if mismatch else None

    _, made = replay(np.inf)
    count = bisect.bisect_left(range(len(made)), True, key=lambda limit: fault_after(limit) is not None)
    if not count:
        return f"pass {step.name} broke the model: {fault}"
    return (
        f"{made[count - 1]}, broke the model: {fault_after(count) or fault}\n"
        f"It is rewrite {count} of {len(made)} in pass {step.name}."
    )
