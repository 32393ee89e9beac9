"""Inputs that show a rewrite up: ties, saturating values, the edges of each type, and other sizes."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE, qparams_of
from graphq.ir import Array, Model
from graphq.ir.types import is_float
from graphq.numerics import EXACT, Assumptions, Tolerance, integer_range
from graphq.runtime import Feed, hard_sizes
from graphq.runtime.hard_values import hard_feeds
from graphq.testing.contents import ANY
from graphq.testing.examples import Example
from graphq.testing.focus import LONG_SIZES
from graphq.testing.hints import Hints

_STYLES = ("whole", "mixed", "normal", "positive", "landmarks", "landmarks", "ties", "tiny", "large")

_OVERFLOW_EARLY = {
    "Cosh", "Exp", "LogSoftmax", "Mish", "Pow", "ReduceLogSumExp", "ReduceProd", "Sinh", "Softplus",
}  # fmt: skip
_MODEST = 6
"""With those operators, a larger value can overflow in the original, so only a hard feed has one."""

_MAX_LANDMARK = 1e4
_MAX_CONSTANT_SIZE_READ = 256

_HARD_FEEDS = {True: 12, False: 64}
"""For a grown model, which is one of many, and for a given one."""

_MAX_MIRRORED = 3
_MAX_RESIZED_GROUPS = 4
_MAX_ELEMENTS = 1 << 22
_MAX_UNMEASURED_SIZE = 20


class Feeds:
    """Feeds that are like the example's own, and differ from it in the free inputs or the open dimensions."""

    def __init__(
        self, example: Example, models: tuple[Model, Model], assumes: Assumptions, hints: Hints
    ) -> None:
        self._example, self._models, self._assumes, self._hints = example, models, assumes, hints
        self._random = np.random.default_rng(example.seed)

    def ordinary(self, keeps: Tolerance) -> list[Feed]:
        base, free, random = self._example.feed, self._example.free, self._random
        nodes = [node for model in self._models for node in model.graph.all_nodes()]
        names = {node.op.name for node in nodes}
        landmarks = [x for model in self._models for x in _landmarks(model, random) if x.size] or [
            np.zeros(1)
        ]
        floats = any(is_float(base[name].dtype) for name in free)
        halves = any(value.dtype == np.float16 for node in nodes for value in node.outputs)
        modest = keeps != EXACT and bool(names & _OVERFLOW_EARLY or (halves and QUANTIZE.name not in names))

        def contents(name: str, style: str) -> Array:
            numbers = _numbers(
                random, "normal" if halves and style == "tiny" else style, base[name], landmarks
            )
            numbers = np.clip(numbers, -_MODEST, _MODEST) if modest and floats else numbers
            return free[name].fit(numbers, base[name].dtype)

        return [{**base, **{name: contents(name, style) for name in free}} for style in _STYLES if free]

    def hard(self, ordinary: Sequence[Feed]) -> list[Feed]:
        if not (free := self._example.free):
            return []
        base, count = ordinary[_STYLES.index("normal")], _HARD_FEEDS[bool(self._example.decisions)]
        valued = hard_feeds(self._models, base, free, self._random, count, self._assumes)
        feeds = (*valued, *self._mirrored(base), *self._resized(base))
        return [{**feed, **{name: free[name].clip(feed[name]) for name in free}} for feed in feeds]

    def _mirrored(self, base: Feed) -> Iterator[Feed]:
        """Inputs that undo a hard constant keep the original in range, where a folded constant is not."""
        constants = self._models[0].graph.constants if self._example.focus.constants else []
        firsts = dict.fromkeys(
            float(x.numpy().flat[0]) for x in constants if is_float(x.dtype) and x.numpy().size
        )
        floats = [name for name in self._example.free if is_float(base[name].dtype)]
        for first in [x for x in firsts if x and math.isfinite(x)][:_MAX_MIRRORED]:
            for number in (-first, first, 1 / first):
                filled = {x: ANY.fit(np.full(base[x].shape, number), base[x].dtype) for x in floats}
                if all(np.isfinite(x).all() for x in filled.values()):
                    yield {**base, **filled}

    def _resized(self, base: Feed) -> Iterator[Feed]:
        model, random = self._models[0], self._random
        groups = hard_sizes.open_axes(model, base)
        if not groups or not hard_sizes.checks_its_operands(model):
            return
        yield from itertools.islice(hard_sizes.regrouped(model, base), _MAX_RESIZED_GROUPS)
        found = (x for each in self._models for x in hard_sizes.numbers_in(each))
        mentioned = [x for x in hard_sizes.sizes_around(found) if x > 5] + 2 * self._hints.bounding_sizes
        for index in random.permutation(len(groups))[:_MAX_RESIZED_GROUPS]:
            axes = groups[index]
            sizes = {
                1 + self._assumes.no_unknown_broadcast,
                5,
                random.choice(LONG_SIZES),
                *random.permutation(mentioned)[:4],
                *sorted(mentioned)[-1:],
            }
            if not self._assumes.nonempty and hard_sizes.may_be_empty(self._models, axes):
                sizes.add(0)
            for size in sorted(map(int, sizes)):
                if hard_sizes.elements_fed(base, axes, size) > _MAX_ELEMENTS:
                    break
                feed = hard_sizes.resized(base, {axes: size}, random)
                if (
                    size > _MAX_UNMEASURED_SIZE
                    and hard_sizes.elements_computed(model, feed, size)[0] > _MAX_ELEMENTS
                ):
                    break
                yield feed


