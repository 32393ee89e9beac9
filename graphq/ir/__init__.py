"""The intermediate representation: a `Model` holds a `Graph` of `Node`s that read and define `Value`s."""

from graphq.ir.context import Context as Context, Function as Function
from graphq.ir.graph import Graph
from graphq.ir.model import Model
from graphq.ir.node import Node, Op, Origin as Origin, Value
from graphq.ir.ports import Port
from graphq.ir.printing import to_text
from graphq.ir.tensor import Array, LazyTensor as LazyTensor, Tensor
from graphq.ir.types import Dim, Shape, Type
from graphq.ir.verifier import verify as verify

__all__ = [
    "Array",
    "Dim",
    "Graph",
    "Model",
    "Node",
    "Op",
    "Port",
    "Shape",
    "Tensor",
    "Type",
    "Value",
    "to_text",
]
