"""Applying rules until none fires: an index says which to try, and a worklist where."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Sequence

from graphq.errors import GraphqError, InputError
from graphq.ir import Graph, Model, Node, Op
from graphq.ir.cloning import bulk_allocation
from graphq.numerics import EXACT
from graphq.pipeline import Observer, Pass
from graphq.pipeline.base import active_observers
from graphq.rewrite.patterns import Call, Pattern, Quantizer, heads
from graphq.rewrite.rules import Rule

_REWRITES_PER_NODE = 10
_SPARE_REWRITES = 1000
_MAX_GENERATIONS = 1000
"""How often rules may rework nothing but their own results. It ends a loop early in a large graph."""
_MAX_KEY_LENGTH = 8
"""A node with this many operands is offered every rule for its operator."""
_RECENT = 100
"""How many of the last rewrites are looked through for the rules to blame."""


class Rewrite(Pass):
    """Applies rules, in subgraphs and local functions too, until none fires. The earliest rule wins.

    `limit` is the number of rewrites past which the rules are taken to be undoing one another. By
    default it grows with the graph.
    """

    def __init__(self, *rules: Rule, name: str = "rewrite", limit: int | None = None) -> None:
        for each in rules:
            if not isinstance(each, Rule):
                listed = isinstance(each, list | tuple)
                remedy = "star it, as in Rewrite(*rules)" if listed else "decorate it with @rule(...)"
                raise InputError(f"{each!r} is not a rule; {remedy}")
        self.rules = rules
        self.name = name
        self.limit = limit
        self.keeps = max((each.keeps for each in rules), default=EXACT)

    def apply(self, model: Model) -> bool:
        runs = [_Run(self.rules, graph, self.limit) for graph in rewritable_graphs(model)]
        with bulk_allocation():
            for run in runs:
                # A rule may look further than its pattern, so only a quiet sweep proves that none applies.
                while run.sweep():
                    pass
        return any(run.rewrites for run in runs)


def rewritable_graphs(model: Model) -> list[Graph]:
    return [model.graph, *(each.graph for each in model.functions if not _takes_attributes(each.graph))]


def _takes_attributes(function: Graph) -> bool:
    """A rule could not tell what such an attribute holds, since each call gives it anew."""
    attrs = (attr for node in function.all_nodes() for attr in node.attrs.values())
    return any(getattr(attr, "ref_attr_name", "") for attr in attrs)


class _Index:
    """The rules worth trying on a node, by its operator and then by those of its operands."""

    def __init__(self, rules: Sequence[Rule], opsets: dict[str, int]) -> None:
        self.by_root: dict[Op, list[tuple[Rule, list[set[Op]]]]] = {}
        self._by_operands: dict[tuple[Op | None, ...], list[Rule]] = {}
        for rule in rules:
            for root in rule.roots:
                if rule.holds_for(root.op, opsets):
                    needs = [ops for operand in root.parts if (ops := _producers(operand))]
                    self.by_root.setdefault(root.op, []).append((rule, needs))

    def candidates(self, node: Node) -> Sequence[Rule]:
        key: tuple[Op | None, ...] = (node.op,)
        for value in node.inputs[:_MAX_KEY_LENGTH]:
            key += (value.producer.op if value and value.producer else None,)
        if (rules := self._by_operands.get(key)) is None:
            present = set(key[1:])
            fitting = (
                rule
                for rule, needs in self.by_root[node.op]
                if len(key) > _MAX_KEY_LENGTH or all(ops & present for ops in needs)
            )
            rules = self._by_operands[key] = list(dict.fromkeys(fitting))
        return rules


def _producers(pattern: Pattern) -> set[Op]:
    """The operators of which one must produce a match; empty if there is no such demand."""
    found = heads(pattern)
    calls = [head for head in found if isinstance(head, Call | Quantizer)]
    return {call.op for call in calls} if len(calls) == len(found) else set()


class _Run:
    def __init__(self, rules: Sequence[Rule], graph: Graph, limit: int | None) -> None:
        self._graph = graph
        self._index = _Index(rules, graph.context.opsets)
        self._observers: Sequence[Observer] = active_observers.get()
        self._limit = limit or _REWRITES_PER_NODE * len(graph.all_nodes()) + _SPARE_REWRITES
        self._max_generations = limit or _MAX_GENERATIONS
        self._generations: dict[Node, int] = {}
        self._recent: deque[Rule] = deque(maxlen=_RECENT)
        self.rewrites = 0

    def sweep(self) -> bool:
        """Offer every node, and whatever each rewrite touches. Says whether anything fired."""
        before, roots = self.rewrites, self._index.by_root
        worklist = [node for node in reversed(self._graph.all_nodes()) if node.op in roots]
        waiting = set(worklist)
        offer = self._offer_observed if self._observers else self._offer
        while worklist:
            node = worklist.pop()
            waiting.remove(node)
            rules = self._index.candidates(node)
            for rule in rules if rules and _is_live(node) else ():
                if (touched := offer(rule, node)) is not None:
                    for other in reversed(touched):
                        if other.op in roots and other not in waiting:
                            worklist.append(other)
                            waiting.add(other)
                    break
        return self.rewrites > before

    def _offer(self, rule: Rule, node: Node) -> list[Node] | None:
        """The nodes to look at again if the rule fired."""
        proposal = rule.propose(node)
        if proposal is None:
            return None
        for observer in self._observers:
            if not observer.allow_rewrite(rule, node):
                return None
        generations, generation = self._generations, 1
        if generations:
            generation += min([generations.pop(each, 0) for each in proposal.matched])
        self._count(rule, node, generation)
        readers = [reader for value in proposal.old for reader in value.users]
        made = proposal.builder.replace(proposal.old, proposal.new)
        for each in made:
            generations[each] = generation
        return made + readers

    def _offer_observed(self, rule: Rule, node: Node) -> list[Node] | None:
        started = time.perf_counter()
        touched = self._offer(rule, node)
        seconds = time.perf_counter() - started
        for observer in self._observers:
            observer.after_rule(rule, node, touched is not None, seconds)
        return touched

    def _count(self, rule: Rule, node: Node, generation: int) -> None:
        self.rewrites += 1
        self._recent.append(rule)
        if self.rewrites > self._limit or generation > self._max_generations:
            busiest = ", ".join(repr(each) for each, _ in Counter(self._recent).most_common(5))
            place = node.origin.root if node.origin else node.label
            raise GraphqError(
                f"rewriting does not end at node {place!r}; "
                f"after {self.rewrites - 1} rewrites these still fire: {busiest}"
            )


def _is_live(node: Node) -> bool:
    """Whether the node, and each node that it is nested in, is still in the model."""
    current: Node | None = node
    while current is not None:
        if current not in current.graph:
            return False
        current = current.graph.owner
    return True
