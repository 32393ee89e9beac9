"""Logits and probabilities, judged by agreement and divergence. A language model's by divergence alone."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphq.evaluate.choices import Margins
from graphq.evaluate.criteria import (
    Criterion,
    Ratio,
    agreement_criterion,
    divergence_criterion,
    quotient,
    sqnr_criterion,
)
from graphq.evaluate.floor import Floor
from graphq.evaluate.signals import Parts, SignalMeter, unmasked, without_masks
from graphq.evaluate.tracing import LINEAR_OPS
from graphq.ir import Array
from graphq.numerics import ErrorSum

SCORE_OPS = ("LogSoftmax", "Softmax", *LINEAR_OPS)

_MIN_WORDS = 1000
"""From this many on, a sequence's results are surely logits, and not quantities of their own."""

_MIN_WORDS_WITHOUT_TABLE = 8192
"""More than a hidden layer has, so that such logits are words even if the model looks up none."""

_MAX_ENTROPY = {"scores": 0.5, "language": 0.75}
"""As a share of that of a random guess. A layer's result that is flatter may be no choice at all."""

_MAX_SEQUENCE_ENTROPY = 0.15
"""Along a sequence a layer often gives spectra or forecasts, so it takes clearer winners to be a choice."""

_MAX_ROW_DIVERGENCE = 0.5
"""A row that diverges more has changed its choice. Agreement counts it, so it must not rule the mean too."""

_BLOCK_SIZE = 1 << 16
"""Scores are measured about this many at a time, so that the temporaries stay in the cache."""


