"""The grid and the codes of one weight, seen as a matrix of [inputs, channels]."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from graphq.ir import Array
from graphq.numerics import QParams
from graphq.plan.rounding import compensated_codes

UINT4 = np.dtype(ml_dtypes.uint4)

_RANGE_SHARES = (1.0, 0.96, 0.92, 0.87)
"""Of a block's extremes. With sixteen codes it often pays to clip one weight for a finer step."""

_STRENGTHS = (0.0, 0.15, 0.3, 0.45, 0.6)
_QUIETEST_INPUT = 0.05
"""As a share of the median energy. An input that the samples barely used may matter on other data."""

_JUDGING_CHANNELS = 128
_ELEMENTS_AT_ONCE = 1 << 17
"""Few enough that the search's temporaries stay in the processor's cache."""


@dataclass(frozen=True)
class Coded:
    """The matrix is close to `grid.dequantize(codes)`, with each row multiplied by its `input_scale`."""

    codes: Array
    grid: QParams
    input_scale: Array | None = None


def by_channel(matrix: Array, floats: DTypeLike) -> Coded:
    """Symmetric int8, with a scale of type `floats` for each channel."""
    peak = np.maximum(-matrix.min(0), matrix.max(0))
    # Any scale expresses a channel of zeros, but kernels add rounding noise in proportion to it.
    peak[peak == 0] = peak.min(where=peak > 0, initial=1)
    grid = _in_floats(QParams.from_range(-peak, peak, np.int8, symmetric=True, axis=1), floats)
    return Coded(grid.quantize(matrix), grid)


def in_blocks(matrix: Array, block_size: int, floats: DTypeLike, rows: Array | None) -> Coded:
    """4-bit codes, with a grid for each block of inputs. `rows` are samples of those inputs."""
    if rows is None:
        grid = _in_floats(_block_grid(matrix, np.ones(len(matrix), np.float32), block_size), floats)
        return Coded(grid.quantize(matrix), grid)
    energy = _energy(rows)
    gain = _input_gain(matrix[:, :: -(-matrix.shape[1] // _JUDGING_CHANNELS)], energy, block_size)
    matrix = matrix * gain[:, None]
    grid = _in_floats(_block_grid(matrix, energy / gain**2, block_size), floats)
    return Coded(compensated_codes(matrix, rows / gain, grid), grid, None if (gain == 1).all() else 1 / gain)


def _energy(rows: Array) -> Array:
    """Of each input, relative to the median one."""
    energy = np.square(rows, dtype=np.float64).mean(0)
    relative: Array = np.maximum(energy / (np.median(energy) or energy.mean() or 1), _QUIETEST_INPUT)
    return relative.astype(np.float32)


def _input_gain(matrix: Array, energy: Array, block_size: int) -> Array:
    """Activation-aware scaling: the weights of loud inputs are magnified, and so rounded more finely.

    A block's noise is its step squared times the energy that meets it, whatever the number of codes.
    """

    def noise(gain: Array) -> float:
        blocks = _blocks(matrix * gain[:, None], block_size)
        spans = np.square(blocks.max(0) - blocks.min(0)).sum(1)
        return float(spans @ _blocks((energy / gain**2)[:, None], block_size).sum((0, 2)))

    size = np.sqrt(_energy(matrix.T))
    gains = [np.ones_like(energy), *(np.sqrt(energy) ** x / size**y for x in _STRENGTHS for y in (0, 0.5))]
    return min(gains, key=noise)


def _block_grid(matrix: Array, energy: Array, block_size: int) -> QParams:
    """For each block the grid with the least error, weighing each input by its energy.

    A range gives codes, and least squares then gives the scale that suits those codes best.
    """
    importance = _blocks(energy[:, None], block_size)[..., 0]
    shape = importance.shape[1], matrix.shape[1]
    scale, zero_point = np.ones(shape, np.float32), np.zeros(shape, UINT4)
    for channels in _few_at_a_time(matrix):
        blocks = _blocks(matrix[:, channels], block_size)
        low, high, best = blocks.min(0).ravel(), blocks.max(0).ravel(), np.zeros(blocks.shape[1:])
        for share in _RANGE_SHARES:
            grid = QParams.from_range(share * low, share * high, UINT4, axis=1)
            steps = grid.round(blocks.reshape(block_size, -1)) - grid.zero_point.astype(np.float32)
            steps = steps.reshape(blocks.shape)
            weighed = steps * importance[..., None]
            agreement = np.einsum("kbn,kbn->bn", weighed, blocks).astype(np.float64)
            fitted = agreement / np.maximum(np.einsum("kbn,kbn->bn", weighed, steps), 1e-30)
            explained = fitted * agreement  # the block's energy less this is its error
            better = explained > best
            best[better] = explained[better]
            scale[:, channels][better] = fitted[better]
            zero_point[:, channels][better] = grid.zero_point.reshape(better.shape)[better]
    return QParams(scale, zero_point, 0, block_size)


def _blocks(matrix: Array, block_size: int) -> Array:
    """As [place in the block, block, channel]. Zeros fill the last block: every grid holds them exactly."""
    padded = np.pad(matrix, ((0, -len(matrix) % block_size), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, block_size, matrix.shape[1]).swapaxes(0, 1))


def _few_at_a_time(matrix: Array) -> Iterator[slice]:
    step = max(_ELEMENTS_AT_ONCE // len(matrix), 16)
    return (slice(start, start + step) for start in range(0, matrix.shape[1], step))


def _in_floats(grid: QParams, floats: DTypeLike) -> QParams:
    """A scale that is too small for float16 must not become zero."""
    return replace(grid, scale=np.maximum(grid.scale.astype(floats), np.finfo(floats).smallest_subnormal))
