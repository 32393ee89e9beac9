"""The table, and what its entries are given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx

from graphq.dialects import attribute
from graphq.dialects.onnx import operand_position
from graphq.formats import load
from graphq.formats.onnx.writer import encode_attributes
from graphq.ir import Array, Model, Node
from graphq.testing.proving.evaluation import evaluate
from graphq.testing.proving.terms import Dtype, Term, as_terms, subterms

F = TypeVar("F", bound=Callable[..., Any])

_IR_VERSION = 10


class NotCovered(Exception):
    """The entry does not describe this use of its operator, which is then an opaque function."""


class NeedsValues(Exception):
    """An operand that decides a shape or a position depends on these tensors, so they must be fixed."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


class Entry(NamedTuple):
    compute: Callable[..., Any]
    """From a `Call` and the operands' terms to those of the result, or to a list of results."""
    bit_exact: bool
    """Whether every runtime computes floats just so. If not, the entry holds over the real numbers."""
    any_type: bool


TABLE: dict[str, Entry] = {}


def defines(*names: str, bit_exact: bool = False, any_type: bool = False) -> Callable[[F], F]:
    def decorate(compute: F) -> F:
        TABLE.update(dict.fromkeys(names, Entry(compute, bit_exact, any_type)))
        return compute

    return decorate


def each(function: Callable[..., Term], *arrays: Array | Term) -> Array:
    """The function of each element, with broadcasting."""
    return as_terms(np.frompyfunc(function, len(arrays), 1)(*map(as_terms, arrays)))


class Call:
    """A node with the terms of its operands. An entry covers it only if it asks for every attribute."""

    def __init__(self, node: Node, operands: Sequence[Array | None], dtypes: Sequence[Dtype | None]) -> None:
        self.node, self.name, self.operands = node, node.op.name, operands
        self.opset = node.graph.context.opsets.get("", 1)
        self.unread = set(node.attrs)
        self._dtypes = dtypes

    def attribute(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        found = attribute(self.node, name)
        return default if found is None else found

    def ignore(self, *names: str) -> None:
        self.unread.difference_update(names)

    def require(self, condition: object) -> None:
        if not condition:
            raise NotCovered

    def dtype(self, index: int = 0) -> Dtype:
        dtype = self._dtypes[index]
        assert dtype is not None
        return dtype

    def known(self, index: int) -> Array | None:
        """The contents of an operand that may not be symbolic, or None if it is left out."""
        if index >= len(self.operands) or (operand := self.operands[index]) is None:
            return None
        if not all(term.is_constant for term in operand.flat):
            names = {term.payload[0] for term in subterms(operand.flat) if term.op == "variable"}
            raise NeedsValues(names) if names else NotCovered  # without variables, it is opaque
        return np.array([evaluate(term) for term in operand.flat], self.dtype(index)).reshape(operand.shape)

    def integers(self, name: str) -> list[int]:
        """A list that is an attribute in older opsets and an operand in newer ones."""
        if (position := operand_position(self.node.op, self.opset, name)) is None:
            return list(self.attribute(name, ()))
        given = self.known(position)
        return [] if given is None else list(given.ravel().tolist())

    def alone(self, operands: Sequence[Array | None], **changed: Any) -> Model:
        """A model of just this node. Operands that hold terms are its inputs, and others its constants."""
        node, make = self.node, onnx.helper
        names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
        results = [f"y{index}" for index in range(len(node.outputs))]
        proto = make.make_node(self.name, names, results, domain=node.op.domain, **changed)
        proto.attribute.extend(x for x in encode_attributes(node) if x.name not in changed)
        graph = make.make_graph([proto], "alone", [], [onnx.ValueInfoProto(name=name) for name in results])
        for index, (name, operand) in enumerate(zip(names, operands, strict=True)):
            if operand is not None and operand.dtype.hasobject:
                element = make.np_dtype_to_tensor_dtype(self.dtype(index))
                graph.input.append(make.make_tensor_value_info(name, element, operand.shape))
            elif operand is not None:
                graph.initializer.append(onnx.numpy_helper.from_array(operand, name))
        opsets = [make.make_opsetid(*item) for item in node.graph.context.opsets.items()]
        return load(make.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION))
