"""Renaming inputs, outputs, inner values and nodes."""

import copy
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from graphq.errors import InputError, suggest
from graphq.evaluate.interface import METADATA_KEY
from graphq.ir import Model
from graphq.numerics import LOSSY
from graphq.pipeline import Pass, register


@register
@dataclass
class Rename(Pass):
    """Rename values, as in `rename(names={"input.1": "image"})`. All change at once, so two can swap.

    A name that no value has may be a node's.
    """

    names: Mapping[str, str] = field(default_factory=dict)
    keeps = LOSSY  # no value changes, but the old and the new interface cannot be compared

    def apply(self, model: Model) -> bool:
        graph, names = model.graph, self.names
        if not isinstance(names, Mapping):
            raise InputError(f'names must map old names to new, as in {{"x": "image"}}, not {names!r}')
        values, nodes = graph.all_values(), graph.all_nodes()
        value_names = {value.name for value in values} | graph.outputs_by_name().keys()
        node_names = {node.name for node in nodes if node.name}
        self._check(value_names, node_names, model)
        for node in nodes:
            # A TensorFlow tensor has the name of its node.
            if node.name in names and (node.name not in value_names or model.format == "graphdef"):
                node.name = names[node.name]
        for value in values:
            value.relabel(names.get(value.name, value.name))
        for each in graph.graphs():
            each.ports = tuple(port._replace(name=names.get(port.name, port.name)) for port in each.ports)
        for name in names.values():
            graph.context.names.setdefault(name, 0)
        _rename_in_metadata(model, names)
        return any(old != new for old, new in names.items())

    def _check(self, values: set[str], nodes: set[str], model: Model) -> None:
        graph = model.graph
        sparse = {x.name for x in graph.leaves if x.const is None and x not in graph.inputs}
        repeats = Counter(self.names.values())
        for old, new in self.names.items():
            if old not in values and old not in nodes:
                raise InputError(
                    f"the model has no value {old!r}{suggest(old, values) or suggest(old, nodes)}"
                )
            refusal = f"cannot rename {old!r} to {new!r}"
            if not new or not isinstance(new, str):
                raise InputError(f"{refusal}: a name is text, and not empty")
            if repeats[new] > 1 or (new in (values if old in values else nodes) and new not in self.names):
                raise InputError(f"{refusal}: that name is taken")
            if old in sparse:
                raise InputError(f"{refusal}: a sparse initializer keeps its name")
            if model.format == "graphdef" and ":" in old + new:
                raise InputError(f"{refusal}: a TensorFlow tensor goes by its node, so rename that")


def _rename_in_metadata(model: Model, names: Mapping[str, str]) -> None:
    """The scales of integer inputs and outputs are recorded under their names."""
    for index, entry in enumerate(getattr(model.source, "metadata_props", ())):
        if entry.key == METADATA_KEY:
            record = json.loads(entry.value)
            for side in record.keys() & {"inputs", "outputs"}:
                record[side] = {names.get(name, name): qparams for name, qparams in record[side].items()}
            model.source = copy.deepcopy(model.source)  # copies of the model share it
            model.source.metadata_props[index].value = json.dumps(record)