class ScoreMeter(SignalMeter):
    """A last layer's result may be an embedding or a regression too, so it keeps the floor of a signal."""

    def __init__(self, name: str, floor: Floor, parts: Parts, maker: str, vocabularies: set[int]) -> None:
        """`maker` is one of `SCORE_OPS`, and `vocabularies` are the sizes of the model's embedding tables."""
        super().__init__(name, floor, parts)
        self._maker, self._vocabularies = maker, vocabularies
        self._is_raw = maker in LINEAR_OPS
        self._use, self._labels_a_sequence = "scores", False
        self._margins, self._divergence, self._centred_noise = Margins(), Ratio(), Ratio()
        self._capped = Ratio()
        self._changed = self._rows = 0
        self._entropy = 0.0

    def add(self, expected: Array, actual: Array) -> None:
        axis = self._choice_axis(expected) if expected.shape == actual.shape else None
        if axis is None:
            super().add(expected, actual)
            return
        size, is_sequence = expected.shape[axis], expected.ndim == 3
        if size in self._vocabularies or (self._is_raw and is_sequence and size >= _MIN_WORDS_WITHOUT_TABLE):
            self._use = "language"
        are_words = self._is_raw and is_sequence and (size >= _MIN_WORDS or size in self._vocabularies)
        self._labels_a_sequence = self._is_raw and is_sequence and not are_words
        rows = (row_blocks(np.moveaxis(x, axis, -1)) for x in (expected, actual))
        blocks = list(zip(*rows, strict=True))
        divergences = np.concatenate([self._add_choices(*block) for block in blocks])
        self._divergence.add(max(float(divergences.sum()), 0), len(divergences))
        self._capped.add(max(float(np.minimum(divergences, _MAX_ROW_DIVERGENCE).sum()), 0), len(divergences))
        # Softmax ignores what a row has in common, and a language model's rows share a lot.
        centred = (_centred(*block) for block in blocks)
        self.add_error(centred if are_words else blocks)
        if self._is_raw and not are_words:
            self.add_parts(expected, actual)
            error = ErrorSum()
            for block in centred:
                error.add(*without_masks(*block))
            self._centred_noise.add(error.noise, error.signal)

    def criteria(self) -> Iterator[Criterion]:
        floor, kind = self.floor, self._kind()
        if floor.min_sqnr is not None or kind == "signal" or (kind == "scores" and self._is_raw):
            yield from super().criteria()
        elif kind == "language":
            yield divergence_criterion(self._divergence, floor.defaults.max_divergence)
        else:
            yield divergence_criterion(self._capped, floor.defaults.max_divergence / 2)
        if self._rows and (kind == "scores" or floor.min_agreement is not None):
            yield agreement_criterion(self._changed, self._rows, floor.agreement, self._margins.prediction())
        # Most of a sequence's choices may be an easy "nothing here", which flatters the agreement.
        needs_more = kind == "signal" or self._labels_a_sequence
        if self._centred_noise.errors and needs_more and floor.min_agreement is None:
            min_sqnr = min(floor.sqnr, floor.defaults.min_sqnr)
            yield sqnr_criterion(self._centred_noise, min_sqnr, " once each row's mean is taken off")

    def figures(self) -> dict[str, Any]:
        if not self._rows:
            return {}
        agreement, divergence = 1 - self._changed / self._rows, self._divergence.value
        return {"kind": self._kind(), "top1_agreement": agreement, "kl_divergence": divergence}

    def _kind(self) -> str:
        if not self._rows or math.isinf(self._max_error):
            return "signal"
        max_entropy = _MAX_SEQUENCE_ENTROPY if self._labels_a_sequence else _MAX_ENTROPY[self._use]
        if quotient(self._entropy, self._rows) < max_entropy:
            return self._use
        return "signal" if self._is_raw else "scores"

    def _choice_axis(self, scores: Array) -> int | None:
        """The axis along which the alternatives lie. None if this batch does not look like scores."""
        if scores.ndim < 2 or not scores.size or scores.dtype.kind != "f":
            return None
        if self._is_raw:
            along_sequence = scores.ndim == 3 and not self._maker.startswith("Conv")
            return -1 if scores.shape[-1] > 1 and (scores.ndim == 2 or along_sequence) else None
        probabilities = scores if self._maker == "Softmax" else np.exp(scores)
        for axis in range(scores.ndim - 1, 0, -1):
            if scores.shape[axis] > 1 and np.allclose(probabilities.sum(axis, np.float32), 1, atol=0.05):
                return axis
        return None

    def _add_choices(self, expected: Array, actual: Array) -> Array:
        """Returns each row's divergence."""
        if self._maker == "Softmax":
            expected, actual = (
                np.log(np.maximum(x, _least(x), dtype=np.float32)) for x in (expected, actual)
            )
        rows = np.arange(len(expected))
        self._rows += len(rows)
        self._changed += int((expected[rows, actual.argmax(-1)] < expected.max(-1)).sum())
        if self._use == "scores" or self.floor.min_agreement is not None:
            self._margins.add(expected, actual)
        with np.errstate(invalid="ignore", over="ignore"):
            log_p, log_q = log_softmax(expected), log_softmax(actual)
            p = np.exp(log_p)
            self._entropy -= float(_row_products(p, log_p).sum()) / math.log(expected.shape[-1])
            return _row_products(p, log_p - log_q)


def _least(probabilities: Array) -> float:
    """What a probability of zero is taken for. One that was rounded to zero need not have been tiny."""
    return float(probabilities.min(initial=1e-3, where=probabilities > 0)) / 2 or 1e-45


def _row_products(a: Array, b: Array) -> Array:
    terms = a * b
    totals: Array = terms.sum(-1)
    return np.nansum(terms, -1) if np.isnan(totals).any() else totals


def row_blocks(scores: Array) -> list[Array]:
    rows, step = scores.reshape(-1, scores.shape[-1]), max(_BLOCK_SIZE // scores.shape[-1], 1)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _centred(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Each row less its mean. Masks are left out."""
    counted = unmasked(expected, actual)
    with np.errstate(invalid="ignore", over="ignore"):
        if counted is None:  # a sum with `where` is several times slower
            a, b = (x - x.mean(-1, keepdims=True, dtype=np.float32) for x in (expected, actual))
            return a, b
        counts = np.maximum(counted.sum(-1, keepdims=True, dtype=np.float32), 1)
        a, b = (x - x.sum(-1, np.float32, keepdims=True, where=counted) / counts for x in (expected, actual))
        return a[counted], b[counted]


def log_softmax(scores: Array) -> Array:
    shifted: Array = scores.astype(np.float32, copy=False) - scores.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted
