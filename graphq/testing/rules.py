"""Checking a rule against its own claim, on models grown from its pattern."""

from __future__ import annotations

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random

import numpy as np

from graphq.errors import InputError
from graphq.formats import load
from graphq.ir import Model, Node
from graphq.pipeline import Observer, PassManager, RuleInfo
from graphq.rewrite import Rewrite, Rule, explain
from graphq.rewrite.patterns import Call
from graphq.rewrite.spelling import opset_remedy
from graphq.runtime import CannotRun
from graphq.testing.choices import DeadEnd, Decisions, Record
from graphq.testing.claims import claimed_dtypes, claimed_opsets
from graphq.testing.examples import Example, blank_model, finish
from graphq.testing.focus import PLAIN, Focus, schedule
from graphq.testing.generators import has_generator
from graphq.testing.growing import Grower
from graphq.testing.hints import hints_of
from graphq.testing.models import GivenExample, given_example
from graphq.testing.search import shrunk
from graphq.testing.seeds import is_large, seeds_in, variations
from graphq.testing.signatures import parts_of
from graphq.testing.trial import Failure, compare, crash

_SCOUTED = 600
"""How many unguided examples are drawn, at most, before the rule is found never to fire."""

_PRECEDENTS = 4
"""Unguided drawing goes on until the rule has fired this often, or a quarter of the draws are spent."""

_RAREST = 0.2
"""The least share of the wanted firings that makes a check."""
_MAX_REWRITES_PER_NODE = 8
_MAX_EXPLAINED = 50

_ON_POSITIONS = re.compile("^(Arg|Gather|Scatter|NonZero|Shape|Size|TopK)")


def check_rule(rule: Rule, *, examples: Iterable[GivenExample] = (), count: int = 200) -> None:
    """Raise `AssertionError`, with a shrunk counterexample, unless the rule keeps what it claims.

    Models are grown from the pattern until the rule has fired on `count` of them. It also fails if
    the rule rarely fires, raises, leaves an invalid graph or never stops. `examples` are tried first,
    and excuse a rule whose pattern cannot be grown: each is a model, or a pair of one and its inputs.
    The matches in a model that comes without inputs are cut out and varied, so it may be a real one.
    """
    __tracebackhide__ = True
    checked_examples(rule, examples, count)


def checked_examples(rule: Rule, examples: Iterable[GivenExample], count: int) -> list[Example]:
    """Do what `check_rule` does, and give the models on which the rule fired."""
    __tracebackhide__ = True
    if not isinstance(rule, Rule):
        raise InputError(f"{rule!r} is not a rule; decorate it with @rule(pattern, keeps=...)")
    check = _RuleCheck(rule)
    given = [given_example(example, rule.assumes) for example in examples]
    failure = check.try_given(given, count) or (check.try_grown(count, patient=not given) if count else None)
    if failure:
        raise AssertionError(failure.report(f"{rule!r} is wrong", f"check_rule({rule.name}"))
    if not given and len(check.fired) < max(_RAREST * count, 1):
        raise AssertionError(check.why_it_rarely_fires())
    for advice, doubt in check.doubts.items():
        warnings.warn(doubt.report(f"{rule!r} {advice}", f"check_rule({rule.name}"), stacklevel=3)
    return [*check.given, *check.fired]


class _Limit(Observer):
    """Counts rewrites, and stops a rule that would go on for ever."""

    def __init__(self, model: Model) -> None:
        self.most, self.rewrites = _MAX_REWRITES_PER_NODE * len(model.graph.all_nodes()), 0

    def allow_rewrite(self, rule: RuleInfo, node: Node) -> bool:
        self.rewrites += 1
        return self.rewrites <= self.most


