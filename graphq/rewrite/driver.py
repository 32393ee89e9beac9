"""Applying rules until none fires: an index says which to try, and a worklist where."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Sequence

from graphq.errors import GraphqError, InputError
from graphq.ir import Model, Node, Op
from graphq.ir.cloning import bulk_allocation
from graphq.numerics import EXACT
from graphq.pipeline import Observer, Pass
from graphq.pipeline.base import active_observers
from graphq.rewrite.patterns import Call, Pattern, Quantizer, heads
from graphq.rewrite.rules import Proposal, Rule

_REWRITES_PER_NODE = 10
_SPARE_REWRITES = 1000
"""With the above, the budget past which rules are taken to be undoing one another."""

_RECENT = 100


class Rewrite(Pass):
    """Applies rules, in subgraphs too, until none fires. Where several match, the earliest wins."""

    def __init__(self, *rules: Rule, name: str = "rewrite") -> None:
        for each in rules:
            if not isinstance(each, Rule):
                raise InputError(f"{each!r} is not a rule; decorate it with @rule(pattern, keeps=...)")
        self.rules = rules
        self.name = name
        self.keeps = max((each.keeps for each in rules), default=EXACT)

    def apply(self, model: Model) -> bool:
        run = _Run(self.rules, model)
        with bulk_allocation():
            # A rule may look further than its pattern, so only a quiet sweep proves that none applies.
            while run.sweep():
                pass
        return run.rewrites > 0


def explain(rule: Rule, node: Node) -> str:
    """Why the rule does not rewrite the node, or that it does. Nothing changes."""
    if not _suits(rule, node.op, node.graph.context.opsets):
        version = node.graph.context.opsets[node.op.domain]
        return f"{rule.name} does not apply to {node!r}: it does not hold in opset {version}"
    failures: list[tuple[int, str]] = []
    if rule.propose(node, failures):
        return f"{rule.name} applies to {node!r}"
    _, reason = max(failures, key=lambda failure: failure[0], default=(0, "its other patterns match nothing"))
    return f"{rule.name} does not apply to {node!r}: {reason}"


def _suits(rule: Rule, op: Op, opsets: dict[str, int]) -> bool:
    return op.domain not in opsets or opsets[op.domain] in rule.opsets


class _Index:
    """The rules worth trying on a node, by its operator and then by those of its operands."""

    def __init__(self, rules: Sequence[Rule], opsets: dict[str, int]) -> None:
        self._by_root: dict[Op, list[tuple[Rule, list[set[Op]]]]] = {}
        self._by_operands: dict[tuple[Op | None, ...], list[Rule]] = {}
        for rule in rules:
            for root in rule.roots:
                if _suits(rule, root.op, opsets):
                    needs = [ops for operand in root.parts if (ops := _producers(operand))]
                    self._by_root.setdefault(root.op, []).append((rule, needs))

    def candidates(self, node: Node) -> Sequence[Rule]:
        if node.op not in self._by_root:
            return ()
        key = (node.op, *[value.producer.op if value and value.producer else None for value in node.inputs])
        if key not in self._by_operands:
            fitting = (
                rule for rule, needs in self._by_root[node.op] if all(ops & set(key[1:]) for ops in needs)
            )
            self._by_operands[key] = list(dict.fromkeys(fitting))
        return self._by_operands[key]


def _producers(pattern: Pattern) -> set[Op]:
    """The operators of which one must produce a match; empty if there is no such demand."""
    found = heads(pattern)
    calls = [head for head in found if isinstance(head, Call | Quantizer)]
    return {call.op for call in calls} if len(calls) == len(found) else set()


class _Run:
    def __init__(self, rules: Sequence[Rule], model: Model) -> None:
        self._model = model
        self._index = _Index(rules, model.opsets)
        self._observers: Sequence[Observer] = active_observers.get()
        self._budget = _REWRITES_PER_NODE * len(model.graph.all_nodes()) + _SPARE_REWRITES
        self._recent: deque[Rule] = deque(maxlen=_RECENT)
        self.rewrites = 0

    def sweep(self) -> bool:
        """Offer every node, and whatever each rewrite touches. Says whether anything fired."""
        before = self.rewrites
        worklist = list(reversed(self._model.graph.all_nodes()))
        waiting = set(worklist)
        while worklist:
            node = worklist.pop()
            waiting.discard(node)
            rules = self._index.candidates(node)
            if not rules or not _is_live(node):
                continue
            for rule in rules:
                if (touched := self._try(rule, node)) is not None:
                    fresh = [other for other in dict.fromkeys(touched) if other not in waiting]
                    worklist += reversed(fresh)
                    waiting.update(fresh)
                    break
        return self.rewrites > before

    def _try(self, rule: Rule, node: Node) -> list[Node] | None:
        """The nodes to look at again if the rule fired."""
        started = time.perf_counter() if self._observers else 0
        proposal = rule.propose(node)
        touched = None
        if (
            proposal
            and _changes_something(proposal)
            and all(o.allow_rewrite(rule, node) for o in self._observers)
        ):
            readers = [reader for value in proposal.old for reader in value.users]
            touched = proposal.builder.replace(proposal.old, proposal.new) + readers
            self._count(rule)
        for observer in self._observers:
            observer.after_rule(rule, node, touched is not None, time.perf_counter() - started)
        return touched

    def _count(self, rule: Rule) -> None:
        self.rewrites += 1
        self._recent.append(rule)
        if self.rewrites > self._budget:
            busiest = ", ".join(repr(each) for each, _ in Counter(self._recent).most_common(5))
            raise GraphqError(
                f"rewriting does not end; after {self.rewrites} rewrites these still fire: {busiest}"
            )


def _is_live(node: Node) -> bool:
    """Whether the node, and each node that it is nested in, is still in the model."""
    current: Node | None = node
    while current is not None:
        if current not in current.graph:
            return False
        current = current.graph.owner
    return True


def _changes_something(proposal: Proposal) -> bool:
    """Replacing results that nobody reads achieves nothing, and could go on for ever."""
    return any(value.graph.is_used(value) for value in proposal.old)
