"""GPTQ: each weight also makes up for the errors of those rounded before it.

With the inputs' Gram matrix factored as (I + F) D (I + F)^T, F strictly upper triangular, row k of
the weights is rounded after adding sum over j < k of F[j, k] * error[j]. That needs no matrix inverse.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphq.algorithms.noise import ordinary_mean
from graphq.ir import Array
from graphq.numerics import QParams

PRODUCT_SPAN = 1536

_TOGETHER = 4
"""Rows rounded in one step. They cannot make up for each other, but hundreds of later ones can."""

_BATCH = 64
_COLUMNS_AT_ONCE = 8192
_MIN_DAMPING = 0.01
_SHRINKAGE = 0.25
"""Correlations seen in few rows are partly chance: the diagonal gains this much per input per row."""


def gptq(matrix: Array, rows: Array, qparams: QParams, span: int = PRODUCT_SPAN) -> Array:
    """Quantize `matrix` [inputs, outputs] so as to keep `rows @ matrix` close, not each weight."""
    return Feedback(rows, span).quantize(matrix, qparams)


class Feedback:
    """The order in which the weights of some inputs are rounded, and how each feeds the later ones.

    Only inputs within one `span` make up for each other, which keeps the cost linear in their number.
    """

    def __init__(self, rows: Array, span: int = PRODUCT_SPAN, shrinkage: float = _SHRINKAGE) -> None:
        count, self._spans = rows.shape[1], list[tuple[Array, Array]]()
        self.energy = np.empty(count)
        """D: the part of each input's energy for which no later input can make up."""
        for members in np.array_split(np.arange(count), -(-count // span)):
            inputs = rows[:, members[0] : members[-1] + 1]
            gram = inputs.T @ inputs
            order = _order(gram.diagonal())
            upper = _factor(gram.take(order, 0).take(order, 1), shrinkage * len(gram) / len(rows))
            self.energy[members[order]] = np.square(upper.diagonal())
            # F^T, so that the errors which feed one input lie in one row.
            self._spans.append(
                (members[order], np.ascontiguousarray((upper / upper.diagonal()).T, np.float32))
            )

    def quantize(self, matrix: Array, qparams: QParams, scale: Array | None = None) -> Array:
        """`scale` is what the inputs have since been divided by, and the matrix's rows multiplied."""
        values = np.empty(matrix.shape, qparams.dtype)
        for members, feedback in self._spans:
            feedback = feedback if scale is None else feedback * scale[members, None] / scale[members]
            for start in range(0, matrix.shape[1], _COLUMNS_AT_ONCE):
                columns = slice(start, start + _COLUMNS_AT_ONCE)
                part = np.ascontiguousarray(matrix[members.min() : members.max() + 1, columns])
                qparams_of = partial(_part_of, qparams, members, columns)
                values[members, columns] = _round_in_turn(part[members - members.min()], feedback, qparams_of)
        return values


def _order(energy: Array) -> Array:
    """Order the rows by energy. Neighbours in that order may be duplicates, so they take separate steps."""
    rank = np.arange(len(energy))
    spread = np.lexsort((rank % (_BATCH // _TOGETHER), rank // _BATCH))
    return np.argsort(-energy, kind="stable")[spread]


def _part_of(qparams: QParams, rows: Array, columns: slice, some: slice) -> QParams:
    """The qparams of some rows of a matrix, whose scales are per tensor, per column or per block."""
    if not qparams.block_size:
        return _of_columns(qparams, columns)
    blocks = rows[some] // qparams.block_size
    return QParams(qparams.scale[blocks, columns], qparams.zero_point[blocks, columns], axis=0, block_size=1)


def _of_columns(qparams: QParams, columns: slice) -> QParams:
    return (
        qparams
        if qparams.per_tensor
        else QParams(qparams.scale[columns], qparams.zero_point[columns], axis=1)
    )


def _factor(gram: Array, shrinkage: float) -> Array:
    """(I + F) times the root of D."""
    gram = gram.astype(np.float64)
    energy = gram.diagonal()
    # An input that was silent in these rows would look like a free place for errors, until it fires.
    prior = (energy + (ordinary_mean(energy) or 1)) / 2
    gram[np.diag_indices_from(gram)] += (_MIN_DAMPING + shrinkage) * prior
    return np.linalg.cholesky(gram[::-1, ::-1])[::-1, ::-1]


def _round_in_turn(matrix: Array, feedback: Array, qparams_of: Callable[[slice], QParams]) -> Array:
    values, errors = np.empty(matrix.shape, np.float32), np.empty(matrix.shape, np.float32)
    step = _TOGETHER if len(matrix) > 2 * _BATCH else 1
    for start in range(0, len(matrix), _BATCH):
        batch = slice(start, start + _BATCH)
        targets = matrix[batch] + feedback[batch, :start] @ errors[:start]
        for offset in range(0, len(targets), step):
            done, now = slice(start, start + offset), slice(start + offset, start + offset + step)
            qparams = qparams_of(now)
            values[now] = qparams.round(targets[offset : offset + step] + feedback[now, done] @ errors[done])
            errors[now] = matrix[now] - qparams.dequantize(values[now])
    return values


def grouped_gptq(matrices: Array, rows: Array, qparams: QParams, span: int = PRODUCT_SPAN) -> Array:
    """The same for many matrices [group, inputs, outputs] at once, such as a depthwise kernel's.

    `rows` is [rows, group x inputs], and the qparams are for a matrix [1, group x outputs].
    """
    groups, inputs, outputs = matrices.shape
    by_group = rows.reshape(len(rows), groups, inputs).transpose(1, 2, 0)
    if inputs > span:  # all the Gram matrices together might take gigabytes
        columns = (slice(group * outputs, (group + 1) * outputs) for group in range(groups))
        each = zip(matrices, by_group, (_of_columns(qparams, x) for x in columns), strict=True)
        return np.stack([gptq(matrix, seen.T, own, span) for matrix, seen, own in each])
    gram = (by_group @ by_group.swapaxes(1, 2)).astype(np.float64)
    energy = np.einsum("gii->gi", gram)
    energy += (_MIN_DAMPING + _SHRINKAGE * inputs / len(rows)) * energy.mean(1, keepdims=True) + 1e-30
    upper = np.linalg.cholesky(gram[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = (upper / np.einsum("gii->gi", upper)[:, None]).astype(np.float32)
    values, errors = np.empty(matrices.shape, qparams.dtype), np.zeros(matrices.shape, np.float32)
    for index in range(inputs):
        target = matrices[:, index] + np.einsum("gj,gjo->go", feedback[:, :index, index], errors[:, :index])
        rounded = qparams.quantize(target.reshape(1, -1))
        values[:, index] = rounded.reshape(groups, outputs)
        errors[:, index] = matrices[:, index] - qparams.dequantize(rounded).reshape(groups, outputs)
    return values
