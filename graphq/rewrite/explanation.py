"""Saying why a rule does not fire."""

import re
from typing import NamedTuple

from graphq.errors import InputError
from graphq.ir import Model, Node
from graphq.rewrite.driver import rewritable_graphs
from graphq.rewrite.matcher import OTHER_OPERATOR
from graphq.rewrite.rules import PAST_EVERY_MISMATCH, Rule

_NAMES = re.compile(r"%\S+|<[^>]*>")


class _Miss(NamedTuple):
    progress: int
    """How many nodes and captures had matched."""
    reason: str


def explain(rule: Rule, subject: Model | Node, *, limit: int = 5) -> str:
    """Why the rule does not rewrite a node, or that it does. Nothing changes.

    For a model, it says where the rule applies, then the `limit` nearest misses, the nearest first.
    """
    if isinstance(subject, Model):
        return "\n".join(_explain_model(rule, subject, limit))
    if not isinstance(subject, Node):
        raise InputError(
            f"explain takes a Model, as graphq.load gives, or a Node, not a {type(subject).__name__}"
        )
    if (miss := _nearest_miss(rule, subject)) is None:
        return f"{rule.name} applies to {subject!r}"
    return f"{rule.name} does not apply to {subject!r}: {miss.reason}"


def _nearest_miss(rule: Rule, node: Node) -> _Miss | None:
    opsets = node.graph.context.opsets
    if not rule.holds_for(node.op, opsets):
        return _Miss(0, f"it does not hold in opset {opsets[node.op.domain]}")
    failures: list[tuple[int, str]] = []
    if rule.propose(node, failures):
        return None
    progress, reason = max(failures, key=lambda failure: failure[0], default=(0, "it has no results"))
    # Alternatives that fail at one value are named together.
    start, found, _ = reason.rpartition(OTHER_OPERATOR)
    if found and progress < PAST_EVERY_MISMATCH:
        alike = (each.removeprefix(start + found) for _, each in failures if each.startswith(start + found))
        reason = start + found + " or ".join(dict.fromkeys(alike))
    return _Miss(progress, reason)


def _explain_model(rule: Rule, model: Model, limit: int) -> list[str]:
    roots = dict.fromkeys(root.op for root in rule.roots)
    kinds = " or ".join(map(str, roots))
    nodes = [node for graph in rewritable_graphs(model) for node in graph.all_nodes() if node.op in roots]
    if not nodes:
        return [f"{rule.name} applies nowhere: the model has no {kinds} node"]
    hits: list[Node] = []
    alike: dict[_Miss, list[tuple[Node, str]]] = {}  # a network repeats its blocks, and so their misses
    for node in nodes:
        if (miss := _nearest_miss(rule, node)) is None:
            hits.append(node)
        else:
            alike.setdefault(_Miss(miss.progress, _NAMES.sub("", miss.reason)), []).append(
                (node, miss.reason)
            )
    lines = [f"{rule.name} applies to {len(hits)} of {len(nodes)} {kinds} nodes"]
    if hits:
        lines[0] += f": {hits[0]!r}{_others(len(hits) - 1)}"
    ranked = sorted(alike, key=lambda miss: -miss.progress)
    if ranked:
        lines.append("nearest misses:")
    for place, miss in enumerate(ranked[:limit], 1):
        (node, reason), *others = alike[miss]
        declined = "the pattern matches, but " if miss.progress == PAST_EVERY_MISMATCH else ""
        lines.append(f"  {place}. {node!r}{_others(len(others))}: {declined}{reason}")
    if rest := sum(len(alike[miss]) for miss in ranked[limit:]):
        lines.append(f"  and {rest} more, none of them nearer")
    return lines


def _others(count: int) -> str:
    return f" and {count} more" if count else ""
