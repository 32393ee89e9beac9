"""Building a model from nothing, with the builder that rules use."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from graphq.errors import InputError
from graphq.formats import load
from graphq.formats.onnx.messages import numpy_dtype
from graphq.ir import Dim, Graph, Model, Node, Op, Port, Type, Value, checks
from graphq.passes.edit.interface import interface_types, port_for
from graphq.rewrite.builder import Builder, Input
from graphq.rewrite.editing import prune


class ModelBuilder(Builder):
    """A `Builder` for a new model. Each node is checked as it is made, so an error points at its line.

    `domains` gives the versions of other domains, which are 1 by default.
    """

    def __init__(
        self, opset: int = 21, *, name: str = "graph", domains: Mapping[str, int] | None = None
    ) -> None:
        newest = onnx.defs.onnx_opset_version()
        if not isinstance(opset, int) or not 1 <= opset <= newest:
            raise InputError(f"the opset must be a number from 1 to {newest}, not {opset!r}")
        imports = [onnx.helper.make_opsetid(*each) for each in {"": opset, **(domains or {})}.items()]
        self._model = load(onnx.helper.make_model(onnx.GraphProto(name=name), opset_imports=imports))
        self._model.source = None  # so that the IR version follows from the opset
        self._build_in(self._model.graph)

    def input(self, name: str, dtype: DTypeLike | int, shape: Sequence[Dim] | None) -> Value:
        """Add an input. Its shape holds sizes, symbols, and None for any size."""
        if shape is not None and (isinstance(shape, str) or not all(map(_is_dim, shape))):
            raise InputError(f"the shape of {name!r} must list sizes, symbols and None, unlike {shape!r}")
        if any(value.name == name and value.producer for value in self.graph.all_values()):
            raise InputError(f"the name {name!r} is taken")
        dims = None if shape is None else tuple(int(x) if isinstance(x, Integral) else x for x in shape)
        return self.graph.add_input(name, Type(_element_type(dtype), dims))

    def model(self, **outputs: Value) -> Model:
        """The model that returns these values under these names. The builder can go on after this."""
        if not outputs or not self.graph.is_main:
            raise InputError(
                "a model needs outputs, as in b.model(y=value); a subgraph ends with b.body(...)"
            )
        self._commit(list(outputs.values()))
        self.graph.set_outputs(outputs.values(), map(Port, outputs))
        model = self._model.copy()
        graph = model.graph
        prune(graph)
        types = interface_types(model, graph.outputs)
        graph.ports = tuple(port_for(x, name, types[x]) for name, x in graph.outputs_by_name().items())
        return model

    def subgraph(self, name: str = "body") -> ModelBuilder:
        """A builder for a branch or a loop's body, which may use the values made so far."""
        inner = copy.copy(self)
        inner._build_in(Graph(self.graph.context, name))
        return inner

    def body(self, *outputs: Value) -> Graph:
        """End a subgraph, and give it, as an attribute for an If, a Loop or a Scan."""
        if self.graph.is_main:
            raise InputError("only a builder from b.subgraph() has a body; a model ends with b.model(...)")
        returned = [self.Identity(value) for value in outputs]  # a subgraph may not return an outer value
        self.graph.set_outputs(returned, [port_for(x, x.name, Type(x.dtype)) for x in returned])
        prune(self.graph)
        return self.graph

    def _build_in(self, graph: Graph) -> None:
        super().__init__(Node(graph, Op("", ""), (), {}, (), graph.name), "model-builder")

    def _stage(self, op: Op, inputs: Sequence[Input], attrs: Mapping[str, Any], outputs: int) -> Node:
        staged = super()._stage(op, inputs, attrs, outputs)
        self.staged.clear()
        self._commit([value for value in staged.inputs if value])
        return self.graph.add(op, staged.inputs, attrs, outputs)

    def _commit(self, values: Sequence[Value]) -> None:
        """Store the constants among these values, each in the graph that it was made for."""
        for value in values:
            is_ours = isinstance(value, Value) and value.graph.context is self.graph.context
            if is_ours and value.const is not None and value not in value.graph:
                value.relabel(self.graph.context.fresh_name(value.name))
                value.graph.declare(value)
            checks.check_visible(self.graph, value)


def _is_dim(dim: object) -> bool:
    return dim is None or isinstance(dim, str) or (isinstance(dim, Integral) and int(dim) >= 0)


def _element_type(given: DTypeLike | int) -> np.dtype[Any]:
    """NumPy's name for it, or ONNX's number."""
    if isinstance(given, int):
        return numpy_dtype(given)
    try:
        return np.dtype(object if given in (str, "string") else given)
    except TypeError:
        raise InputError(f"{given!r} is no element type; give one such as 'float32'") from None