def _numbers(random: np.random.Generator, style: str, like: Array, landmarks: list[Array]) -> Array:
    shape, integral = like.shape, like.dtype.kind in "iu"

    def among(*arrays: Array | float) -> Array:
        picks = random.integers(len(arrays), size=shape)
        return np.asarray(np.choose(picks, np.broadcast_arrays(*arrays)), float)

    def landmark() -> Array:
        return np.asarray(random.choice(landmarks[random.integers(len(landmarks))], shape))

    if integral and like.itemsize <= 2 and style not in ("whole", "landmarks"):
        least, greatest = integer_range(like.dtype)
        quantized = np.asarray(random.integers(least, greatest, shape, endpoint=True), float)
        return among(quantized, quantized, least, greatest) if style == "mixed" else quantized
    normal = np.asarray(random.normal(0, 5 if integral else 2, shape))
    match style:
        case "whole":
            return np.asarray(random.integers(-2, 3, shape), float)
        case "mixed":
            return among(normal, np.rint(2 * normal) / 2, landmark())
        case "ties":
            return np.asarray(np.floor(normal) + 0.5)
        case "positive":
            return np.asarray(np.abs(normal) + 0.1)
        case "landmarks":
            return among(
                landmark(), landmark(), landmark() + random.choice([-1, 1], shape) * (integral or 0.01)
            )
        case "tiny":
            return normal * 1e-3
        case "large":
            return normal * 100
    return normal


def _landmarks(model: Model, random: np.random.Generator) -> Iterator[Array]:
    """Groups of values at which the model's behaviour may change."""
    for node in model.graph.all_nodes():
        if (
            node.op in (QUANTIZE, DEQUANTIZE)
            and (qparams := qparams_of(node))
            and qparams.dtype.itemsize <= 2
        ):
            least, greatest = integer_range(qparams.dtype)
            entry = random.integers(qparams.scale.size)
            scale, zero_point = float(qparams.scale.flat[entry]), float(qparams.zero_point.flat[entry])
            ties = np.append(random.integers(least, greatest, 8), zero_point + np.arange(-3, 3)) + 0.5
            ends = np.array([least - 40, least - 1, least, greatest, greatest + 1, greatest + 40])
            for quantized in (ties, ends, random.uniform(least, greatest, 16)):
                yield np.clip((quantized - zero_point) * scale, -6e4, 6e4)  # finite in float16 too
            continue
        numbers = [x for x in node.attrs.values() if isinstance(x, float)]
        for value in node.inputs:
            if (
                value
                and value.const
                and value.const.size <= _MAX_CONSTANT_SIZE_READ
                and not value.const.dtype.hasobject
            ):
                numbers += value.numpy().astype(float).ravel().tolist()
        usable = np.array([x for x in numbers if abs(x) <= _MAX_LANDMARK])
        yield np.concatenate([usable, usable, 0 - usable])
