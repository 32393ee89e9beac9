"""The numbers in a grown model's constants: those that rules look for, and those that only come close."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphq.ir import Array
from graphq.numerics import Assumptions, integer_range
from graphq.numerics.edges import Edge, edge_values
from graphq.testing.choices import Chooser
from graphq.testing.focus import MIXED
from graphq.testing.hints import Hints

_COMMON = (1, 0, 1, 0, 2, -1, 0.5, 3, 6, -2, 4)
_RARER = (math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715, 1 / 6, 0.125, 1e-5, 8, 255, -0.5)
_JUST_OFF = 4e-6
"""Within `np.allclose`, but not equal in float32."""

_MIN_HALF = 2.0**-6
"""Products and reciprocals of a few such constants stay normal float16 numbers."""


class Domain(NamedTuple):
    """The values that an operand may hold, both ends included."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False

    def fit(self, numbers: Array, dtype: np.dtype[Any]) -> Array:
        if dtype.kind == "b":
            return np.asarray(numbers > 0)
        low, high = self.low, self.high
        if dtype.kind in "iu":
            least, greatest = integer_range(dtype)
            numbers, low, high = np.rint(numbers), max(low, least), min(high, greatest)
        numbers = np.clip(np.abs(numbers) if low >= 0 else numbers, low, high)
        with np.errstate(over="ignore", invalid="ignore"):
            fitted = np.asarray(numbers).astype(dtype)
        return np.where(fitted == 0, np.ones((), dtype), fitted) if self.nonzero else fitted

    def clip(self, array: Array) -> Array:
        """Unlike `fit`, this keeps wide integers exact, and NaN where nothing bounds it."""
        if self == ANY:
            return array
        with np.errstate(invalid="ignore"):
            return np.where(
                self.holds(array), array, self.fit(np.nan_to_num(array.astype(float)), array.dtype)
            )

    def holds(self, array: Array) -> Array:
        numbers = array.astype(float)
        return np.asarray(
            (self.low <= numbers) & (numbers <= self.high) & ((numbers != 0) | (not self.nonzero))
        )

    def assuming(self, assumes: Assumptions) -> "Domain":
        return self._replace(low=max(self.low, assumes.low), high=min(self.high, assumes.high))


ANY = Domain()


def draw_constant(
    choices: Chooser, dtype: np.dtype[Any], shape: tuple[int, ...], domain: Domain, hinted: Sequence[float]
) -> Array:
    style = choices.choose(("filled", "plain", "filled", "random", "plain", "random", "filled", "almost"))
    if style in ("filled", "almost"):
        numbers = np.full(shape, choices.choose(hinted if hinted and choices.chance(0.5) else _COMMON), float)
        if style == "almost" and numbers.size > 1 and choices.chance(0.6):
            numbers.flat[-1] += 1
        elif style == "almost":
            numbers = np.where(numbers, numbers * (1 + _JUST_OFF), 5e-9 * (dtype != np.float16))
    else:
        numbers = _varied(np.random.default_rng(choices.seed()), dtype, shape, plain=style == "plain")
    if dtype == np.float16:
        numbers = np.where(numbers, np.copysign(np.maximum(np.abs(numbers), _MIN_HALF), numbers), 0)
    return domain.fit(numbers, dtype)


def hard_constant(
    choices: Chooser, plain: Array, kind: Edge | str, domain: Domain, hints: Hints, finite: bool
) -> Array:
    """The plain constant with some or all of its elements at an edge."""
    if kind == MIXED:
        kind = choices.choose([x for x in Edge if x.is_finite or (x is Edge.INFINITE and not finite)])
    if isinstance(kind, Edge):
        options = edge_values(kind, plain.dtype)
    else:
        near = [y for x in (*hints.numbers, *hints.large) for y in (x, -x, x + 1, x - 1, 2 * x, x / 2)]
        options = ANY.fit(np.array(near, float), plain.dtype)
    options = options[domain.holds(options) & (np.isfinite(options) | (not finite))]
    if not options.size:
        return plain
    hard = np.full(plain.shape, choices.choose(options.tolist()), plain.dtype)
    others = choices.choose((hard, hard, plain, domain.fit(np.zeros(plain.shape), plain.dtype)))
    return np.where(np.arange(plain.size).reshape(plain.shape) % 2, others, hard)


def satisfying(
    choices: Chooser, drawn: Array, tests: Sequence[Callable[[Array], object]], hints: Hints, finite: bool
) -> Array:
    """The drawn constant if it passes the pattern's tests, and otherwise one that does, if any is found."""

    def passes(array: Array) -> bool:
        try:
            with np.errstate(all="ignore"):
                return all(np.all(np.asarray(test(array))) for test in tests)
        except Exception:  # the match raises it again, where it is reported
            return True

    if passes(drawn):
        return drawn
    hinted = (*hints.numbers, *hints.large)
    numbers = dict.fromkeys((*_COMMON, *hinted, *(-x for x in hinted), *_RARER))
    shapes = dict.fromkeys((drawn.shape, ()))
    arrays = [np.abs(drawn), np.arange(drawn.size).reshape(drawn.shape), *map(np.array, hints.lists)]
    arrays += [np.full(shape, x) for shape in shapes for x in numbers]
    fitting = [x for x in (ANY.fit(array.astype(float), drawn.dtype) for array in arrays) if passes(x)]
    if not fitting and drawn.dtype.kind in "iuf":  # it may want a mask, or the end of an axis
        edges = (x for edge in Edge for x in edge_values(edge, drawn.dtype))
        fitting = [x for x in (np.full(drawn.shape, edge) for edge in edges) if passes(x)]
    fitting = [x for x in fitting if not finite or np.isfinite(x).all()]
    return choices.choose([x for x in fitting if x.shape == drawn.shape] or fitting or [drawn])


def _varied(random: np.random.Generator, dtype: np.dtype[Any], shape: tuple[int, ...], plain: bool) -> Array:
    if dtype.kind in "iu" and dtype.itemsize <= 2 and not plain:
        return np.asarray(random.integers(*integer_range(dtype), shape, endpoint=True), float)
    if dtype.kind in "iu":
        return np.asarray(random.integers(-6, 7, shape), float)
    return np.asarray(random.integers(-8, 9, shape) / 2 if plain else random.normal(0, 1.5, shape))
