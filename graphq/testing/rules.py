"""Checking a rule against its own claim, on models grown from its pattern."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hypothesis import strategies as st

from graphq.errors import InputError
from graphq.formats import load
from graphq.ir import Model, Node
from graphq.pipeline import Observer, PassManager, RuleInfo
from graphq.rewrite import Pattern, Rewrite, Rule, explain
from graphq.rewrite.guards import IsConstant, Satisfies
from graphq.rewrite.patterns import Call, Guarded, Quantizer
from graphq.runtime import CannotRun
from graphq.testing import signatures
from graphq.testing.choices import Chooser, Decisions, Record
from graphq.testing.examples import TF_PRODUCER, Example, blank_model, finish, proto_of
from graphq.testing.generators import has_generator
from graphq.testing.growing import Grower
from graphq.testing.hints import Hints, hints_in
from graphq.testing.models import GivenExample, given_example
from graphq.testing.search import search
from graphq.testing.site import DeadEnd, Wish
from graphq.testing.trial import Failure, compare, crash

_OPSETS = (21, 18, 17, 13, 11, 23, 24, 20, 19, 14, 12, 10, 9)
"""The first that can express a pattern is its usual opset, and the first five are the ones most met."""

_FIRST_TF_PRODUCER = 1
_SCOUTED = 600
"""Examples that are drawn blindly, at most, before the rule is found never to fire."""

_PRECEDENTS = 12
_RAREST = 0.2
"""The least share of the wanted firings that makes a check."""
_MOST_REWRITES_A_NODE = 8


def check_rule(rule: Rule, *, examples: Iterable[GivenExample] = (), count: int = 150) -> None:
    """Raise `AssertionError`, with a shrunk counterexample, unless the rule keeps what it claims.

    Models are grown from the pattern until the rule has fired on `count` of them. It also fails if
    the rule rarely fires, raises, leaves an invalid graph or never stops. `examples` are tried first,
    and excuse a rule whose pattern cannot be grown: each is a model, or a pair of one and its inputs.
    """
    __tracebackhide__ = True
    if not isinstance(rule, Rule):
        raise InputError(f"{rule!r} is not a rule; decorate it with @rule(pattern, keeps=...)")
    check = _RuleCheck(rule)
    given = [given_example(example) for example in examples]
    failure = check.try_given(given) or (check.try_grown(count, patient=not given) if count else None)
    if failure:
        raise AssertionError(failure.report(f"{rule!r} is wrong", f"check_rule({rule.name}"))
    if not given and len(check.fired) < max(_RAREST * count, 1):
        raise AssertionError(check.why_it_rarely_fires())
    for advice, doubt in check.doubts.items():
        warnings.warn(doubt.report(f"{rule!r} {advice}", f"check_rule({rule.name}"), stacklevel=2)


class _Limit(Observer):
    """Counts rewrites, and stops a rule that would go on for ever."""

    def __init__(self, model: Model) -> None:
        self.most, self.rewrites = _MOST_REWRITES_A_NODE * len(model.graph.all_nodes()), 0

    def allow_rewrite(self, rule: RuleInfo, node: Node) -> bool:
        self.rewrites += 1
        return self.rewrites <= self.most


class _RuleCheck:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._parts = [part for pattern in rule.patterns for part in _walk(pattern)]
        self._opsets = _opsets(rule, self._parts)
        self._declines: Counter[str] = Counter()
        self.tried = 0
        self.fired: list[Example] = []
        self.doubts: dict[str, Failure] = {}
        """Failures on models that the rule's author never claimed to have in mind."""

    def try_given(self, examples: Sequence[Example]) -> Failure | None:
        for example in examples:
            fired = len(self.fired)
            if failure := self._attempt(example):
                return failure
            if len(self.fired) == fired:
                raise AssertionError(f"{self._rule!r} does not fire on an example: {self._decline(example)}")
        self.fired.clear()
        return None

    def try_grown(self, count: int, *, patient: bool) -> Failure | None:
        """Draw blindly; then, if few examples fired, vary those that did."""
        if not self._opsets:
            return None

        def scouted() -> bool:
            enough_to_vary = self.tried >= 2 * count and len(self.fired) >= min(_PRECEDENTS // 3, count)
            return len(self.fired) >= count or enough_to_vary

        most = max(_SCOUTED * patient, 2 * count)
        failure = search(self._examples([{}]), self._attempt_grown, most, scouted)
        if failure or not 0 < len(self.fired) < count:
            return failure
        precedents = sorted((example.decisions for example in self.fired), key=len)
        varied = self._examples(precedents[:: max(len(precedents) // _PRECEDENTS, 1)])
        return search(varied, self._attempt_grown, 3 * count, lambda: len(self.fired) >= count)

    def why_it_rarely_fires(self) -> str:
        lines = [f"{self._rule!r} rarely fires: on {len(self.fired)} of {self.tried} grown models"]
        lines += [f"  {times} times: {reason}" for reason, times in self._declines.most_common(3)]
        ops = {part.op for part in self._parts if isinstance(part, Call)}
        if not self._opsets:
            lines.append("  no opset has its operators with those operands and attributes")
        elif unknown := sorted(str(x) for x in ops if not has_generator(x)):
            lines.append(f"  there is no generator for {', '.join(unknown)}; add one with @generator")
        return "\n".join([*lines, "Models on which it does fire can be passed as examples=[...]."])

    def _examples(self, precedents: Sequence[Decisions]) -> st.SearchStrategy[Example | None]:
        guards = [part.guard for part in self._parts if isinstance(part, Guarded)]
        tests = [guard.test for guard in guards if isinstance(guard, IsConstant | Satisfies)]
        return _grown(self._rule.patterns, self._opsets, hints_in(self._rule.function, *tests), precedents)

    def _attempt_grown(self, example: Example) -> Failure | None:
        self.tried += 1
        try:
            failure = self._attempt(example)
        except CannotRun as refusal:
            self._declines[str(refusal)] += 1
            return None
        if failure and self._advice(failure):
            failure = self._in_the_usual_opset(example) or failure
        if failure and (advice := self._advice(failure)):
            if advice not in self.doubts or failure.size < self.doubts[advice].size:
                self.doubts[advice] = failure
            return None
        return failure

    def _attempt(self, example: Example) -> Failure | None:
        before = load(example.proto)
        limit = _Limit(before)
        try:
            after = PassManager([Rewrite(self._rule)], [limit]).run(before)
        except Exception as error:  # whatever the rule's function raises
            return crash(example, error)
        if not limit.rewrites:
            if self._declines.total() < 50:
                self._declines[self._decline(example)] += 1
            return None
        failure = compare(example, before, after, self._rule.keeps, once=limit.rewrites == 1)
        if limit.rewrites > limit.most:
            return failure or Failure(example, example.feed, "it matches its own result, and never stops")
        self.fired.append(example)
        return failure

    def _in_the_usual_opset(self, example: Example) -> Failure | None:
        """The same nodes may well fail there too."""
        model = load(example.proto)
        model.opsets.update(self._opsets[0])
        try:
            return self._attempt(replace(example, proto=proto_of(model)))
        except CannotRun:
            return None

    def _advice(self, failure: Failure) -> str | None:
        """What to say instead of failing, if the model is of a kind that the rule is silent on."""
        if failure.example.lacking and failure.reason.startswith("it raises"):
            return f"should expect None for {failure.example.lacking[0]}, which a node may leave out"
        silent = self._rule.opsets.start == 0 and _OPSETS[0] in self._rule.opsets
        if silent and load(failure.example.proto).opsets.get("") != self._opsets[0].get(""):
            return f"holds in opset {self._opsets[0]['']} but not in all; say in which with opset="
        return None

    def _decline(self, example: Example) -> str:
        roots = {root.op for root in self._rule.roots}
        nodes = [node for node in load(example.proto).graph.all_nodes() if node.op in roots]
        return explain(self._rule, nodes[-1]).partition(">: ")[2] if nodes else "no node has its operator"


@st.composite
def _grown(
    draw: st.DrawFn,
    patterns: Sequence[Pattern],
    opsets: Sequence[dict[str, int]],
    hints: Hints,
    precedents: Sequence[Decisions],
) -> Example | None:
    record = Record(draw, precedents[draw(st.integers(0, len(precedents) - 1))])
    choices = Chooser(record, "opset")
    grower = Grower(blank_model(choices.choose(opsets) if choices.chance(0.3) else opsets[0]), record, hints)
    try:
        roots = [grower.grow(pattern, Wish(), f"root{i}").value for i, pattern in enumerate(patterns)]
    except DeadEnd:
        return None
    return finish(grower, [x for root in roots for x in (root.producer.outputs if root.producer else [root])])


def _walk(pattern: Pattern) -> Iterator[Pattern]:
    yield pattern
    for part in pattern.parts:
        yield from _walk(part)


def _opsets(rule: Rule, parts: Sequence[Pattern]) -> list[dict[str, int]]:
    """The versions to grow models in, the usual one first."""
    domains = sorted({part.op.domain for part in parts if isinstance(part, Call | Quantizer)})
    root_domain, held = rule.roots[0].op.domain, rule.opsets
    if root_domain == "tf":
        return [
            {"tf": min(max(producer, held.start), held[-1])} for producer in (TF_PRODUCER, _FIRST_TF_PRODUCER)
        ]
    others = {domain: max(held.start, 1) if domain == root_domain else 1 for domain in domains if domain}
    versions = [
        version
        for version in _OPSETS
        if (root_domain or version in held) and all(signatures.expressible(x, version) for x in rule.patterns)
    ]
    versions.sort(key=lambda x: not all(signatures.expressible(p, x, fully=True) for p in rule.patterns))
    chosen = [x for x in versions if x in (*versions[:1], *_OPSETS[:5], held.start, held[-1])]
    return [{"": version, **others} for version in chosen]
