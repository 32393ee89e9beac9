"""A scale for each input of a weight matrix [channels, inputs], beside the one that each channel gets."""

import numpy as np

from graphq.ir import Array

_UNLIKE_INPUTS = 8
"""Where a layer's weights differ by this factor between inputs, those may be features in different units."""

_UNLIKE_COLUMNS = 24
"""The same for a table, in which a few loud columns are common."""

_BY_CHANCE = 2000
"""The fewer the channels, the more the inputs' sizes differ by chance: by this to the power 1 / channels."""

_SAMPLED_CHANNELS = 2048


def has_unlike_inputs(matrix: Array, factor: float = _UNLIKE_INPUTS) -> bool:
    sizes = _input_sizes(matrix)
    smallest = sizes.min(where=sizes > 0, initial=np.inf)
    return bool(sizes.max() > max(factor, _BY_CHANCE ** (1 / len(matrix))) * smallest)


def input_scale(matrix: Array, *, is_table: bool) -> Array | None:
    """What to divide the inputs by, or None if a scale for each channel is enough."""
    sizes = _input_sizes(matrix)
    if has_unlike_inputs(matrix, _UNLIKE_COLUMNS if is_table else _UNLIKE_INPUTS):
        return np.where(sizes > 0, sizes / sizes.max(), 1).astype(np.float32)
    if not is_table:
        return None
    sample = np.abs(matrix[:: len(matrix) // _SAMPLED_CHANNELS + 1])
    scale = np.sqrt(np.maximum(sizes / (np.median(sizes) or 1), 1)).astype(np.float32)
    evened = np.square((sample / scale).max(1)).sum() * np.square(scale).mean()
    return scale if evened < 0.8 * np.square(sample.max(1)).sum() else None


def _input_sizes(matrix: Array) -> Array:
    """The root mean square of each, once every channel has the same size."""
    sample = np.square(matrix[:: len(matrix) // _SAMPLED_CHANNELS + 1], dtype=np.float64)
    sizes: Array = np.sqrt((sample / np.maximum(sample.sum(1, keepdims=True), 1e-300)).mean(0))
    return sizes
