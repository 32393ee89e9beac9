"""Pairing the inputs and outputs of two conversions of one model, which converters name as they please."""

from collections.abc import Sequence

from graphq.errors import InputError
from graphq.ir import Model


def with_interface_of(model: Model, reference: Model) -> Model:
    """The model under the reference's names: paired by signature, else by name, else by position."""
    if not model.format == reference.format == "tflite":
        return model
    renamed = model.copy()
    graph, (inputs, outputs) = (
        renamed.graph,
        (_names(model, reference, side) for side in ("inputs", "outputs")),
    )
    for value in graph.all_values():
        if value.name in inputs and value not in graph.inputs:
            value.relabel(graph.context.fresh_name(value.name))
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.relabel(name)
    graph.return_values(
        graph.outputs, (x._replace(name=name) for x, name in zip(graph.ports, outputs, strict=True))
    )
    return renamed


def _names(model: Model, reference: Model, side: str) -> Sequence[str]:
    own, wanted = (
        [x.name for x in (m.graph.inputs if side == "inputs" else m.graph.ports)] for m in (model, reference)
    )
    if len(own) != len(wanted):
        raise InputError(f"one model has {len(wanted)} {side}, and the other {len(own)}")
    own_keys, wanted_keys = _signature_names(model, side), _signature_names(reference, side)
    if len(set(own_keys)) == len(own) and set(own_keys) == set(wanted_keys):
        return [wanted[wanted_keys.index(key)] for key in own_keys]
    return own if set(own) == set(wanted) else wanted


def _signature_names(model: Model, side: str) -> list[bytes]:
    message = model.source.message
    entries = (
        x
        for signature in message.signatureDefs or ()
        if not signature.subgraphIndex
        for x in getattr(signature, side)
    )
    names = {x.tensorIndex: x.name for x in entries}
    return [names[index] for index in getattr(message.subgraphs[0], side) if index in names]
