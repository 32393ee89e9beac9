"""Feeding one model's outputs to another."""

import copy
from collections.abc import Iterable, Mapping

from graphq.errors import InputError, suggest
from graphq.formats import ModelSource, load
from graphq.ir import Context, Dim, Model, Port, Type, Value
from graphq.ir.cloning import clone_nodes, clone_value
from graphq.passes.edit import SetShapes
from graphq.passes.edit.interface import interface_symbols, public_shape
from graphq.passes.prepare import Inline, UpgradeOpset


def join(
    first: ModelSource,
    second: ModelSource,
    connections: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
) -> Model:
    """One model in which outputs of `first` feed inputs of `second`, as `connections` pairs them.

    By default those of equal names are paired, or else the only output with the only input. The other
    inputs and outputs of both remain, and an input that both have is shared.
    """
    model, tail = load(first), load(second)
    if model.format != "onnx" or tail.format != "onnx":
        raise InputError("only ONNX models can be joined")
    _align_operators(model, tail)
    graph = model.graph
    feeds = _connections(model, tail, connections)
    inputs, outputs = {value.name: value for value in graph.inputs}, graph.outputs_by_name()
    value_map = {x: inputs[x.name] for x in tail.graph.inputs if x.name in inputs}
    value_map |= {formal: outputs[name] for formal, name in feeds.items()}
    _align_shapes(model, tail, value_map)
    kept = [
        (x, port)
        for x, port in zip(graph.outputs, graph.ports, strict=True)
        if port.name not in feeds.values()
    ]
    _graft(model, tail, value_map)
    added = [(value_map[x], port) for x, port in zip(tail.graph.outputs, tail.graph.ports, strict=True)]
    _return(model, [*kept, *added])
    _merge_headers(model, tail)
    return model


def _connections(
    model: Model, tail: Model, given: Mapping[str, str] | Iterable[tuple[str, str]] | None
) -> dict[Value, str]:
    """For each input of the second model that is connected, the output of the first."""
    outputs, inputs = model.graph.outputs_by_name(), {value.name: value for value in tail.graph.inputs}
    if given is None:
        given = [(name, name) for name in outputs if name in inputs]
        needed = [name for name, value in inputs.items() if value.default is None]
        if not given and len(outputs) == len(needed) == 1:
            given = [(*outputs, *needed)]  # type: ignore[list-item]
        if not given:
            raise InputError(
                f"say which of the first model's outputs ({', '.join(outputs)}) "
                f"feed which of the second's inputs ({', '.join(inputs)})"
            )
    feeds: dict[Value, str] = {}
    for pair in given.items() if isinstance(given, Mapping) else given:
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError(f'connections map outputs to inputs, as in {{"y": "x"}}, unlike {given!r}')
        output, name = pair
        if output not in outputs:
            raise InputError(f"the first model has no output {output!r}{suggest(output, outputs)}")
        if name not in inputs:
            raise InputError(f"the second model has no input {name!r}{suggest(name, inputs)}")
        if feeds.setdefault(inputs[name], output) != output:
            raise InputError(f"two outputs cannot both feed the input {name!r}")
    return feeds


def _align_operators(model: Model, tail: Model) -> None:
    """Give both one version of each domain, and no two functions of one name."""
    defined = {function.op for function in model.functions}
    if any(function.op in defined for function in tail.functions):
        Inline().apply(tail)
    version = max(model.opsets.get("", 1), tail.opsets.get("", 1))
    for each in (model, tail):
        UpgradeOpset(version).apply(each)
    for domain in {node.op.domain for node in tail.graph.all_nodes()}:
        theirs = tail.opsets.get(domain, 1)
        if model.opsets.get(domain, theirs) != theirs and _uses(model, domain):
            raise InputError(f"the models have versions {model.opsets[domain]} and {theirs} of {domain}")
        model.opsets[domain] = theirs
    model.opsets.update(tail.opsets | model.opsets)
    model.functions = [*model.functions, *tail.functions]


