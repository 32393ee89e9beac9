"""The inputs and constants of a grown model, and the guards that shape them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphq.ir import Array
from graphq.rewrite.guards import Guard, HasDtype, HasRank, HasShape, IsConstant, Size
from graphq.testing.choices import Chooser, DeadEnd
from graphq.testing.contents import Domain, draw_constant, hard_constant, satisfying
from graphq.testing.site import Operand, Wish

if TYPE_CHECKING:
    from graphq.testing.growing import Grower


class Leaves:
    def __init__(self, grower: Grower) -> None:
        self._grower = grower
        self._grown: list[Operand] = []
        self._hard: list[Array] = []

    def grow(self, name: str, wish: Wish, guards: tuple[Guard, ...], choices: Chooser) -> Operand:
        grower = self._grower
        constant = [guard for guard in guards if isinstance(guard, IsConstant)]
        tests = [guard.test for guard in constant if guard.test]

        def keep(contents: Array) -> Operand:
            return self.store(satisfying(choices, contents, tests, grower.hints, grower.assumes.finite), name)

        if wish.contents is not None:
            leaf = keep(wish.contents)
            if not constant and choices.chance(0.05):
                grower.inputs[leaf.value] = None
            return leaf
        assert wish.dtype is not None and wish.shape is not None
        if math.prod(wish.shape) > grower.largest:
            raise DeadEnd
        domain = wish.domain if constant or wish.dtype.kind == "b" else wish.domain.assuming(grower.assumes)
        stored = 0.75 if wish.weight else 0.1 if not grower.inputs or grower.solution.shapes else 0.35
        fed = not constant and not choices.chance(stored)
        kin = [x for x in self._grown if (x.dtype, x.shape) == wish[:2] and (x.value in grower.inputs) == fed]
        if kin and domain == Domain() and choices.chance(grower.alike / (6 if fed else 3)):
            earlier = choices.choose(kin)
            if fed:
                return earlier
            contents = choices.choose(_related(earlier.value.numpy()))
        elif fed:
            contents = domain.fit(np.ones(wish.shape), wish.dtype)
        else:
            contents = self._constant(wish._replace(domain=domain), choices)
        self._grown.append(leaf := keep(contents))
        if fed:
            grower.inputs[leaf.value] = domain
        return leaf

    def _constant(self, wish: Wish, choices: Chooser) -> Array:
        assert wish.dtype is not None and wish.shape is not None
        grower = self._grower
        plain = draw_constant(choices, wish.dtype, wish.shape, wish.domain, grower.hints.numbers)
        edge, finite = grower.record.focus.constants, grower.assumes.finite or wish.factor
        if edge is None or wish.dtype.kind == "b" or (wish.trained and wish.dtype != np.float16):
            return plain
        if not choices.chance(0.8):
            return plain
        earlier = [x for x in self._hard if x.dtype == plain.dtype and wish.domain.holds(x)]
        if earlier and choices.chance(0.4):  # two alike overflow together
            return np.full(plain.shape, earlier[-1])
        hard = hard_constant(choices, plain, edge, wish.domain, grower.hints, finite)
        self._hard += [np.asarray(x) for x in hard.ravel()[:1] if np.isfinite(x)]
        return hard

    def store(self, contents: Array, name: str) -> Operand:
        return Operand(self._grower.model.graph.constant(contents, name), contents.dtype, contents.shape)


def _related(contents: Array) -> list[Array]:
    """The same constant, or one that undoes it."""
    if contents.dtype.kind != "f" or (np.abs(contents) < 0.01).any():
        return [contents]
    return [contents, contents, np.asarray(0 - contents), np.asarray(1 / contents)]


def obeying(guard: Guard, wish: Wish, choices: Chooser, grower: Grower) -> Wish:
    if isinstance(guard, HasDtype) and (wish.dtype is None or wish.dtype not in guard.dtypes):
        dtype = choices.choose(guard.dtypes)
        return wish._replace(
            dtype=dtype, contents=None if wish.contents is None else wish.contents.astype(dtype)
        )
    if wish.contents is not None or not isinstance(guard, HasRank | HasShape):
        return wish
    sizes = wish.shape or ()
    if isinstance(guard, HasShape):
        fewest = sum(not (isinstance(dim, Size) and dim.many) for dim in guard.dims)
        ranks = tuple(rank for rank in range(fewest, fewest + 3) if guard.fixed(rank) is not None)
    else:
        ranks = guard.ranks
    rank = len(sizes) if len(sizes) in ranks else choices.choose(ranks)
    # The trailing sizes are kept, since they are the ones that broadcast.
    padded = (
        *(grower.size(choices) for _ in range(len(sizes), rank)),
        *sizes[max(len(sizes) - rank, 0) :],
    )
    if isinstance(guard, HasRank):
        return wish._replace(shape=padded)
    shape: list[int] = []
    size: Any
    for dim, size in zip(guard.dims, guard.align(padded) or (), strict=True):
        if isinstance(dim, Size) and dim.name != "_":
            size = grower.bindings.setdefault(dim.name, size)
        shape += size if isinstance(size, tuple) else [dim if isinstance(dim, int) else size]
    return wish._replace(shape=tuple(shape))
