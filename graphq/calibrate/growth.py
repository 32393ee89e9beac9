"""Finding the values whose range grows with a dynamic axis, as a sum along it does.

A sample is run short, and again repeated along its dynamic axes. That leaves a mean as it was.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from graphq.ir import Array, Model
from graphq.runtime import CannotRun, Feed, Session

_REPEATS = 4
_MIN_GROWTH = 1.7
"""Repeated twice a sum doubles, and repeated four times so does a norm."""


def dynamic_axes(model: Model) -> dict[str, tuple[int, ...]]:
    shapes = {value.name: value.shape or () for value in model.graph.inputs}
    return {name: tuple(i for i, x in enumerate(s) if not isinstance(x, int)) for name, s in shapes.items()}


def growing_values(session: Session, feed: Feed, axes: Mapping[str, tuple[int, ...]]) -> set[str]:
    """The names of those among the session's values."""
    # Shortened first, the long sample is no longer than the model is known to take.
    for shorten in (True, False) if any(axes.values()) else ():
        pairs = {name: _short_and_long(x, axes.get(name, ()), shorten) for name, x in feed.items()}
        with suppress(CannotRun):
            short, long = (_levels(session.run({k: x[i] for k, x in pairs.items()})) for i in (0, 1))
            return {name for name, level in short.items() if 0 < _MIN_GROWTH * level < long[name]}
    return set()


def _short_and_long(array: Array, axes: tuple[int, ...], shorten: bool) -> tuple[Array, Array]:
    parts, repeats = [slice(None)] * array.ndim, [1] * array.ndim
    for axis in axes:
        repeats[axis] = 2
        if shorten and array.shape[axis] >= 2 * _REPEATS:
            parts[axis], repeats[axis] = slice(array.shape[axis] // _REPEATS), _REPEATS
    short = np.asarray(array[tuple(parts)])
    return short, np.tile(short, repeats)


@np.errstate(all="ignore")
def _levels(values: Mapping[str, Array]) -> dict[str, float]:
    """The root of each one's mean square."""
    return {name: float(np.linalg.norm(x)) / math.sqrt(x.size or 1) for name, x in values.items()}
