"""Changing the shapes of a model's inputs, and whatever the file declares downstream."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import onnx

from graphq.errors import InputError, one_line, suggest
from graphq.ir import Dim, Graph, Model, Node, Shape, Type, Value
from graphq.ir.types import UNKNOWN
from graphq.numerics import LOSSY
from graphq.passes.edit.interface import interface_symbols, public_shape
from graphq.pipeline import Pass, register

_MAX_SIZE = 2**63 - 1


@register
@dataclass
class SetShapes(Pass):
    """Give symbols sizes or other names, as in `dims={"batch": 1}`, and inputs other `shapes`.

    A shape is a list of sizes, symbols and `none`. The change reaches the outputs' declared types. It is
    refused if a node cannot take the new sizes, or if it opens a dimension that the model has built in.
    """

    dims: Mapping[str, int | str] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[Dim]] = field(default_factory=dict)
    keeps = LOSSY  # no value changes, but the old and the new interface cannot be compared

    def apply(self, model: Model) -> bool:
        graph = model.graph
        if not isinstance(self.dims, Mapping) or not isinstance(self.shapes, Mapping):
            raise InputError('dims and shapes are mappings, as in dims={"N": 1}, shapes={"x": [1, 3]}')
        old = {value: value.declared.shape for value in graph.inputs}
        given = self._given_shapes(graph)
        symbols = self._substitution(model, given)
        new = {value: _substituted(shape, symbols) for value, shape in old.items()}
        narrows = all(_is_instance(shape, new[value]) for value, shape in given.items())
        new |= given
        ports, known_faults = graph.ports, _faults(graph)
        for each in (graph, *(function.graph for function in model.functions)):
            _redeclare(each, lambda shape: _substituted(shape, symbols) if narrows else _rank_only(shape))

        def new_fault(shapes: Mapping[Value, Shape | None]) -> str | None:
            _set_inputs(graph, shapes)
            return next((text for node, text in _faults(graph).items() if node not in known_faults), None)

        for (subject, size), trial in _opened(old, new).items():
            faults = (new_fault(trial(other)) for other in (2 * size, size // 2) if other)
            if (fault := next(faults, None)) and all(faults):
                raise InputError(f"{subject} cannot vary, since the model has {size} built in: {fault}")
        if fault := new_fault(new):
            raise InputError(f"the model cannot take {_described(old, new)}: {fault}")
        _declare_results(model)
        return old != new or [x.declared for x in ports] != [x.declared for x in graph.ports]

    def _given_shapes(self, graph: Graph) -> dict[Value, Shape]:
        inputs = {value.name: value for value in graph.inputs}
        given = {}
        for name, dims in self.shapes.items():
            if name not in inputs:
                listed = f"; its inputs are {one_line(', '.join(inputs))}"
                raise InputError(f"the model has no input {name!r}{suggest(name, inputs) or listed}")
            if not isinstance(dims, list | tuple):
                raise InputError(f"the shape of {name!r} must be a list of sizes and symbols, not {dims!r}")
            value = inputs[name]
            shape = tuple(_checked(self.dims.get(d, d) if isinstance(d, str) else d, name) for d in dims)
            if value.dtype is None or value.rank not in (None, len(shape)):
                raise InputError(
                    f"the input {name!r} is {value.type}, so it cannot have {len(shape)} dimensions"
                )
            if value.default is not None and Type(shape=shape).conflicts_with(
                Type(shape=value.default.shape)
            ):
                raise InputError(f"the input {name!r} has a default of shape {list(value.default.shape)}")
            given[value] = shape
        return given

    def _substitution(self, model: Model, given: Mapping[Value, Shape]) -> dict[str, Dim]:
        """Equal symbols are equal sizes, so a symbol that a shape replaces is replaced everywhere."""
        written = (dim for dims in self.shapes.values() for dim in dims if isinstance(dim, str))
        known = sorted({*interface_symbols(model), *written})
        for name in self.dims:
            if name not in known:
                names = one_line(", ".join(known))
                listed = f"; it has {names}" if known else "; none is named, so set a whole shape"
                raise InputError(f"the model has no dimension {name!r}{suggest(name, known) or listed}")
        implied: dict[str, set[Dim]] = {}
        for value, shape in given.items():
            for before, after in zip(value.declared.shape or (), shape, strict=False):
                if isinstance(before, str):
                    implied.setdefault(before, set()).add(after)
        agreed = {name: dims.pop() for name, dims in implied.items() if len(dims) == 1 and None not in dims}
        return agreed | {name: _checked(dim, name) for name, dim in self.dims.items()}


def _checked(dim: object, subject: str) -> Dim:
    if dim is None or (isinstance(dim, str) and dim):
        return dim
    if isinstance(dim, Integral) and not isinstance(dim, bool) and 0 <= int(dim) <= _MAX_SIZE:
        return int(dim)
    raise InputError(f"{dim!r} is no size for {subject!r}; give a number from 0 up, or a symbol")


def _substituted(shape: Shape | None, symbols: Mapping[str, Dim]) -> Shape | None:
    return shape and tuple(symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in shape)


def _rank_only(shape: Shape | None) -> Shape | None:
    return shape and (None,) * len(shape)


def _is_instance(shape: Shape, general: Shape | None) -> bool:
    return general is None or all(known in (None, dim) for dim, known in zip(shape, general, strict=True))


def _opened(
    old: Mapping[Value, Shape | None], new: Mapping[Value, Shape | None]
) -> dict[tuple[str, int], Callable[[int], dict[Value, Shape | None]]]:
    """For each fixed size that becomes open: its name and size, and the shapes in which it alone differs."""
    places: dict[tuple[Value, int], tuple[str, int]] = {}
    for value, shape in old.items():
        for axis, (before, after) in enumerate(zip(shape or (), new[value] or (), strict=False)):
            if isinstance(before, int) and not isinstance(after, int):
                name = f"the dimension {after!r}" if after else f"axis {axis} of {value.name!r}"
                places[value, axis] = name, before

    def trial(varied: tuple[str, int]) -> Callable[[int], dict[Value, Shape | None]]:
        def dim_at(value: Value, axis: int, dim: Dim, size: int) -> Dim:
            place = places.get((value, axis))
            return dim if place is None else size if place == varied else place[1]

        return lambda size: {
            value: shape and tuple(dim_at(value, axis, dim, size) for axis, dim in enumerate(shape))
            for value, shape in new.items()
        }

    return {place: trial(place) for place in places.values()}


def _described(old: Mapping[Value, Shape | None], new: Mapping[Value, Shape | None]) -> str:
    return ", ".join(f"{x.name!r} as {Type(x.dtype, shape)}" for x, shape in new.items() if shape != old[x])


def _faults(graph: Graph) -> dict[Node, str]:
    find_fault = graph.context.find_fault
    return {node: fault for node in graph.all_nodes() if find_fault and (fault := find_fault(node))}


def _set_inputs(graph: Graph, shapes: Mapping[Value, Shape | None]) -> None:
    for value, shape in shapes.items():
        value.declared = value.declared._replace(shape=shape)
    for value in graph.all_values():
        value.forget_type()


def _redeclare(main: Graph, edit: Callable[[Shape | None], Shape | None]) -> None:
    """Inference falls back on declared shapes, so stale ones must go first."""
    for value in main.all_values():
        if value.const is None and value.declared.shape:
            value.declared = value.declared._replace(shape=edit(value.declared.shape))
    for graph in main.graphs():
        graph.ports = tuple(
            port._replace(declared=port.declared._replace(shape=edit(port.declared.shape)))
            for port in graph.ports
        )


def _declare_results(model: Model) -> None:
    """Declare what inference now finds, wherever the file declares anything."""
    symbols = interface_symbols(model)

    def updated(declared: Type, value: Value) -> Type:
        inferred = Type(value.dtype, public_shape(value.shape, symbols))
        return declared if declared == UNKNOWN else inferred.refined_by(declared)

    for graph in model.graph.graphs() if model.format == "onnx" else ():
        for value in (value for node in graph.nodes for value in node.outputs):
            value.declared = updated(value.declared, value)
        graph.ports = tuple(
            port._replace(declared=updated(port.declared, value), source=port.source or onnx.ValueInfoProto())
            if port.declared != UNKNOWN
            else port
            for port, value in zip(graph.ports, graph.outputs, strict=True)
        )
