"""Finding the values that a user names, and the types to declare them with as inputs and outputs."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx

from graphq.errors import InputError, suggest
from graphq.formats.graphdef import find_tensor
from graphq.ir import Model, Port, Shape, Type, Value
from graphq.runtime import CannotRun
from graphq.runtime.inputs import generate_inputs
from graphq.runtime.taps import open_taps


def find_values(model: Model, names: Iterable[str]) -> dict[str, Value]:
    """Values of the main graph. An output goes by its port's name."""
    graph = model.graph
    everything = model.values()
    own = {value.name: value for value in graph.all_values() if value.graph is graph}
    known = everything | own | graph.outputs_by_name()
    found = {}
    for name in names:
        value = find_tensor(known, name) if model.format == "graphdef" else known.get(name)
        if value is None:
            raise InputError(f"the model has no value {name!r}{_advice(model, name, known)}")
        if (owner := value.graph.owner) is not None:
            raise InputError(
                f"{name!r} lies inside {owner.op} node {owner.label!r}; name a value of the main graph"
            )
        found[name] = value
    return found


def _advice(model: Model, name: str, known: Iterable[str]) -> str:
    for node in model.graph.all_nodes():
        if node.name == name and node.outputs:
            return f", but a node of that name; did you mean its result {node.output.name!r}?"
    for function in model.functions:
        if any(value.name == name for value in function.graph.all_values()):
            return f" outside the function {function.op}; run the pass inline first"
    return suggest(name, known)


def interface_symbols(model: Model) -> set[str]:
    """The symbols that the inputs and outputs declare."""
    graph = model.graph
    types = [*(value.declared for value in graph.inputs), *(port.declared for port in graph.ports)]
    return {dim for each in types for dim in each.shape or () if isinstance(dim, str)}


def public_shape(shape: Shape | None, symbols: set[str]) -> Shape | None:
    """The shape without the symbols that inference has made up."""
    return shape and tuple(dim if isinstance(dim, int) or dim in symbols else None for dim in shape)


def interface_types(model: Model, values: Sequence[Value]) -> dict[Value, Type]:
    """A file must state each element type and rank. Where inference lacks one, a run of the model tells."""
    symbols = interface_symbols(model)
    types = {value: Type(value.dtype, public_shape(value.shape, symbols)) for value in values}
    lacking = [x for x, known in types.items() if known.shape is None or known.dtype is None]
    lacking = [x for x in lacking if model.format == "onnx" and not _is_declared_container(x)]
    for value, observed in _observed(model, lacking).items():
        types[value] = types[value].refined_by(observed)
    for value in lacking:
        if types[value].dtype is None:
            raise InputError(
                f"the type of {value.name!r} is unknown, or it is no tensor, so it cannot be an input or an "
                "output; choose a value before or after it"
            )
    return types


def port_for(value: Value, name: str, declared: Type) -> Port:
    """A port that is written with exactly this type."""
    return Port(name, declared, value.source if _is_declared_container(value) else onnx.ValueInfoProto())


def _is_declared_container(value: Value) -> bool:
    """Whether the file declares it as a sequence, a map or an optional."""
    info = value.source
    return isinstance(info, onnx.ValueInfoProto) and info.type.WhichOneof("value") not in (
        None,
        "tensor_type",
    )


def _observed(model: Model, values: Sequence[Value]) -> dict[Value, Type]:
    if not values:
        return {}
    model.make_names_unique()
    try:
        arrays = open_taps(model, [value.name for value in values]).run(generate_inputs(model, 1)[0])
    except CannotRun:
        return {}
    tensors = {x: array for x in values if isinstance(array := arrays[x.name], np.ndarray)}
    return {value: Type(array.dtype, (None,) * array.ndim) for value, array in tensors.items()}
