"""The intermediate representation: a `Model` holds a `Graph` of `Node`s that read and define `Value`s."""

from graphq.ir.graph import Context, Graph, Port
from graphq.ir.model import Function, Model
from graphq.ir.node import Node, Op, Origin, Value
from graphq.ir.printing import to_text
from graphq.ir.tensor import Array, LazyTensor, Tensor
from graphq.ir.types import Dim, Shape, Type
from graphq.ir.verifier import verify

__all__ = [
    "Array",
    "Context",
    "Dim",
    "Function",
    "Graph",
    "LazyTensor",
    "Model",
    "Node",
    "Op",
    "Origin",
    "Port",
    "Shape",
    "Tensor",
    "Type",
    "Value",
    "to_text",
    "verify",
]
