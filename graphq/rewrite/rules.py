"""What a rule is, and how one is tried on a node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import networkx as nx

from graphq.errors import GraphqError, InputError
from graphq.ir import Node, Value
from graphq.numerics import Tolerance
from graphq.rewrite.builder import Builder
from graphq.rewrite.matcher import EMPTY, Match, Matcher
from graphq.rewrite.patterns import Call, Pattern, Quantizer, heads


@dataclass(frozen=True)
class Skip:
    """What a rule returns to decline, with the reason that `explain` gives."""

    reason: str = "the rule declined"


Outcome: TypeAlias = Value | Sequence[Value] | Skip | None


class Proposal(NamedTuple):
    """A replacement that is staged but not yet in the graph."""

    builder: Builder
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

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def location(self) -> str:
        code = self.function.__code__
        return f"{code.co_filename}:{code.co_firstlineno}"

    @cached_property
    def roots(self) -> list[Call | Quantizer]:
        """The alternatives for the node that the rule is offered."""
        return _calls(self.patterns[0], self.name)

    @cached_property
    def captures(self) -> dict[str, None]:
        return {name: None for pattern in self.patterns for name in pattern.captures}

    def propose(self, node: Node, failures: list[tuple[int, str]] | None = None) -> Proposal | None:
        """The first match that the function accepts. `failures` gains how far each other one got, and why."""
        for match, results in self._matches(node, Matcher(failures)):
            builder = Builder(node, self.name, match.nodes)
            outcome = self._call(builder, match)
            if isinstance(outcome, Value | list | tuple):
                new = [outcome] if isinstance(outcome, Value) else outcome
                old = self._replaced(results, new)
                if any(before is not after for before, after in zip(old, new, strict=True)):
                    return Proposal(builder, old, new)
            elif outcome is not None and not isinstance(outcome, Skip):
                raise GraphqError(f"{self!r} returned {outcome!r}; wrap a constant in b.constant(...)")
            if failures is not None:
                reason = outcome.reason if isinstance(outcome, Skip) else Skip.reason
                failures.append((_PAST_EVERY_MISMATCH, reason))
        return None

    def _matches(self, node: Node, matcher: Matcher) -> Iterator[tuple[Match, list[Value]]]:
        for result in node.outputs:
            for match in matcher.value(self.patterns[0], result, EMPTY):
                yield from self._further_roots(match, [result], matcher)

    def _further_roots(
        self, match: Match, results: list[Value], matcher: Matcher
    ) -> Iterator[tuple[Match, list[Value]]]:
        if len(results) == len(self.patterns):
            if len(results) == 1 or _independent(match, results):
                yield match, results
            return
        pattern = self.patterns[len(results)]
        for result in _near(match, pattern):
            if result not in results:
                for found in matcher.value(pattern, result, match):
                    yield from self._further_roots(found, [*results, result], matcher)

    def _call(self, builder: Builder, match: Match) -> Outcome:
        try:
            return self.function(builder, **{**self.captures, **match.bindings})
        except Exception as error:
            error.add_note(f"in {self!r}, on {builder.root!r}")
            raise

    def _replaced(self, results: list[Value], new: Sequence[Value]) -> Sequence[Value]:
        """One value for each pattern, or else one for each result of the single matched node."""
        node = results[0].producer
        if all(isinstance(value, Value) for value in new):
            if len(new) == len(results):
                return results
            if node is not None and len(results) == 1 and len(new) == len(node.outputs):
                return node.outputs
        raise GraphqError(f"{self!r} returned {new!r}, which is not one value for each result of {node!r}")

    def __repr__(self) -> str:
        return f"rule {self.name} ({self.location})"


_PAST_EVERY_MISMATCH = 1 << 30
_ANY_OPSET = range(1 << 30)


def rule(
    pattern: Pattern | Sequence[Pattern], *, keeps: Tolerance, opset: int | range | None = None
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of a function that takes a `Builder`, then each of the pattern's captures by name.

    It returns the value that replaces the matched one, or declines with `Skip` or None. Several
    patterns that share a capture match together, and the function returns one value for each.
    `opset` is the first version of the root's domain that the rule holds for, or a range of them.
    """
    patterns = (pattern,) if isinstance(pattern, Pattern) else tuple(pattern)
    opsets = _ANY_OPSET[opset:] if opset is None or isinstance(opset, int) else opset
    if not isinstance(keeps, Tolerance):
        raise InputError(f"keeps must be EXACT, ROUNDING or steps(n), not {keeps!r}")

    def decorate(function: Callable[..., Outcome]) -> Rule:
        made = Rule(patterns, function, keeps, opsets, function.__name__)
        for each in patterns:
            _calls(each, made.name)
        try:
            inspect.signature(function).bind(None, **made.captures)
        except TypeError as error:
            wanted = ", ".join(["b", *made.captures])
            raise InputError(f"to suit its pattern, {made!r} must take ({wanted}): {error}") from None
        return made

    return decorate


def _calls(pattern: Pattern, name: str) -> list[Call | Quantizer]:
    found = heads(pattern)
    calls = [head for head in found if isinstance(head, Call | Quantizer)]
    if len(calls) != len(found):
        raise InputError(f"the pattern of rule {name} must start with an operator, not with {pattern}")
    return calls


def _depth(pattern: Pattern) -> int:
    return isinstance(pattern, Call | Quantizer) + max(map(_depth, pattern.parts), default=0)


def _near(match: Match, pattern: Pattern) -> list[Value]:
    """The values that `pattern` could match, given that it shares a capture with what has matched."""
    graph = match.nodes[0].graph
    shared: list[Any] = [match.bindings.get(name) for name in pattern.captures]
    frontier = [value for value in shared if isinstance(value, Value)]
    near: dict[Value, None] = {}
    for _ in range(_depth(pattern)):
        frontier = [result for value in frontier for node in graph.readers(value) for result in node.outputs]
        near |= dict.fromkeys(frontier)
    return list(near)


def _independent(match: Match, results: list[Value]) -> bool:
    """Replacing several roots at once would close a cycle if one fed another's operands."""
    graph = results[0].graph
    view, roots = graph.as_networkx(), {result.producer for result in results}
    read = {value.producer for node in match.nodes for value in node.dependencies} - set(match.nodes)
    upstream = [node for node in read if node is not None and node.graph is graph]
    return all(roots.isdisjoint(layer) for layer in nx.bfs_layers(view.reverse(copy=False), upstream))
