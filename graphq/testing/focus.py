"""What one grown model is there to try. Taking the hard cases in turn finds more than drawing them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple, TypeVar

import numpy as np

from graphq.numerics import Assumptions
from graphq.numerics.edges import Edge

T = TypeVar("T")

Opsets = Mapping[str, int]

MENTIONED = "on or beside a number in the rule's code"
MIXED = "each at an edge of its own"

LONG_SIZES = (9, 17, 65, 129, 257, 2049)
"""Past the widths of vectors, of 8-bit indices, and of the integers that float16 holds."""

_VERY_LONG_SIZE = 100_000
"""Past 16-bit positions. It is slow, so only rules on positions or sizes get it."""

OPEN_DIMS = ("all unknown", "unknown", "own symbols", "symbols", "all unknown", "no rank")


class Focus(NamedTuple):
    """What is None is left to chance, within the ordinary."""

    opsets: Opsets | None = None
    dtype: np.dtype[Any] | None = None
    constants: Edge | str | None = None
    size: int | None = None
    """That of some axis."""
    rank: int | None = None
    dims: str | None = None
    """What the inputs declare of their shapes."""

    def loosened(self) -> list[Focus]:
        """This focus without each of its demands in turn."""
        demands = (name for name, demand in self._asdict().items() if demand is not None)
        return [self._replace(**{name: None}) for name in demands]


PLAIN = Focus()


def schedule(
    opsets: Sequence[Opsets],
    dtypes: Sequence[np.dtype[Any]],
    sizes: Sequence[int],
    assumes: Assumptions,
    *,
    has_positions: bool,
) -> Iterator[Focus]:
    """Two models in three take opsets, types and shapes in turn; the third has constants at an edge."""
    random = Random(0)

    def turns(options: Sequence[T], ordinary: int = 0) -> Iterator[T | None]:
        deck = [*options, *[None] * ordinary] or [None]
        while True:
            yield from random.sample(deck, len(deck))

    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    integers = [dtype for dtype in dtypes if dtype.kind != "f"]
    versions = turns(opsets, len(opsets) // 2)
    types = turns([*floats, *integers], len(floats) + len(integers) + 2)
    lengths = turns(sizes), turns([*LONG_SIZES, *[_VERY_LONG_SIZE] * 2 * has_positions])
    dims = turns(OPEN_DIMS, len(OPEN_DIMS) + 2)
    kinds = ["rank", "rank", "long", *["empty"] * (not assumes.nonempty), *["mentioned"] * 3 * bool(sizes)]
    shapes = turns(kinds, 5)
    edges = turns(_edges(floats, assumes))
    integer_types = turns(integers)
    for index in itertools.count():
        if index % 3 == 2 and (turn := next(edges)):
            edge, dtype = turn
            yield Focus(dtype=next(integer_types) if dtype is None else dtype, constants=edge)
            continue
        shape = next(shapes)
        size = next(lengths[shape == "long"]) if shape in ("mentioned", "long") else None
        size, rank = 0 if shape == "empty" else size, 5 if shape == "rank" else None
        yield Focus(next(versions), next(types), None, size, rank, next(dims))


def _edges(floats: Sequence[np.dtype[Any]], assumes: Assumptions) -> list[tuple[Edge | str, Any]]:
    """The edge cases to aim at, each with a type, or with None for any integer type."""
    if assumes.no_overflow:
        kinds: list[Edge | str] = [Edge.INFINITE]
    else:
        kinds = [*(edge for edge in Edge if edge is not Edge.NAN), Edge.LIMIT, MIXED, MENTIONED]
    kinds = [kind for kind in kinds if not (assumes.finite and kind is Edge.INFINITE)]
    for_integers = [x for x in (Edge.EXPONENT, Edge.SQUARE, Edge.LIMIT, Edge.WIDE) if x in kinds]
    narrow = [dtype for dtype in floats if dtype.itemsize <= 4] or floats
    return [*itertools.product(kinds, narrow), *((edge, None) for edge in for_integers)]
