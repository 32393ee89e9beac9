"""A signal, judged by its SQNR: as a whole, and in each part that is much quieter than another."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.ancestry import ancestors, is_layout
from graphq.evaluate.comparison import OutputError
from graphq.evaluate.criteria import Criterion, Ratio, decibels, sqnr_criterion
from graphq.evaluate.floor import Floor
from graphq.evaluate.tracing import source_of, variable_operands
from graphq.ir import Array, Node, Value
from graphq.numerics import ErrorSum

Parts: TypeAlias = Mapping[int, Sequence[int]]
"""For an axis of a given size, where its parts begin and where the last one ends."""

_MAX_MASK = -9000
"""A mask adds -10000 or less to a score. Real values so low differ between the models, and still count."""

_MAX_COLUMNS = 64
"""A layer with no more outputs than this may give a quantity of another scale in each."""

_UNEVEN_GAIN = 0.1

_QUIET_PART = 10**-1.5
"""A part with less than this share of the loudest one's mean power is judged by itself."""


class SignalMeter:
    """Takes one batch of an output at a time. The meters of the other kinds extend it."""

    kind = "signal"

    def __init__(self, name: str, floor: Floor, parts: Parts | None = None) -> None:
        self.name, self.floor = name, floor
        self.has_values = False
        """Whether any batch held something to compare."""
        self._parts = parts or {}
        self._noise, self._max_error = Ratio(), 0.0
        self._part_noise: dict[tuple[int, int, int], Ratio] = defaultdict(Ratio)

    def add(self, expected: Array, actual: Array) -> None:
        if expected.shape != actual.shape:
            self.add_mismatch()
        else:
            self.add_error([(expected, actual)])
            self.add_parts(expected, actual)

    def end_stream(self) -> None:
        """The errors of a stream's steps are not independent, so for the margin they are one batch."""
        for ratio in (*vars(self).values(), *self._part_noise.values()):
            if isinstance(ratio, Ratio):
                ratio.pool()

    def add_mismatch(self) -> None:
        self.has_values, self._max_error = True, math.inf
        self._noise.add(math.inf, 0)

    def add_error(self, pieces: Iterable[tuple[Array, Array]]) -> None:
        error = ErrorSum()
        for expected, actual in pieces:
            error.add(*without_masks(expected, actual))
            self.has_values = self.has_values or bool(np.isfinite(expected).any())
        self._noise.add(error.noise, error.signal)
        self._max_error = max(self._max_error, error.largest)

    def add_parts(self, expected: Array, actual: Array) -> None:
        for axis, size in enumerate(expected.shape):
            if axis == 0 and expected.ndim > 1:
                continue
            for start, stop in itertools.pairwise(self._parts.get(size, ())):
                part, error = (*[slice(None)] * axis, slice(start, stop)), ErrorSum()
                error.add(*without_masks(expected[part], actual[part]))
                self._part_noise[axis, start, stop].add(error.noise, error.signal)

    def criteria(self) -> Iterator[Criterion]:
        yield sqnr_criterion(self._noise, self.floor.sqnr)
        powers = {part: sum(noise.sizes) / (part[2] - part[1]) for part, noise in self._part_noise.items()}
        for (axis, start, stop), power in powers.items():
            if 0 < power < _QUIET_PART * max(x for part, x in powers.items() if part[0] == axis):
                where = f" in the part {start}:{stop} of axis {axis}"
                yield sqnr_criterion(self._part_noise[axis, start, stop], self.floor.sqnr, where)

    def figures(self) -> dict[str, Any]:
        """The fields of `OutputError` that only some kinds have."""
        return {}

    def result(self) -> OutputError:
        spread = self._noise.spread
        fields: dict[str, Any] = {
            "kind": self.kind,
            "spread_db": None if spread is None else decibels(1 + spread),
        }
        error = OutputError(
            self.name, -decibels(self._noise.value), self._max_error, **fields | self.figures()
        )
        return error.held_to(list(self.criteria()))


def find_parts(value: Value) -> Parts:
    """The operands of the Concats that make an output, or the columns of a narrow, uneven layer."""
    parts: dict[int, Sequence[int]] = {}
    for found in sorted(ancestors([value], _keeps_parts), key=lambda x: x.name):
        node = found.producer
        if node is not None and node.op.name in ("Concat", "ConcatV2") and (sizes := _joined_sizes(node)):
            parts[sum(sizes)] = sorted({0, *itertools.accumulate(sizes), *parts.get(sum(sizes), ())})
    gains = _column_gains(source_of(value).producer)
    if len(gains) > 1 and gains.min() < _UNEVEN_GAIN * gains.max():
        parts.setdefault(len(gains), range(len(gains) + 1))
    return parts


def _column_gains(node: Node | None) -> Array:
    """The size of the stored factors behind each column of a node's result."""
    is_product = node is not None and node.op.name in ("Div", "Gemm", "MatMul", "Mul")
    stored = (
        [x for x in node.inputs[:2] if x is not None and x.const is not None] if node and is_product else []
    )
    if node is None or not stored or not (shape := stored[0].shape):
        return np.ones(1)
    axis = 0 if node.attrs.get("transB") or node.attrs.get("transpose_b") else -1
    if cast(int, shape[axis]) > _MAX_COLUMNS:
        return np.ones(1)
    factors = np.moveaxis(np.abs(stored[0].numpy().astype(np.float64)), axis, 0)
    gains: Array = factors.reshape(len(factors), -1).sum(1)
    return gains


def _keeps_parts(node: Node) -> bool:
    return is_layout(node) or (has_trait(node.op, Trait.ELEMENTWISE) and len(variable_operands(node)) == 1)


def _joined_sizes(node: Node) -> list[int]:
    """The sizes of the parts that a node joins. Empty unless all are known."""
    operands, axis = list(node.inputs), node.attrs.get("axis")
    if axis is None and (last := operands.pop()) is not None and last.const is not None:
        axis = int(last.numpy())
    sizes = [x.shape[axis] if x is not None and x.shape and axis is not None else None for x in operands]
    known = [size for size in sizes if isinstance(size, int)]
    return known if len(known) == len(sizes) else []


def unmasked(expected: Array, actual: Array) -> Array | None:
    """All but the masks that both outputs hold, whose power would drown any error. None if there is none."""
    if expected.dtype.kind != "f" or float(expected.min(initial=0)) > _MAX_MASK:
        return None
    kept: Array = (expected > _MAX_MASK) | ~np.isclose(expected, actual, rtol=1e-4)
    return kept


def without_masks(expected: Array, actual: Array) -> tuple[Array, Array]:
    kept = unmasked(expected, actual)
    return (expected, actual) if kept is None else (expected[kept], actual[kept])
