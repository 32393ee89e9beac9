"""Checking a pass on random graphs."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterable, Iterator
from functools import partial, reduce

from graphq.errors import InputError
from graphq.formats import load, to_bytes
from graphq.ir import Model, Op
from graphq.numerics import NOTHING, ROUNDING
from graphq.pipeline import Pass, PassManager, Pipeline
from graphq.rewrite import Pattern, Rewrite, Rule, v
from graphq.runtime import CannotRun
from graphq.testing.examples import Example
from graphq.testing.graphs import random_example
from graphq.testing.hints import Hints, hints_in
from graphq.testing.models import GivenExample, given_example
from graphq.testing.search import search
from graphq.testing.site import GENERATORS, any_node
from graphq.testing.trial import Failure, compare, crash

_MAX_UNGUIDED_DRAWS = 100
"""Graphs that are tried, however small `count` is, before a pass is found never to fire."""


def check_pass(
    step: Pass | str, *, examples: Iterable[GivenExample] = (), count: int = 100, idempotent: bool = True
) -> None:
    """Raise `AssertionError`, with a shrunk counterexample, if the pass misbehaves on a random graph.

    It must leave a valid graph, keep the outputs within its `keeps`, say so if it changes the model,
    and, if `idempotent`, change nothing on a second run. It also fails if it changes no graph at all. The
    `count` graphs favour the operators that its rules or its code name. `examples` are tried first: each is
    a model, or a pair of one and its inputs.
    """
    __tracebackhide__ = True
    check = _PassCheck(step, idempotent)
    failure = next(filter(None, map(check.attempt, map(given_example, examples))), None)
    failure = failure or check.try_random("onnx", count)
    if not (failure or check.changed):
        failure = check.try_random("graphdef", count // 2)
    if not (failure or check.changed) and 0 < count < _MAX_UNGUIDED_DRAWS:
        for format in ("graphdef", "onnx"):
            failure = failure or check.try_random(format, _MAX_UNGUIDED_DRAWS, until_fired=True)
    if failure:
        raise AssertionError(failure.report(f"pass {check.step.name} is wrong", "check_pass(step"))
    if check.refusal and not check.accepted:
        raise AssertionError(f"pass {check.step.name} refuses every model: {check.refusal}")
    if not check.changed:
        raise AssertionError(
            f"pass {check.step.name} never fires: it changed none of {check.accepted} models, so nothing was "
            "checked.\nModels that it does change can be passed as examples=[...]."
        )


def rules_in(step: Pass) -> list[Rule]:
    """The rules of a `Rewrite`, or of all that a pipeline holds."""
    return list(dict.fromkeys(rule for x in _leaves(step) if isinstance(x, Rewrite) for rule in x.rules))


def _leaves(step: Pass) -> Iterator[Pass]:
    if isinstance(step, Pipeline):
        for inner in step.passes:
            yield from _leaves(inner)
    else:
        yield step


def _same_but_for_names(before: Model, after: Model) -> bool:
    """A pass that plans by name first gives each node its own, which is no change worth reporting."""
    copies = before.copy(), after.copy()
    for model in copies:
        model.make_names_unique()
    return to_bytes(copies[0]) == to_bytes(copies[1])


class _PassCheck:
    def __init__(self, step: Pass | str, idempotent: bool) -> None:
        [self.step] = Pipeline([step]).passes
        self._idempotent = idempotent
        self._assumes = reduce(operator.and_, (rule.assumes for rule in rules_in(self.step)), NOTHING)
        self.accepted = self.changed = 0
        self.refusal: InputError | None = None

    def try_random(self, format: str, count: int, *, until_fired: bool = False) -> Failure | None:
        classes = (type(leaf) for leaf in _leaves(self.step) if not isinstance(leaf, Rewrite))
        hints = hints_in(*(x for kind in classes for _, x in inspect.getmembers(kind, inspect.isfunction)))
        examples = partial(
            random_example,
            format,
            self._favoured("" if format == "onnx" else "tf", hints),
            Hints(hints.numbers),
        )
        return search(examples, self._attempt_random, count, lambda: until_fired and self.changed > 0)

    def attempt(self, example: Example) -> Failure | None:
        before = load(example.proto)
        after, manager = before.copy(), PassManager([self.step])
        try:
            changed = manager.apply(after)
            written, again = to_bytes(after), after.copy()
            changed_again = (
                changed and self._idempotent and (manager.apply(again) or to_bytes(again) != written)
            )
        except InputError as refusal:
            self.refusal = refusal
            return None
        except Exception as error:  # whatever the pass raises
            return crash(example, error)
        self.accepted += 1
        is_same = _same_but_for_names(before, after)
        if is_same and not changed:
            return None
        self.changed += not is_same
        keeps = getattr(self.step, "keeps", ROUNDING)
        if failure := compare(example, before, after, keeps, self._assumes, Hints(), once=False):
            return failure
        if not changed:
            return Failure(example, example.feed, "it changes the model, and says that it does not", after)
        if changed_again:
            return Failure(example, example.feed, "a second run changes the model again", again)
        return None

    def _attempt_random(self, example: Example) -> Failure | None:
        try:
            return self.attempt(example)
        except CannotRun:
            return None

    def _favoured(self, domain: str, hints: Hints) -> list[Pattern]:
        patterns = [rule.patterns[0] for rule in rules_in(self.step) if rule.roots[0].op.domain == domain]
        named = [op for word in hints.words if (op := Op(domain, word)) in GENERATORS]
        return [*patterns, *(any_node(op, v.x | any_node(inner, v.x)) for op in named for inner in named)]
