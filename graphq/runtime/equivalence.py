"""Whether one model gives another's outputs, within a tolerance."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from graphq.ir import Array, Model
from graphq.ir.types import is_float
from graphq.numerics import NOTHING, Assumptions, Tolerance
from graphq.runtime.declared import open_declared
from graphq.runtime.hard_sizes import may_broadcast
from graphq.runtime.output_checker import OutputChecker, tensors_of
from graphq.runtime.quirks import has_halves, overflows_the_reference, rounding_every_half
from graphq.runtime.session import CannotRun, Feed, Session, open_session

__all__ = ["Baseline", "Mismatch", "tensors_of"]

_MAX_SIZE_FOR_REFERENCE_RUN = 1 << 22
_LACKS_SUPPORT = re.compile("implement|support", re.IGNORECASE)
_INTEGER_KERNEL = re.compile("Integer|QLinear")
_PRODUCT = re.compile("Conv|Gemm|MatMul")


@dataclass(frozen=True)
class Mismatch:
    reason: str
    feed: Feed
    hard: bool = False
    by_reference: bool = False
    """Whether only `onnx.reference` could run the models."""

    def __str__(self) -> str:
        return self.reason


class _Run(NamedTuple):
    feed: Feed
    hard: bool
    outputs: dict[str, Array]


class Baseline:
    """A model's outputs on some feeds, to hold others to. Raises `CannotRun` if nothing can run it.

    Models run unoptimized and on one thread, so that only their own graphs can make them differ.
    An integer kernel that saturates on this processor is a difference only if `saturation_counts`.
    The `hard` feeds have values or sizes at the edges; those that the model cannot run are left out.
    """

    def __init__(
        self,
        model: Model,
        feeds: Iterable[Feed],
        hard: Iterable[Feed] = (),
        *,
        by_reference: bool = False,
        saturation_counts: bool = False,
    ) -> None:
        self.model = model
        self._by_reference, self._saturation_counts = by_reference, saturation_counts
        self._accepted: tuple[Model, list[_Run]] | None = None
        feeds, hard = list(feeds), list(hard)
        try:
            self._runs = self._run(feeds, hard)
        except CannotRun as refusal:
            if not self._reference_may_help(refusal):
                raise
            self._by_reference = True
            try:
                self._runs = self._run(feeds, [] if overflows_the_reference(model) else hard)
            except CannotRun:
                raise refusal from None

    @property
    def feeds(self) -> list[Feed]:
        return [run.feed for run in self._runs if not run.hard]

    @property
    def hard_feeds(self) -> list[Feed]:
        return [run.feed for run in self._runs if run.hard]

    @property
    def outputs(self) -> list[dict[str, Array]]:
        return [run.outputs for run in self._runs if not run.hard]

    def add_hard(self, choices: Iterable[Iterable[Feed]]) -> None:
        """From each choice of hard feeds, take the first that the model can run."""
        session = self._open(self.model)
        for feeds in choices:
            for feed in feeds:
                with contextlib.suppress(CannotRun):
                    self._runs.append(_Run(feed, True, session.run(feed)))
                    break

    def mismatch(
        self, other: Model, keeps: Tolerance, *, inner_steps: bool = False, assumes: Assumptions = NOTHING
    ) -> Mismatch | None:
        """The first way in which `other` differs by more than `keeps` allows, on a feed that is assumed.

        A step is the scale of the output's own qparams. With `inner_steps`, or where it has none, any
        quantizer may be off by that many, and the layers after it carry the error on.
        """
        first = self._runs[0].feed if self._runs else {}
        if fault := _interface_fault(self.model, other):
            return Mismatch(fault, first)
        try:
            session = self._open(other)
        except CannotRun as refusal:
            runs = [run for run in self._runs if not (run.hard and overflows_the_reference(other))]
            if self._reference_may_help(refusal) and not runs:
                return None
            if self._reference_may_help(refusal) and (reference := self._reference_baseline(runs)):
                return reference.mismatch(other, keeps, inner_steps=inner_steps, assumes=assumes)
            return Mismatch(str(refusal), first)
        checker, accepted = OutputChecker(self.model, other, keeps, assumes, inner_steps), []
        for run in self._runs:
            if run.hard and not _is_assumed(self.model, run.feed, assumes):
                with contextlib.suppress(CannotRun):
                    accepted.append(run._replace(outputs=session.run(run.feed)))
                continue
            try:
                outputs = session.run(run.feed)
            except CannotRun as refusal:
                reason = None if checker.is_outside_the_claim(run.feed, run.hard) else str(refusal)
                doubtful = self._reference_may_help(refusal) or _has_empty_input(run.feed)
            else:
                accepted.append(run._replace(outputs=outputs))
                reason = checker.fault(run.feed, run.outputs, outputs, run.hard)
                doubtful = reason is not None and self._may_be_the_runtimes_doing(other, run, outputs)
            if reason is not None:
                reference = self._reference_baseline([run]) if doubtful else None
                if reference is None or reference.mismatch(
                    other, keeps, inner_steps=inner_steps, assumes=assumes
                ):
                    return Mismatch(reason, run.feed, run.hard, self._by_reference)
        self._accepted = other, accepted
        return None

    def moved_to(self, other: Model) -> Baseline:
        """The baseline of another model on the same feeds. The one just compared is not run again."""
        if self._accepted is None or self._accepted[0] is not other:
            return Baseline(other, self.feeds, self.hard_feeds, saturation_counts=self._saturation_counts)
        moved = copy.copy(self)
        (moved.model, moved._runs), moved._accepted = self._accepted, None
        return moved

    def _run(self, feeds: list[Feed], hard: list[Feed]) -> list[_Run]:
        session = self._open(self.model)
        runs = [_Run(feed, False, session.run(feed)) for feed in feeds]
        for feed in hard:
            with contextlib.suppress(CannotRun):
                runs.append(_Run(feed, True, session.run(feed)))
        return runs

    def _open(self, model: Model) -> Session:
        if self._by_reference:
            from graphq.runtime.reference import ReferenceSession

            return open_declared(model, ReferenceSession)
        if model.format == "onnx":
            from graphq.runtime.onnxruntime import OrtSession

            # A packed weight is summed in another order, so an operand that became constant would show.
            opener = partial(OrtSession, optimize=False, threads=1, prepack=False)
            return open_declared(rounding_every_half(model), opener)
        return open_session(model)

    def _reference_may_help(self, refusal: CannotRun) -> bool:
        """Whether to try the reference runtime. An invalid model is not tried, since it would often run."""
        is_runtimes = self.model.format == "onnx" and not self._by_reference
        return is_runtimes and bool(_LACKS_SUPPORT.search(str(refusal)))

    def _reference_baseline(self, runs: list[_Run]) -> Baseline | None:
        if self._by_reference or self.model.format != "onnx":
            return None
        feeds, hard = ([run.feed for run in runs if run.hard == kind] for kind in (False, True))
        try:
            reference = Baseline(self.model, feeds, hard, by_reference=True)
        except CannotRun:
            return None
        return reference if reference._runs else None

    def _may_be_the_runtimes_doing(self, other: Model, run: _Run, outputs: dict[str, Array]) -> bool:
        """ONNX Runtime orders a product's sum by its shape, and can saturate one.

        At the edges it also approximates, and sums integers in floats. But an overflow that it shows is real,
        and the reference cannot check float16, because it also rounds the steps inside an operator to it.
        """
        names = {node.op.name for model in (self.model, other) for node in model.graph.all_nodes()}
        if self.model.weight_bytes > _MAX_SIZE_FOR_REFERENCE_RUN:
            return False
        if self._saturation_counts and any(map(_INTEGER_KERNEL.search, names)):
            return False
        if any(map(_PRODUCT.search, names)) or _has_empty_input(run.feed):
            return True
        if not _are_finite(run.feed.values()):  # the greatest of -inf and -inf may be the least float
            return run.hard
        return run.hard and _are_finite(tensors_of(outputs)) and not has_halves(self.model)


def _is_assumed(model: Model, feed: Feed, assumes: Assumptions) -> bool:
    if assumes.no_unknown_broadcast and may_broadcast(model, feed):
        return False
    if assumes.nonempty and _has_empty_input(feed):
        return False
    return not assumes.finite or _are_finite(feed.values())


def _has_empty_input(feed: Feed) -> bool:
    return any(np.size(array) == 0 for array in feed.values())


def _are_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(x).all() for x in arrays if is_float(getattr(x, "dtype", None)))


def _interface_fault(model: Model, other: Model) -> str | None:
    expected, actual = ([port.name for port in each.graph.ports] for each in (model, other))
    return None if expected == actual else f"the outputs are {actual}, not {expected}"
