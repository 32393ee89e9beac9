"""Immutable constants. Copies of a model share them, and most are never decoded."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


class Tensor:
    """A constant. It takes over the array that it is given, which must not change afterwards."""

    __slots__ = ("__weakref__", "_array", "dtype", "shape")

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __init__(self, array: ArrayLike, dtype: DTypeLike | None = None) -> None:
        self._array = _read_only(np.asarray(array, dtype))
        self.dtype, self.shape = self._array.dtype, self._array.shape

    def numpy(self) -> Array:
        """The contents, read-only. A lazy tensor decodes, reads or computes them on every call."""
        return self._array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.name}{list(self.shape)})"


class LazyTensor(Tensor):
    """A constant that is produced when needed and not kept, so that weights stream one at a time."""

    __slots__ = ("_produce", "_remembered")

    _REMEMBERED_SIZE = 64
    """Scales, axes and shapes are read again and again, and cost nothing to keep."""

    def __init__(self, dtype: DTypeLike, shape: tuple[int, ...], produce: Callable[[], Array]) -> None:
        self.dtype, self.shape, self._produce = np.dtype(dtype), shape, produce
        self._remembered: Array | None = None

    def numpy(self) -> Array:
        if self._remembered is not None:
            return self._remembered
        array = np.asarray(self._produce())
        if array.flags.writeable:
            array = _read_only(array)
        if array.size <= self._REMEMBERED_SIZE:
            self._remembered = array
        return array


def _read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
