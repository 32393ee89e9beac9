"""Whether one model gives another's outputs, within a tolerance."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from graphq.ir import Array, Model
from graphq.ir.types import is_float
from graphq.numerics import EXACT, LOSSY, Tolerance
from graphq.runtime.declared import open_declared
from graphq.runtime.grids import steps_at
from graphq.runtime.noise import NoisyModel, precision
from graphq.runtime.session import CannotRun, Feed, Session, open_session

_ULPS_OF_THE_LARGEST = {2: 4, 4: 32}
"""What ROUNDING allows at once, by the bytes of a float. Anything more must be explained by noise."""

_NOISE_MARGIN = 3
_LARGEST_MODEL_FOR_A_SECOND_OPINION = 1 << 22
_LACKS_SUPPORT = re.compile("implement|support", re.IGNORECASE)
_INTEGER_KERNEL = re.compile("Integer|QLinear")
_PRODUCT = re.compile("Conv|Gemm|MatMul")

_APPROXIMATED = {
    "Celu", "Cos", "Elu", "Erf", "Gelu", "Log", "Mish", "Selu", "Sigmoid", "Sin", "Softplus", "Swish",
    "Tanh",
}  # fmt: skip
"""Runtimes compute these to an absolute error, however small the result."""


@dataclass(frozen=True)
class Mismatch:
    reason: str
    feed: Feed

    def __str__(self) -> str:
        return self.reason


class Baseline:
    """A model's outputs on some feeds, to hold others to. Raises `CannotRun` if nothing can run it.

    Models run unoptimized and on one thread, so that only their own graphs can make them differ.
    An integer kernel that saturates on this processor is a difference only if `saturation_counts`.
    """

    def __init__(
        self,
        model: Model,
        feeds: Iterable[Feed],
        *,
        by_reference: bool = False,
        saturation_counts: bool = False,
    ) -> None:
        self.model, self.feeds = model, list(feeds)
        self._by_reference, self._saturation_counts = by_reference, saturation_counts
        self._accepted: tuple[Model, list[dict[str, Array]]] | None = None
        try:
            self.outputs = self._run(model)
        except CannotRun as refusal:
            if not self._reference_may_help(refusal) or (twin := self._reference_twin) is None:
                raise
            self._by_reference, self.outputs = True, twin.outputs

    def mismatch(self, other: Model, keeps: Tolerance, *, inner_steps: bool = False) -> Mismatch | None:
        """The first way in which `other` differs by more than `keeps` allows.

        Steps are those of the output's own grid. With `inner_steps`, or where it has none, any
        quantizer may be off by that many, and the layers after it carry the error on.
        """
        if fault := _interface_fault(self.model, other):
            return Mismatch(fault, self.feeds[0] if self.feeds else {})
        try:
            outputs = self._run(other)
        except CannotRun as refusal:
            if self._reference_may_help(refusal) and (twin := self._reference_twin):
                return twin.mismatch(other, keeps, inner_steps=inner_steps)
            return Mismatch(str(refusal), self.feeds[0] if self.feeds else {})
        judge = _Judge(self.model, other, keeps, inner_steps)
        for feed, wanted, got in zip(self.feeds, self.outputs, outputs, strict=True):
            if reason := judge.fault(feed, wanted, got):
                return (
                    None if self._is_the_runtimes_doing(other, keeps, inner_steps) else Mismatch(reason, feed)
                )
        self._accepted = other, outputs
        return None

    def moved_to(self, other: Model) -> Baseline:
        """The baseline of another model on the same feeds. The one just compared is not run again."""
        if self._accepted is None or self._accepted[0] is not other:
            return Baseline(other, self.feeds, saturation_counts=self._saturation_counts)
        moved = copy.copy(self)
        vars(moved).pop("_reference_twin", None)
        (moved.model, moved.outputs), moved._accepted = self._accepted, None
        return moved

    def _run(self, model: Model) -> list[dict[str, Array]]:
        session: Session
        if self._by_reference:
            from graphq.runtime.reference import ReferenceSession

            session = open_declared(model, ReferenceSession)
        elif model.format == "onnx":
            from graphq.runtime.onnxruntime import OrtSession

            # A packed weight is summed in another order, so an operand that became constant would show.
            session = open_declared(model, partial(OrtSession, optimize=False, threads=1, prepack=False))
        else:
            session = open_session(model)
        return [session.run(feed) for feed in self.feeds]

    def _reference_may_help(self, refusal: CannotRun) -> bool:
        """Not with an invalid model, which it would often run without complaint."""
        return bool(_LACKS_SUPPORT.search(str(refusal)))

    @cached_property
    def _reference_twin(self) -> Baseline | None:
        if self._by_reference or self.model.format != "onnx":
            return None
        try:
            return Baseline(self.model, self.feeds, by_reference=True)
        except CannotRun:
            return None

    def _is_the_runtimes_doing(self, other: Model, keeps: Tolerance, inner_steps: bool) -> bool:
        """ONNX Runtime skips float16 roundings, orders a product's sum by its shape, and can saturate one."""
        if self._saturation_counts and any(
            _INTEGER_KERNEL.search(x.op.name) for x in other.graph.all_nodes()
        ):
            return False
        quirky = any(
            _PRODUCT.search(node.op.name)
            or any(value.dtype == np.float16 for value in (*node.dependencies, *node.outputs))
            for model in (self.model, other)
            for node in model.graph.all_nodes()
        )
        if not quirky or self.model.weight_bytes > _LARGEST_MODEL_FOR_A_SECOND_OPINION:
            return False
        twin = self._reference_twin
        return twin is not None and twin.mismatch(other, keeps, inner_steps=inner_steps) is None


