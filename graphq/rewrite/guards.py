"""Conditions on a matched value. Each prints as what it demands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphq.errors import InputError
from graphq.ir import Array, Dim, Node, Shape, Value

_MAX_RANK = 64
"""As in NumPy."""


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


class Size(NamedTuple):
    """A shape variable, which stands for one axis or, with `many`, for any number of them."""

    name: str
    many: bool

    def __str__(self) -> str:
        return "..." if self.name == "_" else "*" * self.many + self.name


@dataclass(frozen=True)
class HasShape:
    dims: tuple[Dim | Size, ...]

    def __post_init__(self) -> None:
        if len(self._runs) > 1:
            raise InputError(f"a shape can have only one ... or starred variable, so nothing is {self}")

    @cached_property
    def _runs(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.dims) if isinstance(dim, Size) and dim.many]

    @cached_property
    def variables(self) -> dict[str, None]:
        return {dim.name: None for dim in self.dims if isinstance(dim, Size) and dim.name != "_"}

    def align(self, shape: Shape) -> Sequence[Dim | Shape] | None:
        """What each of `dims` stands for in the shape, or None if the rank does not fit."""
        if not self._runs:
            return shape if len(shape) == len(self.dims) else None
        start = self._runs[0]
        stop = start + len(shape) - len(self.dims) + 1
        return None if stop < start else [*shape[:start], shape[start:stop], *shape[stop:]]

    def fixed(self, rank: int) -> Shape | None:
        """The sizes demanded of a value of this rank, with None for any; or None if the rank does not fit."""
        if self.align((None,) * rank) is None:
            return None
        run = (None,) * (rank - len(self.dims) + 1)
        parts = ((run if dim.many else (None,)) if isinstance(dim, Size) else (dim,) for dim in self.dims)
        return tuple(dim for part in parts for dim in part)

    def holds(self, value: Value) -> bool:
        if (shape := value.shape) is None or (sizes := self.align(shape)) is None:
            return False
        pairs = zip(self.dims, sizes, strict=True)
        return all(expected in (None, actual) or isinstance(expected, Size) for expected, actual in pairs)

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


def check_together(subject: object, guards: Sequence[Guard]) -> None:
    """Refuse guards on one value that cannot all hold."""
    dtypes = [guard for guard in guards if isinstance(guard, HasDtype)]
    shapes = [guard for guard in guards if isinstance(guard, HasRank | HasShape)]
    if dtypes and not set.intersection(*(set(guard.dtypes) for guard in dtypes)):
        demands = " and ".join(str(guard) if guard.dtypes else "of no type" for guard in dtypes)
    elif not any(_fit(shapes, rank) for rank in range(_MAX_RANK + 1)):
        demands = " and ".join("of no rank" if guard == HasRank(()) else str(guard) for guard in shapes)
    else:
        return
    raise InputError(f"the pattern can never match: {subject} cannot be {demands}")


def _fit(guards: Sequence[HasRank | HasShape], rank: int) -> bool:
    shapes = []
    for guard in guards:
        if isinstance(guard, HasShape) and (shape := guard.fixed(rank)) is not None:
            shapes.append(shape)
        elif isinstance(guard, HasShape) or rank not in guard.ranks:
            return False
    return all(len(set(sizes) - {None}) < 2 for sizes in zip(*shapes, strict=True))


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
