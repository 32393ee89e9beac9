"""Samples as feeds. A stack is cut only where a run shows that its rows do not affect one another."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import numpy as np

from graphq.formats.samples import Data, Samples, SampleSource, Stack, fit_samples
from graphq.formats.samples.language import Language
from graphq.ir import Array, Model
from graphq.runtime.companions import companion_samples
from graphq.runtime.first_layer import check_scale
from graphq.runtime.parts import Witness, agree
from graphq.runtime.session import CannotRun
from graphq.runtime.states import certain_feedback, check_feedback, likely_feedback
from graphq.runtime.streams import with_states

_MIN_PROBED_ROWS = 3
_MAX_PIECES_RUN_WHOLE = 32
"""A stack that would make more batches than this may not fit in memory as one."""


def read_samples(data: SampleSource, model: Model) -> Samples:
    """Fit the data to the model's inputs. Every sample is read and checked once, before any is used."""
    if isinstance(data, Samples):
        return data
    data = Data(data) if isinstance(data, str | os.PathLike) else data
    if isinstance(data, Data) and (derived := companion_samples(data, model, read_samples)) is not None:
        return derived
    feedback, is_certain = _feedback(data, model)
    samples = fit_samples(data, model, _Cutter(model, feedback.values()).piece_rows, feedback.values())
    if feedback:
        samples = with_states(samples, model, feedback, is_certain=is_certain)
    elif is_certain:
        samples.feedback = {}
    check_scale(model, samples)
    return samples


def _feedback(data: SampleSource, model: Model) -> tuple[dict[str, str], bool]:
    """The model's states, and whether they are more than a guess."""
    if isinstance(data, Data) and (given := data.feedback) is not None:
        check_feedback(model, given)
        return given, True
    if not (likely := likely_feedback(model)) or Language.of_decoder(model):
        return {}, False
    certain = certain_feedback(model)
    return certain or likely, bool(certain)


class _Cutter:
    """Opens the model only if there is a stack to cut, and tries each kind of stack once."""

    def __init__(self, model: Model, states: Collection[str]) -> None:
        self._model, self._states = model, states
        self._found: dict[object, int | None] = {}

    def piece_rows(self, stack: Stack, wanted: int) -> int:
        """How many rows a piece may have: `wanted`, one, or all of them."""
        if any(name not in stack.feed([0]) for name in self._states):
            return wanted  # the state will be carried from piece to piece
        kind = stack.inputs, stack.rows.bit_length(), wanted
        if kind not in self._found:
            self._found[kind] = None
            with suppress(CannotRun):
                self._found[kind] = self._try(stack, wanted)
        return self._found[kind] or stack.rows

    @cached_property
    def _witness(self) -> Witness:
        return Witness(self._model)

    def _try(self, stack: Stack, wanted: int) -> int | None:
        witness, count = self._witness, min(stack.rows, max(2 * stack.max_rows, _MIN_PROBED_ROWS))
        # From all over the stack, since neighbours may be alike, as in a clip that starts with silence.
        rows = np.linspace(0, stack.rows - 1, count).astype(int).tolist()
        try:
            whole = witness.run(stack.feed(rows))
        except CannotRun:
            return 1 if self._takes_only_single_rows(stack) else None
        size = min(wanted, count // 2)
        for start in (0, count - size):
            piece = witness.run(stack.feed(rows[start : start + size]))
            if not all(_is_piece(a, b, start, size, count) for a, b in zip(whole, piece, strict=True)):
                return None
        return wanted

    def _takes_only_single_rows(self, stack: Stack) -> bool:
        """Whether the model needs a batch of one.

        Some exports declare a dynamic batch, and have a batch of one built in.
        """
        self._witness.run(stack.feed([0]))
        if stack.rows <= _MAX_PIECES_RUN_WHOLE * stack.max_rows:
            with suppress(CannotRun):
                self._witness.run(stack.feed(range(stack.rows)))
                return False
        return True


def _is_piece(whole: Array, piece: Array, start: int, rows: int, count: int) -> bool:
    """Whether a result is these rows of the whole batch's.

    Any axis of a result may hold the batch, also flattened with the next. A constant has none.
    """
    if piece.size == whole.size:
        return agree(whole, piece)
    for axis, size in enumerate(whole.shape):
        each, rest = divmod(size, count)
        if not rest and agree(whole.take(range(start * each, (start + rows) * each), axis), piece):
            return True
    return False
