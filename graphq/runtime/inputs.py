"""Plausible inputs for a model that comes without data."""

from typing import Any

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.masks import is_mask
from graphq.ir import Array, Dim, Model, Value
from graphq.ir.node import consumers
from graphq.numerics import integer_range
from graphq.runtime.base import CannotRun, Feed

_SIZES_BY_AXIS = ((2, 7, 5, 3), (1, 12, 4, 6), (3, 4, 9, 2))
"""For open dimensions. Going by the axis makes inputs agree even where their symbols are not shared."""

_IMAGE_SIDES = (64, 32, 96)
"""Multiples of 32, which a network that halves an image five times needs."""


def generate_inputs(model: Model, count: int, seed: int = 0) -> list[Feed]:
    """Normal floats, ids within the table that they index, and masks that pad the end of a row.

    Open dimensions change from one feed to the next. An input that has a default is left to it.
    """
    random = np.random.default_rng(seed)
    needed = [value for value in model.graph.inputs if value.default is None]
    feeds: list[Feed] = []
    for index in range(count):
        symbols: dict[Dim, int] = {}
        feeds.append({x.name: np.asarray(_contents(x, _shape(x, index, symbols), random)) for x in needed})
    return feeds


def _shape(value: Value, index: int, symbols: dict[Dim, int]) -> tuple[int, ...]:
    dims = (None, None) if value.shape is None else value.shape
    sizes = []
    for axis, dim in enumerate(dims):
        size = dim if isinstance(dim, int) and dim >= 0 else _open_size(value, dims, axis, index)
        sizes.append(symbols.setdefault(dim, size) if isinstance(dim, str) else size)
    return tuple(sizes)


def _open_size(value: Value, dims: tuple[Dim, ...], axis: int, index: int) -> int:
    if size := _size_that_a_weight_takes(value, axis, len(dims)):
        return size
    if len(dims) >= 4 and axis > 0:
        if _grows_along(value, axis - len(dims)):
            return 0  # an empty cache suits a mask that is as long as the ids
        return _IMAGE_SIDES[index % len(_IMAGE_SIDES)] if axis > 1 or dims[-1] in (1, 3) else 3
    return _SIZES_BY_AXIS[index % len(_SIZES_BY_AXIS)][axis]


def _size_that_a_weight_takes(value: Value, axis: int, rank: int) -> int | None:
    for node in value.users:
        weight = node.input(1).const if node.is_op("Conv", "Gemm", "MatMul") else None
        if weight is None or len(weight.shape) < 2 or node.input(0) is not value:
            continue
        if node.is_op("Conv"):
            if axis == 1:
                return int(weight.shape[1] * node.attrs.get("group", 1))
        elif axis == (0 if node.attrs.get("transA") else rank - 1):
            return weight.shape[-1 if node.attrs.get("transB") else -2]
    return None


def _grows_along(cache: Value, axis: int) -> bool:
    """Whether this is a cache of keys or values, to which each step appends along an axis from the end."""
    for node in consumers(cache, cache.graph):
        if node.is_op("Concat") and node.input(0) is cache and _is_returned(node.output):
            return node.attrs["axis"] in (axis, axis + (cache.rank or 0))
        if node.op.name.endswith("Attention") and cache not in node.inputs[:3]:
            return axis == -2 and any(map(_is_returned, node.outputs[1:]))
    return False


def _is_returned(value: Value) -> bool:
    return value.is_output or any(node.is_op("Identity") and node.output.is_output for node in value.users)


def _contents(value: Value, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    dtype = value.dtype
    if dtype is None:
        raise CannotRun(f"no data can be made up for the input {value.name!r}, which is no plain tensor")
    if dtype.hasobject:
        return random.choice(["a", "b", "c"], shape).astype(object)
    if shape and is_mask(value):
        return _padding_mask(shape, random).astype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if "int" not in dtype.name:
        return random.standard_normal(shape).astype(dtype)
    least, greatest = integer_range(dtype)
    if rows := rows_indexed_by(value):
        least, greatest = 0, min(rows - 1, greatest)
    elif dtype.itemsize > 2:  # a count, a length or a flag, for which only small values are safe
        return (_padding_mask(shape, random) if len(shape) > 1 else np.ones(shape)).astype(dtype)
    return random.integers(least, greatest, shape, endpoint=True).astype(dtype)


def _padding_mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    lengths = random.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
    return np.arange(shape[-1]) < lengths


def rows_indexed_by(ids: Value) -> int | None:
    """The size of the smallest table in which these values are looked up."""
    sizes = []
    pending, seen = [ids], {ids}
    while pending:
        value = pending.pop()
        for node in value.users:
            if node.op.name in ("Gather", "GatherV2") and node.input(1) is value:
                if table := node.input(0).shape:
                    sizes.append(table[node.attrs.get("axis", 0)])
            elif (has_trait(node.op, Trait.MOVES_DATA) or node.op.name == "Cast") and node.output not in seen:
                seen.add(node.output)
                pending.append(node.output)
    return min((size for size in sizes if isinstance(size, int)), default=None)
