"""Matching a pattern upwards from a node, with backtracking."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphq.dialects import Trait, attribute_defaults, has_trait
from graphq.dialects.qdq import qparams_of
from graphq.ir import Node, Op, Value
from graphq.rewrite.equality import equals_literal, is_close, same
from graphq.rewrite.guards import HasDtype, HasRank, HasShape, Size
from graphq.rewrite.patterns import (
    Approximate,
    Call,
    Capture,
    Each,
    Either,
    Guarded,
    Literal,
    Maybe,
    Named,
    Omittable,
    Pattern,
    Quantizer,
    Sized,
)


@dataclass(slots=True)
class Match:
    """What has been matched so far.

    It is never changed in place, so that backtracking has nothing to undo.
    """

    bindings: Mapping[str | Call, Any]
    """What each capture's name stands for, and the node of each pattern that has been indexed."""
    nodes: tuple[Node, ...]


EMPTY = Match({}, ())

OTHER_OPERATOR = ", not from "
"""In a reason, what comes before the operator that the pattern asks for."""

Operands = Sequence[Value | None]

_MAX_OPERANDS_PERMUTED = 4
_PERMUTATION = (Op("", "Transpose"), "perm")
"""Its default depends on the operand, so the schema cannot give it."""


class Matcher:
    """Gives every way in which a pattern fits. With `failures`, it also records why the others do not."""

    def __init__(self, failures: list[tuple[int, str]] | None = None) -> None:
        self._failures = failures

    def value(self, pattern: Pattern, value: Value | None, match: Match) -> Iterable[Match]:
        if value is None and not isinstance(pattern, Omittable | Either | Literal):
            return self.fail(match, "the operand for {} is omitted", pattern)
        return _MATCHERS[type(pattern)](self, pattern, value, match)

    def _capture(self, pattern: Capture, value: Value, match: Match) -> Iterable[Match]:
        return self._bind(pattern.name, value, match)

    def _omittable(self, pattern: Omittable, value: Value | None, match: Match) -> Iterable[Match]:
        return (match,) if value is None else self.value(pattern.inner, value, match)

    def _either(self, pattern: Either, value: Value | None, match: Match) -> Iterator[Match]:
        for alternative in pattern.alternatives:
            yield from self.value(alternative, value, match)

    def _literal(self, pattern: Literal, value: Value | None, match: Match) -> Iterable[Match]:
        if equals_literal(value, pattern.value):
            return (match,)
        if pattern.value is None:
            return self.fail(match, "{!r} is given where the pattern omits the operand", value)
        if value is not None and value.const is not None and value.const.shape != pattern.value.shape:
            shapes = list(value.const.shape), list(pattern.value.shape)
            return self.fail(
                match, "{!r} is not the constant {}: its shape is {}, not {}", value, pattern, *shapes
            )
        if self._failures is not None and value is not None and value.const and value.const.size == 1:
            return self.fail(match, "{!r} is not the constant {}: it is {!s}", value, pattern, value.numpy())
        return self.fail(match, "{!r} is not the constant {}", value, pattern)

    def _approximate(self, pattern: Approximate, value: Value | None, match: Match) -> Iterable[Match]:
        return (match,) if is_close(value, pattern) else self._literal(pattern, value, match)

    def _named(self, pattern: Named, value: Value, match: Match) -> Iterator[Match]:
        for found in self.value(pattern.inner, value, match):
            yield from self._bind(pattern.name, value, found)

    def _guarded(self, pattern: Guarded, value: Value, match: Match) -> Iterator[Match]:
        # The structure comes first: a guard may have to infer types or decode a tensor.
        for found in self.value(pattern.inner, value, match):
            if not pattern.guard.holds(value):
                actual = value.type if isinstance(pattern.guard, HasDtype | HasRank | HasShape) else "not"
                self.fail(found, "{} must be {}, and {!r} is {}", pattern.inner, pattern.guard, value, actual)
                return
            yield found

    def _sized(self, pattern: Sized, value: Value, match: Match) -> Iterator[Match]:
        for found in self._guarded(pattern, value, match):
            # An unknown size equals only itself.
            shape = (f"{value.name}[{i}]" if dim is None else dim for i, dim in enumerate(value.shape or ()))
            pairs = zip(pattern.guard.dims, pattern.guard.align(tuple(shape)) or (), strict=True)
            sizes = [(dim.name, size) for dim, size in pairs if isinstance(dim, Size)]
            if (bound := self._bind_all(sizes, found)) is not None:
                yield bound

    def _producer(self, pattern: Call | Quantizer, value: Value, match: Match) -> Iterable[Match]:
        node = value.producer
        if node is None:
            return self.fail(match, "{!r} is an input or a constant{}{}", value, OTHER_OPERATOR, pattern.op)
        if node.op != pattern.op:
            return self.fail(match, "{!r} comes from {}{}{}", value, node.op, OTHER_OPERATOR, pattern.op)
        match = Match(match.bindings, (*match.nodes, node))
        if isinstance(pattern, Quantizer):
            return self._quantizer(pattern, node, match)
        if value.index != (pattern.index or 0):
            return self.fail(match, "{!r} is result {} of {!r}", value, value.index, node)
        if pattern.whole is not None:
            if match.bindings.get(pattern.whole, node) is not node:
                return self.fail(match, "the results of {} come from different nodes", pattern.whole)
            match = Match({**match.bindings, pattern.whole: node}, match.nodes)
        return self._call(pattern, node, match)

    def _quantizer(self, pattern: Quantizer, node: Node, match: Match) -> Iterator[Match]:
        for found in self.value(pattern.operand, node.optional_input(0), match):
            if (qparams := qparams_of(node)) is None:
                self.fail(found, "{!r} has no constant integer qparams", node)
                return
            yield from self._bind(pattern.qparams.name, qparams, found)

    def _call(self, pattern: Call, node: Node, match: Match) -> Iterable[Match]:
        if node.attrs or pattern.attributes or pattern.other_attributes:
            with_attributes = self._attributes(pattern, node, match)
            if with_attributes is None:
                return ()
            match = with_attributes
        operands = pattern.operands
        if len(operands) == len(node.inputs) == 1 and not isinstance(operands[0], Each):
            return self.value(operands[0], node.inputs[0], match)
        orders = _orders(node) if len(operands) > 1 else (node.inputs,)
        return (found for inputs in orders for found in self._operands(operands, inputs, node, match))

    def _attributes(self, pattern: Call, node: Node, match: Match) -> Match | None:
        defaults = attribute_defaults(node.op, node.graph.context.opsets)
        captured = []
        for name, wanted in pattern.attributes.items():
            found = node.attrs.get(name, defaults.get(name))
            if found is None and (node.op, name) == _PERMUTATION:
                if (rank := node.input(0).rank) is None:
                    self.fail(match, "{!r} reverses the axes, and their number is unknown", node)
                    return None
                found = list(reversed(range(rank)))
            if isinstance(wanted, Capture):
                captured.append((wanted.name, list(found) if isinstance(found, list) else found))
            elif not same(wanted, found):
                self.fail(match, "{!r} has {}={!r}, not {!r}", node, name, found, wanted)
                return None
        if pattern.other_attributes:
            others = {name: attr for name, attr in node.attrs.items() if name not in pattern.attributes}
            captured.append((pattern.other_attributes.name, others))
        else:
            for name, attr in node.attrs.items():
                if name not in pattern.attributes and not (name in defaults and same(defaults[name], attr)):
                    self.fail(match, "{!r} has {}={!r}, which the pattern does not mention", node, name, attr)
                    return None
        return self._bind_all(captured, match)

    def _operands(
        self, patterns: Sequence[Pattern], values: Operands, node: Node, match: Match
    ) -> Iterator[Match]:
        if not patterns:
            if any(values):
                yield from self.fail(match, "{!r} has more operands than the pattern", node)
            else:
                yield match
            return
        first, rest = patterns[0], patterns[1:]
        if isinstance(first, Each):
            taken = max(len(values) - len(rest), 0)
            candidates = self._each(first.inner, values[:taken], match)
        else:
            taken = 1
            candidates = self.value(first, values[0] if values else None, match)
        for found in candidates:
            yield from self._operands(rest, values[taken:], node, found)

    def _each(self, pattern: Pattern, values: Operands, match: Match) -> Iterable[Match]:
        lists: dict[str, list[Any]] = {name: [] for name in pattern.captures}
        nodes = list(match.nodes)
        shared = pattern.sizes
        start = _keeping(shared, match, match.nodes)  # its nodes rank a failure among the others
        for value in values:
            omitted = value is None and isinstance(pattern, Capture)
            found = start if omitted else next(iter(self.value(pattern, value, start)), None)
            if found is None:
                return ()
            nodes += found.nodes[len(start.nodes) :]
            for name, items in lists.items():
                items.append(found.bindings.get(name))
            if shared:
                start = _keeping(shared, found, match.nodes)
        bound = self._bind_all(lists.items(), Match({**match.bindings, **start.bindings}, tuple(nodes)))
        return () if bound is None else (bound,)

    def _bind(self, name: str, found: Any, match: Match) -> tuple[Match, ...]:
        if name not in match.bindings:
            return (match if name == "_" else Match({**match.bindings, name: found}, match.nodes),)
        if same(match.bindings[name], found):
            return (match,)
        return self.fail(match, "{} is {} in one place and {} in another", name, match.bindings[name], found)

    def _bind_all(self, captured: Iterable[tuple[str, Any]], match: Match) -> Match | None:
        for name, found in captured:
            if not (bound := self._bind(name, found, match)):
                return None
            [match] = bound
        return match

    def fail(self, match: Match, reason: str, *details: object) -> tuple[()]:
        if self._failures is not None:
            self._failures.append((len(match.nodes) + len(match.bindings), reason.format(*details)))
        return ()


_MATCHERS: dict[type[Pattern], Callable[..., Iterable[Match]]] = {
    Approximate: Matcher._approximate,
    Call: Matcher._producer,
    Capture: Matcher._capture,
    Either: Matcher._either,
    Guarded: Matcher._guarded,
    Literal: Matcher._literal,
    Maybe: Matcher._either,
    Named: Matcher._named,
    Omittable: Matcher._omittable,
    Quantizer: Matcher._producer,
    Sized: Matcher._sized,
}


def _keeping(names: Iterable[str], match: Match, nodes: tuple[Node, ...]) -> Match:
    return Match({name: match.bindings[name] for name in names if name in match.bindings}, nodes)


def _orders(node: Node) -> Iterable[Operands]:
    """The operands as written, then in the other orders that mean the same. Too many are only rotated."""
    inputs = node.inputs
    if not has_trait(node.op, Trait.COMMUTATIVE):
        return (inputs,)
    if len(inputs) <= _MAX_OPERANDS_PERMUTED:
        return dict.fromkeys(itertools.permutations(inputs))
    return (inputs[start:] + inputs[:start] for start in range(len(inputs)))
