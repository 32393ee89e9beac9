"""Conditions on a matched value. Each prints as what it demands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from graphq.ir import Array, Node, Value


class Guard(Protocol):
    def holds(self, value: Value) -> bool: ...


@dataclass(frozen=True)
class IsConstant:
    test: Callable[[Array], object] | None = None

    def holds(self, value: Value) -> bool:
        if value.const is None:
            return False
        return self.test is None or bool(np.asarray(self.test(value.numpy())).all())

    def __str__(self) -> str:
        return "a constant" if self.test is None else f"a constant that satisfies {_name(self.test)}"


@dataclass(frozen=True)
class HasDtype:
    dtypes: tuple[np.dtype[Any], ...]

    def holds(self, value: Value) -> bool:
        return value.dtype is not None and value.dtype in self.dtypes

    def __str__(self) -> str:
        return f"of type {' or '.join(dtype.name for dtype in self.dtypes)}"


@dataclass(frozen=True)
class HasRank:
    ranks: tuple[int, ...]

    def holds(self, value: Value) -> bool:
        return value.rank in self.ranks

    def __str__(self) -> str:
        return f"of rank {' or '.join(map(str, self.ranks))}"


@dataclass(frozen=True)
class HasShape:
    dims: tuple[int | None, ...]

    def holds(self, value: Value) -> bool:
        shape = value.shape
        if shape is None or len(shape) != len(self.dims):
            return False
        return all(wanted in (None, found) for wanted, found in zip(self.dims, shape, strict=True))

    def __str__(self) -> str:
        return f"of shape [{','.join('?' if dim is None else str(dim) for dim in self.dims)}]"


@dataclass(frozen=True)
class SingleUse:
    def holds(self, value: Value) -> bool:
        return only_reader(value) is not None

    def __str__(self) -> str:
        return "read by one node only"


@dataclass(frozen=True)
class Satisfies:
    test: Callable[[Value], object]

    def holds(self, value: Value) -> bool:
        return bool(self.test(value))

    def __str__(self) -> str:
        return f"a value that satisfies {_name(self.test)}"


def only_reader(value: Value) -> Node | None:
    """The one node that reads a value that is no output, however deep in a subgraph that node is."""
    reader = value.sole_user
    while reader is not None:
        inner = [node for graph in reader.subgraphs for node in graph.readers(value)]
        returned = any(graph.returns(value) for graph in reader.subgraphs)
        if value in reader.inputs:
            return None if inner or returned else reader
        reader = inner[0] if len(inner) == 1 and not returned else None
    return None


def _name(test: Callable[..., object]) -> str:
    name = getattr(test, "__name__", "<lambda>")
    return "its predicate" if name == "<lambda>" else name