class _RuleCheck:
    def __init__(self, rule: Rule) -> None:
        self._rule, self._hints, self._opsets = rule, hints_of(rule), claimed_opsets(rule)
        self._ops = {part.op for part in parts_of(rule.patterns) if isinstance(part, Call)}
        self._refusals: Counter[str] = Counter()
        self._declined: list[Example] = []
        self._random = Random(0)
        self.tried = 0
        self.given: list[Example] = []
        self.fired: list[Example] = []
        self.doubts: dict[str, Failure] = {}
        """Failures on models that the rule's author never claimed to have in mind."""

    def try_given(self, examples: Sequence[Example], count: int) -> Failure | None:
        for example in examples:
            seeds = seeds_in(example, self._rule) if example.free else []
            for model in seeds if seeds and is_large(example) else [example]:
                if failure := self._attempt(model):
                    return failure.with_plain_inputs() if model.free else failure
                if not self.fired:
                    raise AssertionError(
                        f"{self._rule!r} does not fire on an example: {self._decline(model)}"
                    )
                self.given.append(self.fired.pop())
            for varied in variations(seeds, self._opsets, count):
                if failure := self._attempt_grown(varied):
                    return failure.with_plain_inputs()
            self.fired.clear()
        self.tried = 0
        return None

    def try_grown(self, count: int, *, patient: bool) -> Failure | None:
        if not self._opsets:
            return None
        records = itertools.chain(
            self._unguided_draws(count, _SCOUTED if patient else 2 * count), self._turns(count)
        )
        for example in filter(None, map(self._grow, records)):
            if failure := self._attempt_grown(example):
                return self._explained(shrunk(failure, self._grow, self._attempt_grown))
        return None

    def why_it_rarely_fires(self) -> str:
        lines = [f"{self._rule!r} rarely fires: on {len(self.fired)} of {self.tried} grown models"]
        reasons = self._refusals + Counter(map(self._decline, self._declined[:_MAX_EXPLAINED]))
        lines += [f"  {times} times: {reason}" for reason, times in reasons.most_common(3)]
        if not self._opsets:
            lines.append("  no opset has its operators with those operands and attributes")
        elif unknown := sorted(str(x) for x in self._ops if not has_generator(x)):
            lines.append(f"  there is no generator for {', '.join(unknown)}; add one with @generator")
        return "\n".join(
            [*lines, "Models on which it does fire, real ones too, can be passed as examples=[...]."]
        )

    def _schedule(self) -> Iterator[Focus]:
        dtypes = claimed_dtypes(self._rule, self._opsets[0].get("", 0))
        sizes, positions = self._hints.bounding_sizes, any(_ON_POSITIONS.match(x.name) for x in self._ops)
        return schedule(self._opsets, dtypes, sizes, self._rule.assumes, has_positions=positions)

    def _unguided_draws(self, count: int, most: int) -> Iterator[Record]:
        """Every other one has a focus, since a rule may be meant for one opset, or for masks."""
        for index, focus in zip(range(most), self._schedule(), strict=False):
            if len(self.fired) >= (min(_PRECEDENTS, count // 10 + 1) if index < _SCOUTED // 4 else 1):
                return
            yield Record(self._random, focus=focus if index % 2 else PLAIN)

    def _turns(self, count: int) -> Iterator[Record]:
        """For each focus, ever safer ways to make the rule fire, until it has."""
        random = self._random
        fires_unguided = len(self.fired) > 0.1 * self.tried
        for index, focus in zip(range(count * bool(self.fired)), self._schedule(), strict=False):
            if (fired := len(self.fired)) >= count:
                return
            precedent = random.choice(self.fired)
            unguided_tries = 1 if focus.size is None and focus.rank is None else 4
            ways: list[tuple[Decisions, Focus]] = []
            ways += [({}, focus)] * unguided_tries * (fires_unguided or index % 4 == 0)
            ways += [
                (precedent.decisions, x) for x in (focus, focus, random.choice(focus.loosened() or [focus]))
            ]
            ways.append((precedent.decisions, precedent.focus._replace(opsets=focus.opsets)))
            for decisions, tried in ways:
                if len(self.fired) == fired:
                    yield Record(random, decisions, tried)

    def _grow(self, record: Record) -> Example | None:
        model = blank_model(record.focus.opsets or self._opsets[0])
        try:
            grower = Grower(model, record, self._hints, self._rule.assumes)
            return finish(grower, grower.grow_all(self._rule.patterns))
        except DeadEnd:
            return None

    def _attempt_grown(self, example: Example) -> Failure | None:
        self.tried += 1
        try:
            failure = self._attempt(example)
        except CannotRun as refusal:
            self._refusals[str(refusal)] += 1
            return None
        if failure and failure.reason.startswith("it raises") and (advice := _advice(example)):
            if advice not in self.doubts or failure.size < self.doubts[advice].size:
                self.doubts[advice] = failure
            return None
        return failure

    def _attempt(self, example: Example) -> Failure | None:
        before = load(example.proto)
        limit = _Limit(before)
        try:
            with np.errstate(all="ignore"):  # a constant that overflows shows in the result
                after = PassManager([Rewrite(self._rule)], [limit]).run(before)
        except Exception as error:  # whatever the rule's function raises
            return crash(example, error)
        if not limit.rewrites:
            self._declined.append(example)
            return None
        rule, once = self._rule, limit.rewrites == 1
        failure = compare(example, before, after, rule.keeps, rule.assumes, self._hints, once=once)
        if limit.rewrites > limit.most:
            return failure or Failure(example, example.feed, "it matches its own result, and never stops")
        self.fired.append(example)
        return failure

    def _explained(self, failure: Failure) -> Failure:
        """Shrinking has tried the usual opset, so another that is left is part of the cause."""
        opset, usual = ((x or {}).get("") for x in (failure.example.focus.opsets, self._opsets[0]))
        if opset in (None, usual):
            return failure
        remedy = opset_remedy(self._rule.roots[0].op)
        advice = f"That is in opset {opset}. If the rule holds only in others, {remedy}."
        return replace(failure, reason=f"{failure.reason}\n{advice}")

    def _decline(self, example: Example) -> str:
        roots = {root.op for root in self._rule.roots}
        nodes = [node for node in load(example.proto).graph.all_nodes() if node.op in roots]
        return explain(self._rule, nodes[-1]).partition(">: ")[2] if nodes else "no node has its operator"


def _advice(example: Example) -> str | None:
    """What to say instead of failing, if a rule raises on a model of a kind that it is silent on."""
    if example.lacking:
        return f"should expect None for {example.lacking[0]}, which a node may leave out"
    if example.focus.dims == "no rank":
        return "should expect None for the shape of a value whose rank is unknown"
    if example.focus.size == 0 and any(not x.numpy().size for x in load(example.proto).graph.constants):
        return "should expect empty constants"
    return None
