"""Matching a pattern upwards from a node, with backtracking."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphq.dialects import Trait, attribute_defaults, has_trait
from graphq.dialects.qdq import qparams_of
from graphq.ir import Array, Node, Tensor, Value
from graphq.rewrite.patterns import (
    Call,
    Capture,
    Each,
    Either,
    Guarded,
    Literal,
    Named,
    Omittable,
    Pattern,
    Quantizer,
)


class Match(NamedTuple):
    """Never changed in place, so that backtracking has nothing to undo."""

    bindings: Mapping[str, Any]
    nodes: tuple[Node, ...]


EMPTY = Match({}, ())


class Matcher:
    """Yields every way in which a pattern fits. With `failures`, it also records why the others do not."""

    def __init__(self, failures: list[tuple[int, str]] | None = None) -> None:
        self._failures = failures

    def value(self, pattern: Pattern, value: Value | None, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Omittable):
            return iter((match,)) if value is None else self.value(pattern.inner, value, match)
        if isinstance(pattern, Either):
            return (found for part in pattern.alternatives for found in self.value(part, value, match))
        if isinstance(pattern, Literal):
            if _equals_literal(value, pattern.value):
                return iter((match,))
            return self._fail(match, "{!r} is not the constant {}", value, pattern)
        if value is None:
            return self._fail(match, "the operand for {} is omitted", pattern)
        if isinstance(pattern, Capture):
            return self._bind(pattern.name, value, match)
        if isinstance(pattern, Call | Quantizer):
            return self._producer(pattern, value, match)
        if isinstance(pattern, Guarded):
            return self._guarded(pattern, value, match)
        assert isinstance(pattern, Named)
        inner = self.value(pattern.inner, value, match)
        return (found for partial in inner for found in self._bind(pattern.name, value, partial))

    def _guarded(self, pattern: Guarded, value: Value, match: Match) -> Iterator[Match]:
        # The structure comes first: a guard may have to infer types or decode a tensor.
        for found in self.value(pattern.inner, value, match):
            if not pattern.guard.holds(value):
                self._fail(found, "{} must be {}, and {!r} is not", pattern.inner, pattern.guard, value)
                return
            yield found

    def _producer(self, pattern: Call | Quantizer, value: Value, match: Match) -> Iterator[Match]:
        node = value.producer
        if node is None:
            return self._fail(
                match, "{!r} is an input or a constant, not the result of {}", value, pattern.op
            )
        if node.op != pattern.op:
            return self._fail(match, "{!r} comes from {}, not from {}", value, node.op, pattern.op)
        match = Match(match.bindings, (*match.nodes, node))
        if isinstance(pattern, Quantizer):
            return self._quantizer(pattern, node, match)
        if value.index != (pattern.index or 0):
            return self._fail(match, "{!r} is result {} of {!r}", value, value.index, node)
        return self._call(pattern, node, match)

    def _quantizer(self, pattern: Quantizer, node: Node, match: Match) -> Iterator[Match]:
        for found in self.value(pattern.operand, node.optional_input(0), match):
            if (grid := qparams_of(node)) is None:
                self._fail(found, "{!r} has no constant integer grid", node)
                return
            yield from self._bind(pattern.grid.name, grid, found)

    def _call(self, pattern: Call, node: Node, match: Match) -> Iterator[Match]:
        if node.attrs or pattern.attributes or pattern.other_attributes:
            with_attributes = self._attributes(pattern, node, match)
            if with_attributes is None:
                return
            match = with_attributes
        inputs = node.inputs
        yield from self._operands(pattern.operands, inputs, node, match)
        if len(inputs) == 2 and inputs[0] is not inputs[1] and has_trait(node.op, Trait.COMMUTATIVE):
            yield from self._operands(pattern.operands, inputs[::-1], node, match)

    def _attributes(self, pattern: Call, node: Node, match: Match) -> Match | None:
        defaults = attribute_defaults(node.op, node.graph.context.opsets)
        captured = []
        for name, wanted in pattern.attributes.items():
            found = node.attrs.get(name, defaults.get(name))
            if isinstance(wanted, Capture):
                captured.append((wanted.name, list(found) if isinstance(found, list) else found))
            elif not _same(wanted, found):
                return next(self._fail(match, "{!r} has {}={}, not {}", node, name, found, wanted), None)
        others = {name: attr for name, attr in node.attrs.items() if name not in pattern.attributes}
        if pattern.other_attributes:
            captured.append((pattern.other_attributes.name, others))
        else:
            for name, attr in others.items():
                if name not in defaults or not _same(defaults[name], attr):
                    reason = "{!r} has {}={}, which the pattern does not mention"
                    return next(self._fail(match, reason, node, name, attr), None)
        for name, attr in captured:
            if (bound := next(self._bind(name, attr, match), None)) is None:
                return None
            match = bound
        return match

    def _operands(
        self, patterns: Sequence[Pattern], values: Sequence[Value | None], node: Node, match: Match
    ) -> Iterator[Match]:
        if not patterns:
            if any(values):
                yield from self._fail(match, "{!r} has more operands than the pattern", node)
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

    def _each(self, pattern: Pattern, values: Sequence[Value | None], match: Match) -> Iterator[Match]:
        lists: dict[str, list[Any]] = {name: [] for name in pattern.captures}
        nodes = list(match.nodes)
        for value in values:
            if value is None and isinstance(pattern, Capture):
                found: Match | None = EMPTY
            else:
                found = next(self.value(pattern, value, EMPTY), None)
            if found is None:
                return
            nodes += found.nodes
            for name, items in lists.items():
                items.append(found.bindings.get(name))
        bound: Match | None = Match(match.bindings, tuple(nodes))
        for name, items in lists.items():
            bound = bound and next(self._bind(name, items, bound), None)
        if bound is not None:
            yield bound

    def _bind(self, name: str, found: Any, match: Match) -> Iterator[Match]:
        if name not in match.bindings:
            return iter((match if name == "_" else Match({**match.bindings, name: found}, match.nodes),))
        if _same(match.bindings[name], found):
            return iter((match,))
        return self._fail(match, "{} is {} in one place and {} in another", name, match.bindings[name], found)

    def _fail(self, match: Match, reason: str, *details: object) -> Iterator[Match]:
        if self._failures is not None:
            self._failures.append((len(match.nodes) + len(match.bindings), reason.format(*details)))
        return iter(())


def _equals_literal(value: Value | None, literal: Array | None) -> bool:
    if value is None or literal is None:
        return value is None and literal is None
    if value.const is None or value.const.shape != literal.shape:
        return False
    contents = value.numpy()
    # 0.1 means the nearest float of the constant's type, but 0.5 is not the integer 0.
    return np.array_equal(
        contents, literal if contents.dtype.kind in "iubO" else literal.astype(contents.dtype)
    )


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return bool(np.float32(a) == np.float32(b))  # files hold attributes as float32
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.dtype == b.dtype and np.array_equal(a.numpy(), b.numpy())
    return bool(a == b)
