"""Error-compensated rounding: each weight also makes up for the errors of those rounded before it.

With the inputs' Gram matrix factored as (I + F) D (I + F)^T, F strictly upper triangular, row k of
the weights is rounded after adding sum over j < k of F[j, k] * error[j]. This is GPTQ without the inverse.
"""

import numpy as np

from graphq.ir import Array
from graphq.numerics import QParams

_LARGEST_SPAN = 1536
"""Only inputs within one span compensate for each other, which keeps the cost linear in their number."""

_BATCH = 32
_COLUMNS_AT_ONCE = 8192
_LEAST_DAMPING = 0.005
_SHRINKAGE = 0.25
"""Correlations seen in few rows are partly chance: the diagonal gains this much per input per row."""


def compensated_codes(matrix: Array, rows: Array, grid: QParams) -> Array:
    """Codes for `matrix` [inputs, outputs] on `grid` that keep `rows @ matrix` close, not each weight."""
    codes = np.empty(matrix.shape, grid.dtype)
    for span in np.array_split(np.arange(len(matrix)), -(-len(matrix) // _LARGEST_SPAN)):
        inputs = rows[:, span[0] : span[-1] + 1]
        gram = inputs.T @ inputs
        order = np.argsort(-gram.diagonal(), kind="stable")  # the busiest first, while there is most help
        feedback = _feedback(gram.take(order, 0).take(order, 1), len(rows))
        for start in range(0, matrix.shape[1], _COLUMNS_AT_ONCE):
            columns = slice(start, start + _COLUMNS_AT_ONCE)
            part = np.ascontiguousarray(matrix[span[0] : span[-1] + 1, columns])[order]
            codes[span[order], columns] = _round_in_turn(
                part, feedback, _row_grids(grid, span[order], columns)
            )
    return codes


def _row_grids(grid: QParams, rows: Array, columns: slice) -> list[QParams]:
    """The grid of each row of a matrix that has one scale, one for each column, or blocks of rows."""
    if grid.per_tensor:
        return [grid] * len(rows)
    blocks = zip(np.atleast_2d(grid.scale), np.atleast_2d(grid.zero_point), strict=True)
    grids = [QParams(scale[columns], zero_point[columns], axis=0) for scale, zero_point in blocks]
    return [grids[row // grid.block_size if grid.block_size else 0] for row in rows]


def _feedback(gram: Array, rows: int) -> Array:
    """F^T, so that the errors which feed one input lie in one row."""
    gram = gram.astype(np.float64)
    energy = gram.diagonal().copy()
    floor = _LEAST_DAMPING * (np.median(energy) or energy.mean() or 1)
    gram[np.diag_indices_from(gram)] += floor + (_LEAST_DAMPING + _SHRINKAGE * len(gram) / rows) * energy
    upper = np.linalg.cholesky(gram[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)


def _round_in_turn(matrix: Array, feedback: Array, grids: list[QParams]) -> Array:
    codes, errors = np.empty(matrix.shape, np.float32), np.empty(matrix.shape, np.float32)
    for start in range(0, len(matrix), _BATCH):
        targets = matrix[start : start + _BATCH] + feedback[start : start + _BATCH, :start] @ errors[:start]
        for k, target in enumerate(targets, start):
            target += feedback[k, start:k] @ errors[start:k]
            codes[k] = grids[k].round(target)
            np.subtract(matrix[k], grids[k].dequantize(codes[k]), out=errors[k])
    return codes
