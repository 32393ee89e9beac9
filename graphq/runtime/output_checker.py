"""Whether two models' outputs on one feed are within a tolerance of each other."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from graphq.ir import Array, Model
from graphq.ir.types import is_float
from graphq.numerics import EXACT, LOSSY, Assumptions, Tolerance
from graphq.runtime.hard_sizes import open_axes, with_sizes_of
from graphq.runtime.hazards import Hazard, Hazards
from graphq.runtime.noise import APPROXIMATED, NoisyModel, precision
from graphq.runtime.session import Feed
from graphq.runtime.steps import steps_at
from graphq.runtime.validity import new_fault

_ULPS_OF_THE_LARGEST = {2: 4, 4: 32}
"""What ROUNDING allows at once, by the bytes of a float. Anything more must be explained by noise."""

_NOISE_MARGIN = 3

_MIX_INFINITIES = {"Conv", "ConvTranspose", "Div", "Gemm", "Log", "MatMul", "Pow", "RealDiv", "Reciprocal"}


class OutputChecker:
    """Checks that two models' outputs agree within a tolerance.

    On a hard feed the original may leave the range of its types, and less is then required.
    """

    def __init__(
        self, model: Model, other: Model, keeps: Tolerance, assumes: Assumptions, inner_steps: bool
    ) -> None:
        self._model, self._other, self._keeps, self._inner_steps = model, other, keeps, inner_steps
        self._assumes = assumes
        self._hazards = Hazards(model), Hazards(other)
        self._noisy_models: dict[object, NoisyModel] = {}
        self._validity: dict[object, bool] = {}

    def fault(
        self, feed: Feed, expected: Mapping[str, Any], actual: Mapping[str, Any], hard: bool
    ) -> str | None:
        for name in expected:
            before, after = list(tensors_of(expected[name])), list(tensors_of(actual[name]))
            if len(before) != len(after):
                return f"output {name!r} has {len(after)} items, not {len(before)}"
            for item, (a, b) in enumerate(zip(before, after, strict=True)):
                if (a.dtype, a.shape) != (b.dtype, b.shape):
                    if self.is_outside_the_claim(feed, hard):
                        return None
                    return f"output {name!r} is {b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}"
                if self._keeps != LOSSY and (wrong := self._wrong(feed, name, item, a, b, hard)).any():
                    return f"output {name!r} {_describe(a, b, wrong)}, which breaks {self._keeps}"
        return None

    def is_outside_the_claim(self, feed: Feed, hard: bool) -> bool:
        """Whether the original's own results mean nothing on this feed, or it breaks an assumption."""
        if not (hard or self._assumes.no_overflow):
            return False
        original, rewritten = self._hazards
        met = original.met_on(feed)
        if self._assumes.no_overflow and (met | rewritten.met_on(feed)) & ~Hazard.UNDEFINED:
            return True
        if Hazard.UNDEFINED in met or (Hazard.OVERFLOW in met and self._keeps != EXACT):
            return True
        return bool(open_axes(self._model, feed)) and not self._has_valid_sizes(feed)

    def _has_valid_sizes(self, feed: Feed) -> bool:
        """ONNX Runtime lets some invalid ones through, such as an empty part of a Concat."""
        shapes = tuple(np.shape(array) for array in feed.values())
        if shapes not in self._validity:
            self._validity[shapes] = new_fault(self._model, with_sizes_of(self._model, feed)) is None
        return self._validity[shapes]

    def _wrong(self, feed: Feed, name: str, item: int, expected: Array, actual: Array, hard: bool) -> Array:
        differs = np.asarray((expected != actual) & ((expected == expected) | (actual == actual)))
        if not differs.any() or expected.dtype.hasobject:
            return differs
        if self._keeps == EXACT:
            return np.zeros_like(differs) if self.is_outside_the_claim(feed, hard) else differs
        step = self._step(name, expected, feed) if self._keeps.steps else None
        allowed = self._rounding(expected) + self._keeps.steps * (0 if step is None else step)
        error, spread = _distance(expected, actual), np.zeros(expected.shape)
        differs &= self._comparable(expected.astype(float), actual.astype(float), hard)
        wrong: Array = differs & (error > allowed)
        if not wrong.any() or self.is_outside_the_claim(feed, hard):
            return np.zeros_like(wrong)
        steps = self._keeps.steps if self._inner_steps or step is None else 0
        for outputs in self._noisy_model(feed, steps, hard).runs(feed):
            disturbed = list(tensors_of(outputs[name]))[item : item + 1]
            if disturbed and disturbed[0].shape == expected.shape:
                distance = _distance(expected, disturbed[0])
                distance[np.isinf(distance) & np.isfinite(error)] = 0  # a NaN there explains no finite error
                # Whole steps land on too few elements in one trial to be checked element by element.
                spread = np.maximum(spread, distance.max() if steps else distance)
                with np.errstate(over="ignore"):
                    wrong = differs & (error > allowed + _NOISE_MARGIN * spread)
                if not wrong.any():
                    break
        return wrong

    def _comparable(self, expected: Array, actual: Array, hard: bool) -> Array:
        """Another order of operations can turn a division by zero from infinity into NaN, or spread a NaN."""
        if hard and np.isnan(expected).any() and not np.isfinite(actual).all():
            return np.zeros(expected.shape, bool)
        keeps_masks = hard and self._names.isdisjoint(_MIX_INFINITIES)
        return np.asarray(np.isfinite(expected) | np.isfinite(actual) | (keeps_masks & np.isneginf(expected)))

    def _noisy_model(self, feed: Feed, steps: float, hard: bool) -> NoisyModel:
        key = steps, hard and tuple(np.shape(array) for array in feed.values())
        if key not in self._noisy_models:
            model = with_sizes_of(self._model, feed) if hard else self._model
            self._noisy_models[key] = NoisyModel(model, steps, absolute=hard)
        return self._noisy_models[key]

    @cached_property
    def _names(self) -> set[str]:
        return {node.op.name for model in (self._model, self._other) for node in model.graph.all_nodes()}

    def _rounding(self, expected: Array) -> float:
        if not is_float(expected.dtype):
            return 0
        magnitudes = np.abs(expected.astype(np.float64))
        least = float(ml_dtypes.finfo(expected.dtype).tiny) if self._names.isdisjoint(APPROXIMATED) else 1
        largest = magnitudes.max(initial=least, where=np.isfinite(magnitudes))
        ulps = _ULPS_OF_THE_LARGEST[2 if expected.itemsize <= 2 else 4]
        return float(ulps * precision(expected.dtype) * largest)

    def _step(self, name: str, expected: Array, feed: Feed) -> Array | float | None:
        """The largest scale with which an output is quantized in either model."""
        if not is_float(expected.dtype):
            return 1 if "int" in expected.dtype.name and expected.itemsize <= 2 else None
        found = [
            x for model in (self._model, self._other) for x in steps_at(model, name, expected.shape, feed)
        ]
        if self._model.format == "graphdef":  # a range that is measured on a few values can be almost empty
            found.append(np.abs(expected).max(initial=0, where=np.isfinite(expected)) / 255)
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
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)


def _describe(expected: Array, actual: Array, wrong: Array) -> str:
    worst = np.argmax(wrong if expected.dtype.hasobject else np.where(wrong, _distance(expected, actual), -1))
    index = tuple(map(int, np.unravel_index(worst, expected.shape)))
    place = f" at {list(index)}" if index else ""
    count = f"{wrong.sum()} of {wrong.size} values differ"
    return f"is {actual[index]!s} instead of {expected[index]!s}{place} ({count})"
