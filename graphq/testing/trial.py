"""Trying one pass on one example."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from graphq.errors import CheckError
from graphq.formats import load
from graphq.ir import Model, verify
from graphq.numerics import LOSSY, Tolerance
from graphq.runtime import CannotRun, Feed
from graphq.runtime.equivalence import Baseline
from graphq.testing.examples import Example
from graphq.testing.feeds import searching_feeds
from graphq.testing.text import pasteable

_MOST_SIMPLIFICATIONS = 40


@dataclass(frozen=True)
class Failure:
    example: Example
    feed: Feed
    reason: str
    rewritten: Model | None = None
    """None if there is no valid result to show."""
    recheck: Callable[[Feed], Failure | None] | None = None

    @property
    def size(self) -> int:
        return self.example.proto.ByteSize() + sum(array.nbytes for array in self.feed.values())

    def with_plain_inputs(self) -> Failure:
        """Shrink the feed: each input, then each element, becomes zero or whole if the failure stays."""
        best, tried = self, 0
        for name, domain in self.example.free.items() if self.recheck else ():
            for place in (Ellipsis, *np.ndindex(self.feed[name].shape)):
                for plainer in (np.zeros_like, np.rint):
                    array = best.feed[name].copy()
                    array[place] = domain.fit(plainer(array[place].astype(float)), array.dtype)
                    if tried < _MOST_SIMPLIFICATIONS and array.tobytes() != best.feed[name].tobytes():
                        assert self.recheck is not None
                        best, tried = self.recheck({**best.feed, name: array}) or best, tried + 1
        return best

    def report(self, headline: str, call: str) -> str:
        """`call` is the start of the check's call, up to its examples."""
        parts = [f"{headline}: {self.reason}", "To reproduce it:"]
        parts.append(f"{pasteable(self.example.proto, self.feed)}\n{call}, examples=[(model, inputs)])")
        return "\n\n".join([*parts, f"It becomes:\n\n{self.rewritten}"] if self.rewritten else parts)


def crash(example: Example, error: Exception) -> Failure:
    """Raises `CannotRun` if the example itself is at fault."""
    Baseline(load(example.proto), [example.feed])
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Failure(example, example.feed, f"it raises {error!r} at {frame.filename}:{frame.lineno}")


def compare(example: Example, before: Model, after: Model, keeps: Tolerance, *, once: bool) -> Failure | None:
    """How `after` is invalid or strays from `before`. Raises `CannotRun` if the example is at fault.

    Unless only one rewrite was made, quantization steps may add up and be carried through layers.
    """

    def judge(baseline: Baseline) -> Failure | None:
        if mismatch := baseline.mismatch(after, keeps, inner_steps=not once):
            return Failure(example, mismatch.feed, mismatch.reason, after)
        return None

    if (fault := _structural_fault(after)) and not _structural_fault(before):
        Baseline(before, [example.feed])
        return Failure(example, example.feed, fault)
    if keeps == LOSSY:  # it may even change the types of the inputs
        return _fails_to_run(example, before, after)
    feeds = searching_feeds((before, after), example.feed, example.free, keeps, example.seed)
    try:
        baseline = Baseline(before, [*feeds, example.feed])
    except CannotRun:  # such as a division by an integer that came to zero
        baseline = Baseline(before, [example.feed])

    def recheck(feed: Feed) -> Failure | None:
        try:
            return judge(Baseline(before, [feed]))
        except CannotRun:
            return None

    failure = judge(baseline)
    return failure and replace(failure, recheck=recheck)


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
