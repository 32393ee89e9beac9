"""A grown pattern becomes a whole model: with inputs, open dimensions, outputs and bystanders."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from google.protobuf.message import Message

from graphq.formats import graphdef
from graphq.formats.onnx.inference import infer_types
from graphq.ir import Context, Dim, Graph, Model, Op, Port, Type, Value
from graphq.ir.types import UNKNOWN
from graphq.runtime import Feed
from graphq.runtime.hard_sizes import may_be_empty, takes_any_empty_axis
from graphq.runtime.hard_values import signed_divisions
from graphq.testing.choices import Chooser, DeadEnd, Decisions
from graphq.testing.contents import Domain
from graphq.testing.focus import PLAIN, Focus
from graphq.testing.growing import Grower

_LARGE = 6
"""So many nodes mostly hold one that must have a single reader."""

TF_PRODUCER = 1000
"""A GraphDef version that has every operator which graphq runs."""


@dataclass(frozen=True)
class Example:
    """A model as a file would hold it, and a feed that it can run on."""

    proto: Message
    feed: Feed
    free: Mapping[str, Domain]
    """The inputs that may be given other values."""
    seed: int = 0
    decisions: Decisions = field(default_factory=dict)
    lacking: tuple[str, ...] = ()
    """The captured attributes that are left out and have no default."""
    focus: Focus = PLAIN


def blank_model(opsets: Mapping[str, int]) -> Model:
    if "tf" in opsets:
        return graphdef.new_model(opsets["tf"])
    return Model(Graph(Context(dict(opsets), infer_types), "example"))


def proto_of(model: Model) -> Message:
    return model.to_onnx() if model.format == "onnx" else model.to_graphdef()


def finish(grower: Grower, results: Sequence[Value]) -> Example:
    """The model that computes these results, among readers that a rewrite must not disturb."""
    model, graph, choices = grower.model, grower.model.graph, Chooser(grower.record, "surroundings")
    outputs = list(dict.fromkeys(results))
    keep_only(graph, outputs)
    size = grower.record.focus.size
    misses_its_size = size is not None and not any(size in (x.shape or ()) for x in graph.all_values())
    if misses_its_size or _could_end_the_process(grower):
        raise DeadEnd
    identity = Op("" if model.format == "onnx" else "tf", "Identity")
    if choices.chance(0.3 if len(graph.nodes) < _LARGE else 0.1):
        for value in [x for node in graph.nodes for x in node.outputs if x not in outputs]:
            if (role := choices.choose(("hidden", "output", "read"))) != "hidden":
                outputs.append(value if role == "output" else graph.add(identity, [value]).output)
        if graph.constants and choices.chance(0.3):
            outputs.append(graph.add(identity, [choices.choose(graph.constants)]).output)
    if choices.chance(0.15):
        outputs[0] = graph.add(identity, [outputs[0]]).output
    graph.set_outputs(outputs, [Port(graph.context.fresh_name("y"), Type(x.dtype)) for x in outputs])
    fed = [value for value in grower.inputs if value in graph]
    feed = {value.name: value.numpy() for value in fed}
    _open_inputs(grower, fed, choices)
    return Example(
        proto_of(model),
        feed,
        {value.name: domain for value in fed if (domain := grower.inputs[value])},
        Chooser(grower.record, "feeds").choose(range(1 << 16)),
        grower.record.decisions,
        tuple(name for node, name in grower.lacking.items() if node in node.graph),
        grower.record.focus,
    )


def keep_only(graph: Graph, results: Sequence[Value]) -> None:
    """Return these values, and drop what abandoned attempts left behind."""
    graph.set_outputs(results, [Port(value.name) for value in results])
    graph.sweep(graph.all_values(), lambda _: True)


def _could_end_the_process(grower: Grower) -> bool:
    """Whether a kernel may divide by an empty axis, or the least integer by -1."""
    focus, nodes = grower.record.focus, grower.graph.all_nodes()
    if focus.size == 0:
        fragile = (node for node in nodes if not takes_any_empty_axis(node.op))
        shapes = ((x.shape or ())[i == 0 :] for node in fragile for i, x in enumerate(node.inputs) if x)
        return not may_be_empty([grower.model], ()) or any(0 in shape for shape in shapes)
    divisors = [x.input(1) for x in signed_divisions(grower.model)] if focus.constants else []
    return any(x in grower.inputs or x.const is None or (x.numpy() == -1).any() for x in divisors)


def _open_inputs(grower: Grower, fed: Sequence[Value], choices: Chooser) -> None:
    """Turn constants into inputs, some of whose dimensions are symbols or unknown."""
    drawn = choices.choose(("fixed",) * 6 + ("symbols", "symbols", "unknown"))
    graph, style, symbols = grower.model.graph, grower.record.focus.dims or drawn, itertools.count()
    kept = {1} if grower.assumes.no_unknown_broadcast else set()

    def dim(size: Dim) -> Dim:
        if style == "fixed" or size in kept or not (style == "all unknown" or choices.chance(0.6)):
            return size
        return f"N{size}" if style == "symbols" else f"D{next(symbols)}" if style == "own symbols" else None

    for value in fed:
        shape = (
            None
            if style == "no rank" and not kept and choices.chance(0.7)
            else tuple(map(dim, value.shape or ()))
        )
        value.declared, value.const = Type(value.dtype, shape), None
    graph.inputs = tuple(fed)
    for value in graph.all_values():
        value.forget_type()
        if value.producer is not None and value.declared != UNKNOWN:
            value.declared = Type(value.declared.dtype)
