"""Axes whose sizes are still unknown, with what is known of them: equalities and products."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphq.testing.choices import Chooser, DeadEnd

_MAX_NESTING = 8


class Axis:
    """One member of a set of equal axes, which are kept by union-find."""

    def __init__(self, size: int | None = None, factors: Axes = ()) -> None:
        self._size, self._factors, self._parent = size, factors, self

    @property
    def _root(self) -> Axis:
        axis = self
        while axis._parent is not axis:
            axis = axis._parent
        return axis

    def equate(self, other: Axis) -> None:
        """Give two axes one size, unless they have different sizes already.

        One of them may then broadcast, or the attempt fails.
        """
        first, second = self._root, other._root
        if first is second or len({first._size, second._size} - {None}) > 1:
            return
        second._parent = first
        first._size = second._size if first._size is None else first._size
        pairs = list(zip(first._factors, second._factors, strict=False))
        first._factors = first._factors or second._factors
        for mine, theirs in pairs:
            mine.equate(theirs)

    def share_out(self, choices: Chooser) -> None:
        """Where a product's size is given, find sizes for its two factors."""
        root = self._root
        if root._size and root._factors:
            first, second = (factor._root for factor in root._factors)
            if second._size:
                first, second = second, first
            size = first._size or choices.choose(
                [n for n in range(2, root._size) if not root._size % n] or [1]
            )
            first.equate(Axis(size))
            second.equate(Axis(root._size // size))

    def settle(self, draw: Callable[[], int], nesting: int = 0) -> int:
        root = self._root
        if nesting > _MAX_NESTING:  # it is a factor of itself
            raise DeadEnd
        if root._size is None:
            sizes = [factor.settle(draw, nesting + 1) for factor in root._factors]
            root._size = math.prod(sizes) if sizes else draw()
        return root._size


Axes = tuple[Axis, ...]


def fresh(rank: int) -> Axes:
    return tuple(Axis() for _ in range(rank))


def product_of(first: Axis, second: Axis) -> Axis:
    return Axis(factors=(first, second))
