"""Trying one pass on one example."""

from __future__ import annotations

import itertools
import re
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from graphq.dialects import is_pure
from graphq.errors import CheckError
from graphq.formats import load
from graphq.ir import Array, Model, verify
from graphq.ir.types import is_float
from graphq.numerics import LOSSY, Assumptions, Tolerance
from graphq.runtime import CannotRun, Feed
from graphq.runtime.equivalence import Baseline
from graphq.runtime.hard_sizes import may_be_empty
from graphq.testing.examples import Example
from graphq.testing.feeds import Feeds
from graphq.testing.hints import Hints
from graphq.testing.text import counting_like, pasteable

_MAX_SIMPLIFICATIONS = 60
_MAX_SIMPLIFIED_SIZE = 256
_MAX_PRINTED_BYTES = 1 << 16
_MAX_ORDINARY_CONSTANT = 1e4

_FRAMEWORK = re.compile(r"graphq\.(?!passes\.)|numpy\.|contextlib$")
"""Modules whose lines do not tell the author of a rule or a pass what to mend."""


@dataclass(frozen=True)
class Failure:
    example: Example
    feed: Feed
    reason: str
    rewritten: Model | None = None
    """None if there is no valid result to show."""
    recheck: Callable[[Feed], Failure | None] | None = None
    hard: bool = False

    @property
    def size(self) -> tuple[bool, int]:
        """A fault that shows on ordinary values is the easier to understand."""
        return self.hard, self.example.proto.ByteSize() + sum(array.nbytes for array in self.feed.values())

    def with_plain_inputs(self) -> Failure:
        """Shrink the feed: each input, then each element, becomes zero or whole if the failure stays.

        An input that is too long to print may instead count from zero.
        """
        best = self
        if self.recheck is None:
            return best
        tries = ((name, *each) for name in self.example.free for each in _simplifications(self.feed[name]))
        for name, place, plainer in itertools.islice(tries, _MAX_SIMPLIFICATIONS):
            array = best.feed[name].copy()
            if is_float(array.dtype) or plainer is not np.rint:
                array[place] = self.example.free[name].fit(plainer(array[place].astype(float)), array.dtype)
            if array.tobytes() != best.feed[name].tobytes():
                best = self.recheck({**best.feed, name: array}) or best
        return best

    def report(self, headline: str, call: str) -> str:
        """`call` is the start of the check's call, up to its examples."""
        is_small = self.example.proto.ByteSize() <= _MAX_PRINTED_BYTES
        if not is_small or len(code := pasteable(self.example.proto, self.feed)) > 4 * _MAX_PRINTED_BYTES:
            shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.feed.items())
            return f"{headline}: {self.reason}\n\nThe example is too large to print. It was fed {shapes}."
        parts = [f"{headline}: {self.reason}", "To reproduce it:"]
        parts.append(f"{code}\n{call}, examples=[(model, inputs)])")
        return "\n\n".join([*parts, f"It becomes:\n\n{self.rewritten}"] if self.rewritten else parts)


def _simplifications(array: Array) -> Iterable[tuple[Any, Callable[[Any], Any]]]:
    """Places in the array, each with a function that makes it plainer."""
    if array.size > _MAX_SIMPLIFIED_SIZE:
        return [(..., counting_like), (..., np.zeros_like)]
    return itertools.product([..., *np.ndindex(array.shape)], (np.zeros_like, np.rint))


def crash(example: Example, error: Exception) -> Failure:
    """Raises `CannotRun` if the example itself is at fault."""
    Baseline(load(example.proto), [example.feed])
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not _FRAMEWORK.match(frame.f_globals.get("__name__", "")):
            place = f" at {frame.f_code.co_filename}:{line}"
    return Failure(example, example.feed, f"it raises {error!r}{place}")


def compare(
    example: Example,
    before: Model,
    after: Model,
    keeps: Tolerance,
    assumes: Assumptions,
    hints: Hints,
    *,
    once: bool,
) -> Failure | None:
    """How `after` is invalid or strays from `before`. Raises `CannotRun` if the example is at fault.

    Unless only one rewrite was made, quantization steps may add up and be carried through layers.
    """

    def compare_with(baseline: Baseline) -> Failure | None:
        mismatch = baseline.mismatch(after, keeps, inner_steps=not once, assumes=assumes)
        if mismatch is None or (mismatch.by_reference and example.focus.opsets):
            return None  # the reference has slips in older opsets, and ONNX Runtime gaps in the newest
        again = partial(recheck, hard=mismatch.hard)
        return Failure(example, mismatch.feed, mismatch.reason, after, again, mismatch.hard)

    def recheck(feed: Feed, hard: bool) -> Failure | None:
        try:
            return compare_with(Baseline(before, [], [feed]) if hard else Baseline(before, [feed]))
        except CannotRun:
            return None

    if (fault := _structural_fault(after)) and not _structural_fault(before):
        Baseline(before, [example.feed])
        return Failure(example, example.feed, fault)
    if example.focus.size == 0 and not may_be_empty([after], ()):
        raise CannotRun("the result has an operator that is not tried on empty tensors")
    if example.decisions and any(x.is_op("Dropout") and not is_pure(x) for x in after.graph.all_nodes()):
        raise CannotRun("the result drops elements at random")
    if keeps == LOSSY:  # it may even change the types of the inputs
        return _fails_to_run(example, before, after)
    feeds = Feeds(example, (before, after), assumes, hints)
    ordinary = feeds.ordinary(keeps)
    hard = feeds.hard(ordinary)
    if example.focus.constants or example.focus.size == 0 or (example.free and _has_hard_constants(before)):
        baseline = Baseline(before, [], [*ordinary, example.feed, *hard])
        if not baseline.hard_feeds:
            baseline = Baseline(before, [example.feed])
        return compare_with(baseline)
    try:
        baseline = Baseline(before, [*ordinary, example.feed], hard)
    except CannotRun:  # such as a division by an integer that came to zero
        baseline = Baseline(before, [example.feed], [*ordinary, *hard])
    return compare_with(baseline)


def _has_hard_constants(model: Model) -> bool:
    floats = (x.numpy() for x in model.graph.constants if is_float(x.dtype))
    return not all((np.abs(x.astype(float)) <= _MAX_ORDINARY_CONSTANT).all() for x in floats)


def _fails_to_run(example: Example, before: Model, after: Model) -> Failure | None:
    Baseline(before, [example.feed])
    dtypes = {value.name: value.dtype for value in after.graph.inputs}
    try:
        Baseline(
            after, [{name: x.astype(dtypes[name]) for name, x in example.feed.items() if name in dtypes}]
        )
    except CannotRun as refusal:
        return Failure(example, example.feed, str(refusal), after)
    return None


def _structural_fault(model: Model) -> str | None:
    try:
        verify(model)
        if model.format == "onnx":
            onnx.shape_inference.infer_shapes(model.to_onnx(), check_type=True, strict_mode=True)
    except (CheckError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return f"the result is invalid: {' '.join(str(error).split())}"
    return None