def _uses(model: Model, domain: str) -> bool:
    return any(node.op.domain == domain for node in model.graph.all_nodes())


def _align_shapes(model: Model, tail: Model, value_map: Mapping[Value, Value]) -> None:
    """The second model's symbols become the sizes that feed them. A namesake by chance is renamed.

    Where the second takes only one size, the first model's symbol becomes that size.
    """
    pairs = _meeting_sizes(model, value_map)
    if fixed := {fed: size for size, fed in pairs if isinstance(size, int) and isinstance(fed, str)}:
        SetShapes(dims=fixed).apply(model)
    ours, theirs = interface_symbols(model), interface_symbols(tail)
    dims: dict[str, Dim] = {}
    for symbol, dim in _meeting_sizes(model, value_map):
        if isinstance(symbol, str) and dims.get(symbol) is None:
            dims[symbol] = dim
    fresh_name = Context(names=dict.fromkeys(ours | theirs, 0)).fresh_name
    changes = {
        name: dims.get(name) or (fresh_name(name) if name in ours else name) for name in sorted(theirs)
    }
    SetShapes(dims=changes).apply(tail)
    _meeting_sizes(model, value_map)  # one symbol may have been fed two sizes


def _meeting_sizes(model: Model, value_map: Mapping[Value, Value]) -> list[tuple[Dim, Dim]]:
    """Each size of the second model's connected inputs, with the one that feeds it. They must agree."""
    ours, pairs = interface_symbols(model), list[tuple[Dim, Dim]]()
    for formal, actual in value_map.items():
        given = Type(actual.dtype, public_shape(actual.shape, ours))
        if formal.declared.conflicts_with(given):
            raise InputError(
                f"the second model's input {formal.name!r} is {formal.declared}, but would be fed {given}"
            )
        pairs += zip(formal.declared.shape or (), given.shape or (), strict=False)
    return pairs


def _graft(model: Model, tail: Model, value_map: dict[Value, Value]) -> None:
    """Copy the second model's graph into the first's. Where names clash, its inner values give way."""
    graph = model.graph
    for value in tail.graph.leaves:
        if value not in value_map:
            if value.const is None and value not in tail.graph.inputs:
                raise InputError(f"the sparse initializer {value.name!r} cannot move to another model")
            value_map[value] = graph.declare(clone_value(value, graph))
            graph.inputs += (value_map[value],) if value.const is None else ()
    clone_nodes(tail.graph.nodes, graph, value_map)
    names: set[str] = set()
    for node in graph.all_nodes():
        node.name = graph.context.fresh_name(node.name) if node.name and node.name in names else node.name
        names.add(node.name)


def _return(model: Model, outputs: list[tuple[Value, Port]]) -> None:
    graph = model.graph
    named = {value.name: value for value in graph.inputs}
    for value, port in outputs:
        if named.setdefault(port.name, value) is not value:
            raise InputError(f"both models have an input or an output {port.name!r}; rename one first")
    ports = {port.name: (value, port) for value, port in outputs}.values()
    graph.set_outputs([value for value, _ in ports], [port for _, port in ports])
    for value in graph.all_values():
        if named.setdefault(value.name, value) is not value:
            value.relabel(graph.context.fresh_name(value.name))


def _merge_headers(model: Model, tail: Model) -> None:
    """Metadata comes from both, and from the first where a key is in both."""
    if model.source is None or tail.source is None:
        model.source = model.source or tail.source
        if model.source is not None:
            model.source = copy.deepcopy(model.source)
            model.source.ir_version = 0  # which has the writer work it out
        return
    header = model.source = copy.deepcopy(model.source)  # copies of the model share it
    header.ir_version = max(header.ir_version, tail.source.ir_version)
    keys = {entry.key for entry in header.metadata_props}
    header.metadata_props.extend(entry for entry in tail.source.metadata_props if entry.key not in keys)
