"""A graph together with what a file holds around it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast
from weakref import WeakSet

from graphq.ir.cloning import bulk_allocation, clone_closed_graph
from graphq.ir.context import Function
from graphq.ir.graph import Graph
from graphq.ir.node import Value
from graphq.ir.printing import to_text

if TYPE_CHECKING:
    import onnx

    from graphq.protos import graphdef_pb2

ENCODERS: dict[str, Callable[[Model], object]] = {}
"""What turns a model into each format's message. `graphq.formats`, where models come from, fills it."""

LIVE_MODELS: WeakSet[Model] = WeakSet()
"""Declaring an operator changes the types in models that are loaded already."""


class _Functions:
    """A model's functions lie in its graph's context, where each call can find its own."""

    def __get__(self, model: Model, owner: type) -> list[Function]:
        # The class gives None, as the field's default.
        return cast("list[Function]", model and model.graph.context.functions)

    def __set__(self, model: Model, functions: Iterable[Function] | None) -> None:
        if functions is not None:
            model.graph.context.functions = list(functions)


@dataclass(eq=False, repr=False)
class Model:
    """`source` keeps whatever the file held beside the graphs, so that saving loses nothing."""

    graph: Graph
    format: Literal["onnx", "graphdef", "tflite"] = "onnx"
    functions: _Functions = _Functions()
    source: Any = None
    path: Path | None = None
    """The file that it was loaded from. What belongs to it, such as its processor, may lie beside that."""

    def __post_init__(self) -> None:
        self.graph.is_main = True
        LIVE_MODELS.add(self)

    @property
    def opsets(self) -> dict[str, int]:
        return self.graph.context.opsets

    @property
    def weight_bytes(self) -> int:
        """The size of all constants, found without reading any."""
        tensors = (value.const or value.default for value in self.graph.all_values())
        return sum(tensor.nbytes for tensor in tensors if tensor is not None)

    def values(self) -> dict[str, Value]:
        """Every value by name. Sibling subgraphs may repeat a name until `make_names_unique` is called."""
        return {value.name: value for value in self.graph.all_values()}

    def make_names_unique(self) -> bool:
        """Give each node and each value a name of its own, so that statistics and plans can refer to it."""
        fresh_name, changed = self.graph.context.fresh_name, False
        for items in (self.graph.all_values(), self.graph.all_nodes()):
            taken = {""}
            for item in items:
                if item.name in taken:
                    changed = True
                    if isinstance(item, Value):
                        item.relabel(fresh_name(item.name))
                    else:
                        item.name = fresh_name(item.name or f"{item.label}/{item.op.name}")
                taken.add(item.name)
        return changed

    def copy(self) -> Model:
        """An independent model that shares this one's tensors."""
        with bulk_allocation():
            functions = [replace(each, graph=clone_closed_graph(each.graph)) for each in self.functions]
            return replace(self, graph=clone_closed_graph(self.graph), functions=functions)

    def to_onnx(self) -> onnx.ModelProto:
        """The model with all its weights inside. This reads external data."""
        return cast("onnx.ModelProto", ENCODERS["onnx"](self))

    def to_graphdef(self) -> graphdef_pb2.GraphDef:
        return cast("graphdef_pb2.GraphDef", ENCODERS["graphdef"](self))

    def __str__(self) -> str:
        return to_text(self)

    def __repr__(self) -> str:
        return f"<Model {self.graph.name!r}: {self.format}, {len(self.graph.nodes)} nodes>"
