"""The inputs and outputs of a model, whose tensors converters name as they please."""

from collections.abc import Sequence

from graphq.errors import InputError
from graphq.ir import Model, Value


def input_aliases(model: Model) -> dict[str, str]:
    """For each input's name, the one that the signature has for it. Empty for another format."""
    keys = _signature_names(model, "inputs") if model.format == "tflite" else []
    if len(keys) != len(model.graph.inputs):
        return {}
    return {x.name: key.decode(errors="replace") for x, key in zip(model.graph.inputs, keys, strict=True)}


def other_signatures(model: Model) -> list[str]:
    """The keys of the signatures that graphq does not run: all but that of the first subgraph."""
    signatures = model.source.message.signatureDefs or ()
    return [(x.signatureKey or b"").decode(errors="replace") for x in signatures if x.subgraphIndex]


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
        _require_same_shape(value, next(x for x in reference.graph.inputs if x.name == name))
        value.relabel(name)
    graph.return_values(
        graph.outputs, (x._replace(name=name) for x, name in zip(graph.ports, outputs, strict=True))
    )
    return renamed


def _require_same_shape(own: Value, wanted: Value) -> None:
    """Refuse a shape that differs in more than the batch.

    The interpreter would resize the input and run on.
    """
    sizes = zip((own.shape or ())[1:], (wanted.shape or ())[1:], strict=False)
    if own.rank != wanted.rank or any(a != b for a, b in sizes if isinstance(a, int) and isinstance(b, int)):
        raise InputError(f"one model's input {wanted.name!r} is {wanted.type}, and the other's {own.type}")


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
    names = {x.tensorIndex: x.name or b"" for x in entries}
    return [names[index] for index in getattr(message.subgraphs[0], side) if index in names]
