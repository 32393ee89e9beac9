"""What a rule is, and how one is tried on a node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from graphq.errors import GraphqError, InputError
from graphq.ir import Node, Op, Value
from graphq.numerics import NOTHING, Assumptions, Tolerance
from graphq.rewrite.builder import Builder, CannotBuild
from graphq.rewrite.feasibility import check_feasible
from graphq.rewrite.matcher import EMPTY, Match, Matcher
from graphq.rewrite.patterns import Call, Pattern, Quantizer, heads
from graphq.rewrite.roots import further_roots
from graphq.rewrite.spelling import check_node, opset_remedy


@dataclass(frozen=True)
class Skip:
    """What a rule returns to decline, with the reason that `explain` gives."""

    reason: str = "the rule declined"


Outcome: TypeAlias = Value | Sequence[Value] | Skip | None


class Proposal(NamedTuple):
    """A replacement that is staged but not yet in the graph."""

    builder: Builder
    matched: Sequence[Node]
    old: Sequence[Value]
    new: Sequence[Value]


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """Made by the `rule` decorator."""

    patterns: tuple[Pattern, ...]
    function: Callable[..., Outcome]
    keeps: Tolerance
    opsets: range
    name: str
    assumes: Assumptions = NOTHING

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def location(self) -> str:
        code = getattr(inspect.unwrap(getattr(self.function, "func", self.function)), "__code__", None)
        return f"{code.co_filename}:{code.co_firstlineno}" if code else "no source"

    @cached_property
    def roots(self) -> list[Call | Quantizer]:
        """The alternatives for the node that the rule is offered."""
        return _calls(self.patterns[0], self.name)

    @cached_property
    def captures(self) -> dict[str, None]:
        return {name: None for pattern in self.patterns for name in pattern.captures}

    @cached_property
    def arguments(self) -> dict[str, None]:
        """What the function is given: every capture, and the shape variables that it asks for."""
        parameters = inspect.signature(self.function).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        asked = list(parameters)[1:]
        sizes = (name for pattern in self.patterns for name in pattern.sizes)
        return self.captures | {name: None for name in sizes if takes_all or name in asked}

    def holds_for(self, op: Op, opsets: Mapping[str, int]) -> bool:
        """Whether the rule holds in a model with these opsets, at a root with this operator."""
        return op.domain not in opsets or opsets[op.domain] in self.opsets

    def propose(self, node: Node, failures: list[tuple[int, str]] | None = None) -> Proposal | None:
        """The first match that the function accepts. `failures` gains how far each other one got, and why."""
        try:
            for match, results in self._matches(node, Matcher(failures)):
                outcome = self._consider(node, match, results)
                if isinstance(outcome, Proposal):
                    return outcome
                if failures is not None:
                    failures.append((PAST_EVERY_MISMATCH, outcome.reason))
        except Exception as error:
            error.add_note(f"in {self!r}, on {node!r}")
            raise
        return None

    def _matches(self, node: Node, matcher: Matcher) -> Iterator[tuple[Match, list[Value]]]:
        for result in node.outputs:
            for match in matcher.value(self.patterns[0], result, EMPTY):
                if len(self.patterns) == 1:
                    yield match, [result]
                else:
                    yield from further_roots(self.patterns, match, [result], matcher)

    def _consider(self, node: Node, match: Match, results: list[Value]) -> Proposal | Skip:
        builder, bound = Builder(node, self.name, match.nodes), match.bindings
        try:
            outcome = self.function(builder, **{name: bound.get(name) for name in self.arguments})
        except CannotBuild as error:
            return Skip(str(error))
        if outcome is None or isinstance(outcome, Skip):
            return outcome or Skip()
        # Replacing a result that nobody reads achieves nothing, and could go on for ever.
        pairs = _pairs(results, outcome)
        changes = [(old, new) for old, new in pairs if old is not new and old.graph.is_used(old)]
        if not changes:
            return Skip("it would change no value that is used")
        for matched in match.nodes:
            if matched.controls and any(new.producer not in builder.staged for _, new in changes):
                return Skip(f"{matched!r} waits for control inputs, which only a new node could take over")
        for staged in builder.staged:
            if staged.source is None:
                check_node(staged, opset_remedy(node.op))
        return Proposal(builder, match.nodes, *zip(*changes, strict=True))

    def __repr__(self) -> str:
        return f"rule {self.name} ({self.location})"


PAST_EVERY_MISMATCH = 1 << 30
_ANY_OPSET = range(1 << 30)


def rule(
    pattern: Pattern | list[Pattern] | tuple[Pattern, ...],
    *,
    keeps: Tolerance,
    opset: int | range | None = None,
    assumes: Assumptions = NOTHING,
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of a function that takes a `Builder`, then each of the pattern's captures by name.

    It returns the value that replaces the matched one, or declines with `Skip` or None. Several
    patterns that share a capture match together, and the function returns one value for each.
    `opset` is the first version of the root's domain that the rule holds for, or a range of them.
    `assumes` limits the claim in `keeps` to some values, as in `FINITE & NONEMPTY`.
    """
    patterns = tuple(pattern) if isinstance(pattern, list | tuple) else (pattern,)
    if not patterns or not all(isinstance(each, Pattern) for each in patterns):
        raise InputError(f"a rule needs a pattern such as op.Relu(v.x), not {pattern!r}")
    if not isinstance(keeps, Tolerance):
        raise InputError(f"keeps must be EXACT, ROUNDING or steps(n), not {keeps!r}")
    if not isinstance(opset, int | range | None):
        raise InputError(f"opset must be a first version or a range(first, past_last), not {opset!r}")
    if not isinstance(assumes, Assumptions):
        raise InputError(
            f"assumes must be assumptions such as FINITE or within(a, b), joined by &, not {assumes!r}"
        )
    opsets = opset if isinstance(opset, range) else _ANY_OPSET[opset:]

    def decorate(function: Callable[..., Outcome]) -> Rule:
        name = getattr(getattr(function, "func", function), "__name__", "rule")
        made = Rule(patterns, function, keeps, opsets, name, assumes)
        _check_patterns(patterns, name)
        check_feasible(patterns, None if opset is None else opsets, name)
        _check_parameters(made)
        return made

    return decorate


