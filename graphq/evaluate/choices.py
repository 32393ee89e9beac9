"""Choices, such as labels, judged by agreement."""

import difflib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphq.dialects import attribute
from graphq.evaluate.criteria import Criterion, Prediction, agreement_criterion, quotient
from graphq.evaluate.floor import Floor
from graphq.evaluate.signals import SignalMeter
from graphq.evaluate.tracing import maker_of, source_of
from graphq.ir import Array, Model, Op, Port, Value
from graphq.ir.types import is_float

_MAX_ROWS_PER_BATCH = 4096
_CLOSE_SHARE = 0.2
_MIN_CLOSE_ROWS = 10
_MAX_CLOSE_SHARE = 0.6
"""The density near zero is taken from the closest contests, but from enough of them to be steady."""

_MIN_ERROR_ROWS = 16


class Margins:
    """Predicts how many choices change, from how far each winner leads and how much its lead moves.

    A choice changes if its lead is less than its error. If the leads near zero have the density f,
    that happens in f * E|error| / 2 of the rows. Unlike a count, this is smooth, and needs few rows.
    """

    def __init__(self) -> None:
        self._leads: list[Array] = []
        self._errors: list[Array] = []

    def add(self, expected: Array, actual: Array) -> None:
        """Both have a row of scores for each choice."""
        step = -(-len(expected) // _MAX_ROWS_PER_BATCH) or 1
        winners = expected[::step].argmax(-1)
        with np.errstate(invalid="ignore"):
            leads = _leads(expected[::step], winners)
            errors = np.abs(_leads(actual[::step], winners) - leads)
        contested = (leads > 0) & np.isfinite(leads)
        self._leads.append(leads[contested])
        self._errors.append(np.nan_to_num(errors[contested], nan=np.inf, posinf=np.inf))

    def prediction(self) -> Prediction | None:
        if not (count := sum(map(len, self._leads))):
            return None
        leads, errors = np.concatenate(self._leads), np.concatenate(self._errors)
        order = np.argsort(leads, kind="stable")
        close = math.ceil(min(max(_CLOSE_SHARE * count, _MIN_CLOSE_ROWS), _MAX_CLOSE_SHARE * count))
        density = (close - 0.5) / count / float(leads[order[close - 1]])
        error = float(errors[order[: max(close, _MIN_ERROR_ROWS)]].mean(dtype=np.float64))
        return Prediction(min(density * error / 2, 1e3), 1 / math.sqrt(close))


def _leads(scores: Array, winners: Array) -> Array:
    rows, others = np.arange(len(scores)), scores.astype(np.float32)
    best = others[rows, winners]
    others[rows, winners] = -np.inf
    leads: Array = best - others.max(-1)
    return leads


class LabelMeter(SignalMeter):
    kind = "labels"

    def __init__(self, name: str, floor: Floor, *, unordered: bool = False) -> None:
        """With `unordered`, each row is a set, as are the best few that a TopK gives."""
        super().__init__(name, floor)
        self.margins = Margins()
        self._unordered = unordered
        self._changed = self._count = 0

    def add(self, expected: Array, actual: Array) -> None:
        count = max(expected.size, actual.size)
        if expected.shape != actual.shape:
            matcher = difflib.SequenceMatcher(None, expected.ravel().tolist(), actual.ravel().tolist())
            changed = count - sum(block.size for block in matcher.get_matching_blocks())
        elif self._unordered and expected.ndim and count:
            rows = (x.reshape(-1, x.shape[-1]) for x in (expected, actual))
            changed = sum(len({*a} - {*b}) for a, b in zip(*rows, strict=True))
        else:
            changed = int((expected != actual).sum())
            if expected.dtype == bool and expected.ndim > 2:  # a mask, whose background would flatter it
                count = int((expected | actual).sum())
        self._changed, self._count = self._changed + changed, self._count + count
        if expected.shape == actual.shape and expected.dtype.kind not in "OSU":
            self.add_error([(expected, actual)])
        self.has_values = self.has_values or bool(expected.size or actual.size)

    def criteria(self) -> Iterator[Criterion]:
        yield agreement_criterion(self._changed, self._count, self.floor.agreement, self.margins.prediction())

    def figures(self) -> dict[str, Any]:
        return {"top1_agreement": 1 - quotient(self._changed, self._count), "is_discrete": True}


def is_choice(value: Value) -> bool:
    """Integers that were cast from floats, such as pixels, are a signal, and so are quantized values."""
    dtype = source_of(value).dtype or value.dtype
    if dtype is None or is_float(dtype) or dtype.kind == "c":
        return False
    has_quantizer = maker_of(value).startswith("QLinear") or maker_of(value).endswith("Integer")
    return not has_quantizer and not (is_float(value.dtype) and dtype in (np.int8, np.uint8))


def scores_name(output: str) -> str:
    """The name under which `expose_scores` returns the scores behind an output."""
    return f"{output}/graphq.scores"


def expose_scores(model: Model) -> bool:
    """Also return the scores from which an ArgMax chooses each output, with the choices on the last axis."""
    graph, exposed = model.graph, False
    for name, value in graph.outputs_by_name().items():
        node = source_of(value).made_by("ArgMax")
        if node is not None and is_float(node.input(0).dtype) and (rank := node.input(0).rank):
            axis = attribute(node, "axis") % rank
            order = [*range(axis), *range(axis + 1, rank), axis]
            scores = graph.add(Op("", "Transpose"), [node.input(0)], {"perm": order}).output
            graph.add_output(scores, Port(scores_name(name), scores.type))
            exposed = True
    return exposed
