"""A rule's matches in a given model, each cut out as a small model of its own, to search around."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphq.dialects.onnx import schema
from graphq.formats import load
from graphq.ir import Model, Node, Op, Port, Type, Value
from graphq.ir.types import is_float
from graphq.rewrite import Rule
from graphq.runtime import CannotRun
from graphq.runtime.taps import open_taps
from graphq.testing.examples import Example, keep_only, proto_of
from graphq.testing.focus import Opsets
from graphq.testing.models import searchable_inputs

_MAX_SEEDS = 3
_MAX_SMALL_BYTES = 1 << 18
_VARIATIONS_A_FIRING = 0.05
_CONTEXTS = (0, 2, 6)
"""How many nodes above a match come with it. A rule may look further than its pattern."""


def is_large(example: Example) -> bool:
    return example.proto.ByteSize() > _MAX_SMALL_BYTES


def seeds_in(example: Example, rule: Rule) -> list[Example]:
    """A few matches of different kinds, fed with the values that reach them in the whole model."""
    model = load(example.proto)
    if model.format != "onnx":
        return []
    model.make_names_unique()
    kinds: dict[object, tuple[Sequence[Node], Sequence[Value]]] = {}
    for matched, results in _matches(model, rule):
        kinds.setdefault(tuple((x.op, x.output.dtype, x.output.rank) for x in matched), (matched, results))
    found = []
    for matched, results in list(kinds.values())[:_MAX_SEEDS]:
        cuts = (_cut(model, _with_context(matched, depth), results) for depth in _CONTEXTS)
        if cut := next((x for x in cuts if any(_matches(x, rule))), None):
            found.append(cut)
    inner = {value.name for cut in found for value in cut.graph.inputs} - {x.name for x in model.graph.inputs}
    try:
        values = {**example.feed, **(open_taps(model, inner, threads=1).run(example.feed) if inner else {})}
    except CannotRun:
        return []
    feeds = [
        {x.name: np.asarray(values[x.name]) for x in cut.graph.inputs if x.name in values} for cut in found
    ]
    return [
        Example(proto_of(cut), feed, searchable_inputs(cut, feed, rule.assumes))
        for cut, feed in zip(found, feeds, strict=True)
    ]


def variations(seeds: Sequence[Example], opsets: Sequence[Opsets], count: int) -> Iterator[Example]:
    """The seeds with other inputs, and in the other opsets that have the same operators."""
    for seed in seeds:
        model = load(seed.proto)
        ops, own = {node.op for node in model.graph.all_nodes() if not node.op.domain}, model.opsets[""]
        versions = sorted({x[""] for x in opsets if all(_is_same(op, x[""], own) for op in ops)} | {own})
        for index in range(math.ceil(count * _VARIATIONS_A_FIRING / len(seeds))):
            model.opsets[""] = versions[(index // 2 if index % 2 else ~(index // 2)) % len(versions)]
            yield replace(seed, proto=proto_of(model), seed=index + 1)


def _is_same(op: Op, version: int, own: int) -> bool:
    first, second = schema(op, version), schema(op, own)
    return first is not None and second is not None and first.since_version == second.since_version


def _matches(model: Model, rule: Rule) -> Iterator[tuple[Sequence[Node], Sequence[Value]]]:
    roots = {root.op for root in rule.roots}
    for node in model.graph.nodes:
        try:
            proposal = rule.propose(node) if node.op in roots else None
        except Exception:  # trying the whole example reports it
            return
        if proposal:
            yield proposal.matched, proposal.old


def _with_context(matched: Sequence[Node], depth: int) -> set[Node]:
    """What computes shapes, indices and scalars always comes along."""
    kept, pending = set(matched), [(node, depth) for node in matched]
    while pending:
        node, left = pending.pop(0)
        for value in node.dependencies:
            is_data = is_float(value.dtype) and value.const is None and value.shape not in ((), (1,))
            if value.producer and value.producer not in kept and (left or not is_data):
                kept.add(value.producer)
                pending.append((value.producer, left - is_data))
    return kept


def _cut(model: Model, kept: set[Node], results: Sequence[Value]) -> Model:
    cut = model.copy()
    graph, copies = cut.graph, cut.values()
    entering = (x for node in model.graph.nodes if node in kept for x in node.dependencies)
    for value in dict.fromkeys(x for x in entering if x.producer and x.producer not in kept):
        copies[value.name].name = graph.context.fresh_name(value.name)
        graph.replace(copies[value.name], graph.add_input(value.name, Type(value.dtype, value.shape)))
    outputs = [copies[value.name] for value in results]
    keep_only(graph, outputs)
    graph.set_outputs(outputs, [Port(value.name, Type(value.dtype)) for value in outputs])
    graph.remove(*(value for value in graph.inputs if not graph.is_used(value)))
    return cut