def _check_patterns(patterns: Sequence[Pattern], name: str) -> None:
    bound: set[str] = set()
    for position, pattern in enumerate(patterns):
        _calls(pattern, name)
        if position and bound.isdisjoint(pattern.captures):
            raise InputError(f"in rule {name}, {pattern} must share a capture with a pattern before it")
        bound.update(pattern.captures)


def _check_parameters(made: Rule) -> None:
    signature = inspect.signature(made.function)
    try:
        signature.bind(None, **made.arguments)
    except TypeError as error:
        if "b" in made.captures and list(signature.parameters)[:1] == ["b"]:
            raise InputError(
                f"in {made!r}, b is the builder, so the capture v.b needs another name"
            ) from None
        wanted = ", ".join(["b", *made.arguments])
        raise InputError(f"to suit its pattern, {made!r} must take ({wanted}): {error}") from None


def _pairs(results: list[Value], outcome: object) -> Iterable[tuple[Value, Value]]:
    """A rule returns one value for each pattern, or else one for each result of the single matched node."""
    if isinstance(outcome, Value) and len(results) == 1:
        return ((results[0], outcome),)
    new: list[Any] = list(outcome) if isinstance(outcome, list | tuple) else [outcome]
    for value in new:
        if not isinstance(value, Value):
            raise GraphqError(f"a rule returns values, Skip(...) or None, not {value!r}{_remedy(value)}")
    node = results[0].producer
    old = node.outputs if node is not None and len(results) == 1 and len(new) != 1 else results
    if len(new) != len(old):
        raise GraphqError(f"the rule returned {len(new)} values in place of {len(old)}")
    return zip(old, new, strict=True)


def _remedy(returned: object) -> str:
    if isinstance(returned, Node):
        return "; return its .output or .outputs"
    if isinstance(returned, Pattern):
        return "; build with b, not with op and v"
    if returned is Skip or isinstance(returned, bool):
        return ""
    return "; wrap a constant in b.constant(...)"


def _calls(pattern: Pattern, name: str) -> list[Call | Quantizer]:
    found = heads(pattern)
    calls = [head for head in found if isinstance(head, Call | Quantizer)]
    if len(calls) != len(found):
        raise InputError(f"the pattern of rule {name} must start with an operator, not with {pattern}")
    return calls
