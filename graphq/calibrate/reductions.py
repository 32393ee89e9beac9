"""Reducing NumPy arrays and PyTorch tensors. A tensor stays on its device: only results reach the host."""

from __future__ import annotations

import sys
from typing import Any, Protocol

import numpy as np

from graphq.errors import InputError
from graphq.ir import Array

_EDGE_SLACK = 1 - 2.0**-46
"""Edges are lowered by more than float64's rounding and less than any gap between a float32 and an
edge. So a value on an edge falls in the upper bin, however a device orders its arithmetic."""

_HOST_CHUNK = 1 << 18
_DEVICE_CHUNK = 1 << 26


class Batch(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def peaks(self, reduced: tuple[int, ...]) -> Array:
        """The greatest magnitudes along these axes, which stay with length 1."""
        ...

    def count_zeros(self) -> int: ...

    def histogram(self, width: float, bins: int) -> Array:
        """Counts of the magnitudes, as float32, in half-open bins that reach beyond the greatest."""
        ...


def as_batch(x: Any) -> Batch:
    torch = sys.modules.get("torch")  # nobody holds a tensor without having imported it
    return _TensorBatch(x) if torch and isinstance(x, torch.Tensor) else _ArrayBatch(x)


def finite_peaks(batch: Batch, reduced: tuple[int, ...]) -> Array:
    peaks = batch.peaks(reduced)
    if not np.isfinite(peaks).all():
        raise InputError(f"cannot calibrate on {'NaN' if np.isnan(peaks).any() else 'infinity'}")
    return peaks


def bin_indices(values: Array, width: Array | float) -> Array:
    scaled = np.abs(values.astype(np.float32, copy=False)).astype(np.float64)
    scaled *= 1 / (width * _EDGE_SLACK)
    return scaled.astype(np.intp)


class _ArrayBatch:
    def __init__(self, x: Any) -> None:
        try:
            array = np.asarray(x)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"cannot calibrate on this {type(x).__name__}: {error}") from error
        if not np.can_cast(array.dtype, np.float64, "same_kind"):
            raise InputError(f"cannot calibrate on values of type {array.dtype}")
        self._array = array if array.dtype.kind == "f" else array.astype(np.float64)
        self.shape = array.shape

    def peaks(self, reduced: tuple[int, ...]) -> Array:
        low, high = self._array.min(reduced, keepdims=True), self._array.max(reduced, keepdims=True)
        return np.asarray(np.maximum(np.abs(low), np.abs(high)))

    def count_zeros(self) -> int:
        return int(np.count_nonzero(self._array.astype(np.float32, copy=False) == 0))

    def histogram(self, width: float, bins: int) -> Array:
        values, counts = self._array.ravel("K"), np.zeros(bins, np.int64)
        for start in range(0, len(values), _HOST_CHUNK):
            counts += np.bincount(bin_indices(values[start : start + _HOST_CHUNK], width), minlength=bins)
        return counts


class _TensorBatch:
    def __init__(self, tensor: Any) -> None:
        if tensor.is_complex():
            raise InputError(f"cannot calibrate on values of type {tensor.dtype}")
        self._torch = torch = sys.modules["torch"]
        tensor = tensor.detach()
        reducible = tensor.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
        self._widest = torch.float32 if tensor.is_mps else torch.float64
        self._tensor = tensor if reducible else tensor.to(self._widest)
        self._may_be_negative = True
        self.shape = tuple(tensor.shape)

    def peaks(self, reduced: tuple[int, ...]) -> Array:
        tensor = self._tensor
        if len(reduced) == tensor.ndim:
            ends = tensor.aminmax()
        else:  # to PyTorch, no axes means all of them
            ends = (tensor.amin(reduced), tensor.amax(reduced)) if reduced else (tensor, tensor)
        stacked = self._torch.stack(ends).cpu()
        low, high = (stacked.float() if stacked.dtype == self._torch.bfloat16 else stacked).numpy()
        self._may_be_negative = bool((low < 0).any())
        shape = [1 if axis in reduced else size for axis, size in enumerate(self.shape)]
        return np.asarray(np.maximum(np.abs(low), np.abs(high))).reshape(shape)

    def count_zeros(self) -> int:
        return int((self._tensor.float() == 0).sum())

    def histogram(self, width: float, bins: int) -> Array:
        # The first bin is left out of the range and found by subtraction. After a ReLU it holds half
        # of the values, and a GPU's threads would queue to add to it. float64 keeps the counts exact.
        width *= _EDGE_SLACK
        size, parts = _HOST_CHUNK if self._tensor.is_cpu else _DEVICE_CHUNK, []
        for chunk in self._tensor.reshape(-1).split(size):
            magnitudes = chunk.float().abs() if self._may_be_negative else chunk.float()
            parts.append(magnitudes.to(self._widest).histc(bins - 1, width, bins * width))
        counts = self._torch.stack(parts).long().sum(0).cpu().numpy()
        return np.append(self._tensor.numel() - counts.sum(), counts)
