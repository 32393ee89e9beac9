"""Cutting a model at some of its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphq.errors import InputError
from graphq.formats import graphdef
from graphq.ir import Graph, Model, Type, Value
from graphq.numerics import LOSSY
from graphq.passes.edit.interface import find_values, interface_types, port_for
from graphq.passes.prepare import RemoveDeadCode
from graphq.pipeline import Pass, register


@register
@dataclass
class Cut(Pass):
    """Make these values the `inputs` and the `outputs`, and remove what is no longer needed.

    A former input stays, after the new ones, if the outputs still need it. `add_outputs` are returned
    after the other outputs.
    """

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    add_outputs: Sequence[str] = ()
    keeps = LOSSY  # no value changes, but the old and the new interface cannot be compared

    def apply(self, model: Model) -> bool:
        graph = model.graph
        fed = find_values(model, self.inputs)
        names = [*(self.outputs or graph.outputs_by_name()), *self.add_outputs]
        returned = find_values(model, names)
        if len(set(fed.values())) < len(fed):
            raise InputError(f"two of the inputs {', '.join(fed)} are one value")
        before = graph.inputs, graph.outputs, graph.ports
        if model.format == "graphdef":
            graphdef.keep_outputs(model, names)
            graphdef.feed_at(model, fed)
        else:
            self._cut(model, fed, returned)
        kept = find_values(model, [value.name for value in graph.inputs]).keys()
        for name in fed:
            if name not in kept and name.removesuffix(":0") not in kept:
                raise InputError(f"cannot cut at {name!r}: no output depends on it, past the other inputs")
        return before != (graph.inputs, graph.outputs, graph.ports)

    def _cut(self, model: Model, fed: Mapping[str, Value], returned: Mapping[str, Value]) -> None:
        graph = model.graph
        ports = {port.name: port for port in graph.ports}
        inner = {name: value for name, value in fed.items() if value not in graph.inputs}
        new = [value for name, value in returned.items() if name not in ports]
        types = interface_types(model, [*inner.values(), *new])
        graph.set_outputs(
            returned.values(),
            [ports.get(name) or port_for(x, name, types[x]) for name, x in returned.items()],
        )
        made = {name: _feed(graph, value, name, types[value]) for name, value in inner.items()}
        if not fed and not self.outputs:
            return
        RemoveDeadCode().apply(model)
        named = [made.get(name, value) for name, value in fed.items()]
        graph.remove(*(x for x in graph.inputs if not graph.is_used(x) and x not in fed.values()))
        graph.inputs = tuple(value for value in dict.fromkeys([*named, *graph.inputs]) if value in graph)


def _feed(graph: Graph, value: Value, name: str, declared: Type) -> Value:
    """Put a new input in a value's place."""
    fed = graph.declare(Value(graph, name, declared))
    fed.source = value.source
    graph.inputs += (fed,)
    value.relabel(graph.context.fresh_name(value.name))
    graph.redirect(value, fed)
    return fed
