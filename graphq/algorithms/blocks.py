"""4-bit qparams for blocks of a matrix [inputs, channels], and AWQ's scale for its inputs."""

from collections.abc import Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from graphq.ir import Array
from graphq.numerics import QParams

_RANGE_SHARES, _SIGNED_SHARES = (1.0, 0.96, 0.92, 0.87), (1.05, 0.98, 0.91)
"""The shares of a block's extremes to try. With 16 levels it often pays to clip one weight."""

_AWQ_ALPHAS = (0.0, 0.15, 0.3, 0.45, 0.6)
_QUIETEST_INPUT = 0.05
"""As a share of the median energy. An input that the samples barely used may matter on other data."""

_JUDGING_CHANNELS = 128
_ELEMENTS_AT_ONCE = 1 << 17
"""Few enough that the search's temporaries stay in the processor's cache."""


def input_energy(rows: Array) -> Array:
    """The energy of each input, relative to the median one."""
    return relative_energy(np.square(rows, dtype=np.float64).mean(0))


def relative_energy(energy: Array) -> Array:
    relative: Array = np.maximum(energy / (np.median(energy) or energy.mean() or 1), _QUIETEST_INPUT)
    return relative.astype(np.float32)


def awq_scale(matrix: Array, energy: Array, block_size: int, min_gain_db: float = 0) -> Array:
    """A factor for each row: the weights of loud inputs are magnified, and so rounded more finely.

    A block's noise is its step squared times the energy that meets it, whatever the number of levels.
    """
    matrix = matrix[:, :: -(-matrix.shape[1] // _JUDGING_CHANNELS)]

    def noise(scale: Array) -> float:
        blocks = _blocks(matrix * scale[:, None], block_size)
        spans = np.square(blocks.max(0) - blocks.min(0)).sum(1)
        return float(spans @ _blocks((energy / scale**2)[:, None], block_size).sum((0, 2)))

    size = np.sqrt(input_energy(matrix.T))
    scales = [np.sqrt(energy) ** x / size**y for x in _AWQ_ALPHAS for y in (0, 0.5)]
    best, ones = min(scales, key=noise), scales[0]
    return best if noise(best) * 10 ** (min_gain_db / 10) < noise(ones) else ones


def block_qparams(
    matrix: Array, energy: Array, block_size: int, *, symmetric: bool = False, signed: bool = False
) -> QParams:
    """For each block the qparams with the least error, weighing each input by its energy.

    A range gives quantized values, and least squares then gives the scale that suits those best. If symmetric
    scales may be `signed`, a block's largest weight becomes -8, so that all sixteen levels are of use.
    """
    dtype = ml_dtypes.int4 if symmetric else ml_dtypes.uint4
    importance = _blocks(energy[:, None], block_size)[..., 0]
    shape = importance.shape[1], matrix.shape[1]
    scale, zero_point = np.ones(shape, np.float32), np.zeros(shape, dtype)
    for channels in _few_at_a_time(matrix):
        blocks = _blocks(matrix[:, channels], block_size)
        low, high, best = blocks.min(0).ravel(), blocks.max(0).ravel(), np.zeros(blocks.shape[1:])
        signs = np.where(high > -low, np.float32(-1), np.float32(1))
        for share in _SIGNED_SHARES if signed else _RANGE_SHARES:
            trial = QParams.from_range(
                share * low, share * high, dtype, symmetric=symmetric, limit=8 if signed else None, axis=1
            )
            trial = replace(trial, scale=signs * trial.scale) if signed else trial
            steps = trial.round(blocks.reshape(block_size, -1)) - trial.zero_point.astype(np.float32)
            steps = steps.reshape(blocks.shape)
            weighed = steps * importance[..., None]
            agreement = np.einsum("kbn,kbn->bn", weighed, blocks).astype(np.float64)
            fitted = agreement / np.maximum(np.einsum("kbn,kbn->bn", weighed, steps), 1e-30)
            explained = fitted * agreement  # the block's energy less this is its error
            better = explained > best
            best[better] = explained[better]
            scale[:, channels][better] = fitted[better]
            zero_point[:, channels][better] = trial.zero_point.reshape(better.shape)[better]
    return QParams(scale, zero_point, 0, block_size)


def _blocks(matrix: Array, block_size: int) -> Array:
    """The matrix as [place in the block, block, channel].

    Zeros fill the last block, as they quantize exactly.
    """
    padded = np.pad(matrix, ((0, -len(matrix) % block_size), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, block_size, matrix.shape[1]).swapaxes(0, 1))


def _few_at_a_time(matrix: Array) -> Iterator[slice]:
    step = max(_ELEMENTS_AT_ONCE // len(matrix), 16)
    return (slice(start, start + step) for start in range(0, matrix.shape[1], step))