def _interface_fault(model: Model, other: Model) -> str | None:
    wanted, got = ([port.name for port in each.graph.ports] for each in (model, other))
    return None if wanted == got else f"the outputs are {got}, not {wanted}"


class _Judge:
    """Compares the outputs of two models on one feed."""

    def __init__(self, model: Model, other: Model, keeps: Tolerance, inner_steps: bool) -> None:
        self._model, self._other, self._keeps, self._inner_steps = model, other, keeps, inner_steps

    def fault(self, feed: Feed, wanted: Mapping[str, Any], got: Mapping[str, Any]) -> str | None:
        for name in wanted:
            expected, found = list(tensors_of(wanted[name])), list(tensors_of(got[name]))
            if len(expected) != len(found):
                return f"output {name!r} has {len(found)} items, not {len(expected)}"
            for item, (a, b) in enumerate(zip(expected, found, strict=True)):
                if (a.dtype, a.shape) != (b.dtype, b.shape):
                    return f"output {name!r} is {b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}"
                if self._keeps != LOSSY and (wrong := self._wrong(feed, name, item, a, b)).any():
                    return f"output {name!r} {_describe(a, b, wrong)}, which breaks {self._keeps}"
        return None

    def _wrong(self, feed: Feed, name: str, item: int, wanted: Array, got: Array) -> Array:
        differs = np.asarray((wanted != got) & ((wanted == wanted) | (got == got)))
        if self._keeps == EXACT or wanted.dtype.hasobject or not differs.any():
            return differs
        step = self._step(name, wanted, feed) if self._keeps.steps else None
        allowed = self._rounding(wanted) + self._keeps.steps * (0 if step is None else step)
        error, spread = _distance(wanted, got), np.zeros(wanted.shape)
        # Another order of operations can turn a division by zero from infinity into NaN.
        differs &= np.isfinite(wanted.astype(float)) | np.isfinite(got.astype(float))
        wrong: Array = differs & (error > allowed)
        if not wrong.any():
            return wrong
        steps = self._keeps.steps if self._inner_steps or step is None else 0
        for outputs in NoisyModel(self._model, steps).runs(feed):
            disturbed = list(tensors_of(outputs[name]))[item : item + 1]
            if disturbed and disturbed[0].shape == wanted.shape:
                distance = _distance(wanted, disturbed[0])
                distance[np.isinf(distance) & np.isfinite(error)] = 0  # a NaN there explains no finite error
                # Whole steps land on too few elements in one trial to be judged element by element.
                spread = np.maximum(spread, distance.max() if steps else distance)
                if not (wrong := differs & (error > allowed + _NOISE_MARGIN * spread)).any():
                    break
        return wrong

    def _rounding(self, wanted: Array) -> float:
        if not is_float(wanted.dtype):
            return 0
        magnitudes = np.abs(wanted.astype(np.float64))
        nodes = (*self._model.graph.all_nodes(), *self._other.graph.all_nodes())
        least = float(any(node.op.name in _APPROXIMATED for node in nodes))
        largest = magnitudes.max(initial=least, where=np.isfinite(magnitudes))
        ulps = _ULPS_OF_THE_LARGEST[2 if wanted.itemsize <= 2 else 4]
        return float(ulps * precision(wanted.dtype) * largest)

    def _step(self, name: str, wanted: Array, feed: Feed) -> Array | float | None:
        """The spacing of the coarsest grid that an output lies on in either model."""
        if not is_float(wanted.dtype):
            return 1 if "int" in wanted.dtype.name and wanted.itemsize <= 2 else None
        found = [x for model in (self._model, self._other) for x in steps_at(model, name, wanted.shape, feed)]
        if self._model.format == "graphdef":  # a range that is measured on a few values can be almost empty
            found.append(np.abs(wanted).max(initial=0, where=np.isfinite(wanted)) / 255)
        return np.max(np.broadcast_arrays(*found), axis=0) if found else None


def tensors_of(output: Any) -> Iterator[Array]:
    """The tensors of an output, which may be a sequence, a map or an empty optional."""
    if isinstance(output, list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from tensors_of(item)
    elif output is not None:
        array = np.asarray(output, np.float32 if type(output) is float else None)
        yield array.astype(object) if array.dtype.kind in "SU" else array


def _distance(a: Array, b: Array) -> Array:
    """Infinite where only one is NaN."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)


def _describe(wanted: Array, got: Array, wrong: Array) -> str:
    worst = np.argmax(wrong if wanted.dtype.hasobject else np.where(wrong, _distance(wanted, got), -1))
    index = tuple(map(int, np.unravel_index(worst, wanted.shape)))
    place = f" at {list(index)}" if index else ""
    return (
        f"is {got[index]!s} instead of {wanted[index]!s}{place} ({wrong.sum()} of {wrong.size} values differ)"
    )
