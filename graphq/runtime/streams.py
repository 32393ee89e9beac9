"""Samples for a model with state: steps in order, each with the state that the float model has reached."""

from collections.abc import Iterator, Mapping

import numpy as np

from graphq.errors import InputError
from graphq.formats.samples import Samples
from graphq.formats.samples.arrays import AnyArray, Spool
from graphq.formats.samples.inputs import Input, inputs_of
from graphq.ir import Array, Model
from graphq.progress import progress
from graphq.runtime.base import Feed
from graphq.runtime.parts import agree
from graphq.runtime.session import CannotRun, open_session


def with_states(samples: Samples, model: Model, feedback: Mapping[str, str], *, is_certain: bool) -> Samples:
    """Fill in the states that are missing or mere zeros, and mark the feeds that go on from the one before.

    Other states stay as they are given. Pairs that are not certain serve only to recognize a recorded loop.
    """
    names = list(feedback.values())
    held = [[feed[name].any() for name in names if name in feed] for feed in samples]
    is_complete = all(len(each) == len(names) for each in held)
    if not (is_certain or is_complete):
        pairs = ",".join(f"{name}={taker}" for name, taker in feedback.items())
        missing = next(name for feed in samples for name in names if name not in feed)
        raise InputError(
            f"the input {missing!r} is missing. If it is a state, name its output, as in --state {pairs}"
        )
    try:
        stream = _Stream(model, feedback, is_certain=is_certain, are_zeros=not any(map(any, held)))
        states, follows = zip(*stream.run(samples), strict=True)
    except CannotRun as error:
        if is_complete:
            return samples  # whatever runs the model will say why it cannot
        raise InputError(f"the model does not run on a first state of zeros; give one: {error}") from error
    return samples.as_streams(states, follows, feedback)


class _Stream:
    def __init__(
        self, model: Model, feedback: Mapping[str, str], *, is_certain: bool, are_zeros: bool
    ) -> None:
        self._session, self._feedback, self._spool = open_session(model), feedback, Spool()
        self._inputs = {x.name: x for x in inputs_of(model)}
        self._is_certain, self._are_zeros = is_certain, are_zeros

    def run(self, samples: Samples) -> Iterator[tuple[dict[Input, AnyArray], bool]]:
        """For each feed, the states that it gains, and whether it follows the one before."""
        # A file of several steps is a stream. Files of one step each make one together.
        are_single = len(samples.starts) == len(samples)
        reached: Feed = {}
        last: Feed = {}
        before: dict[str, tuple[int, ...]] = {}
        for index, feed in enumerate(progress(samples, "Streaming through the float model")):
            is_within = index not in samples.starts
            first = self._first_states(feed)
            shapes = {
                name: x.shape for name, x in {**first, **feed}.items() if name in self._feedback.values()
            }
            follows, before = (
                bool(reached) and (is_within or shapes == before),
                shapes,
            )  # the batch may change
            given = {name: feed[name] for name in reached if name in feed} if follows else {}
            if given and all(agree(x, reached[name]) and x.any() for name, x in given.items()):
                states = {name: x for name, x in reached.items() if name not in given}  # a recorded loop
            else:
                is_repeated = all(name in last and np.array_equal(x, last[name]) for name, x in given.items())
                is_open = is_within or (are_single and (self._are_zeros or not given))
                follows = follows and self._is_certain and is_repeated and is_open
                states = dict(reached) if follows else first
            outputs, last = self._session.run({**feed, **states}), feed
            yield {self._inputs[name]: self._spool.keep(x) for name, x in states.items()}, follows
            reached = {taker: outputs[name] for name, taker in self._feedback.items()}
            if not all(
                self._inputs[name].takes(x.shape) and np.isfinite(x).all() for name, x in reached.items()
            ):
                reached = {}

    def _first_states(self, feed: Feed) -> dict[str, Array]:
        """Zeros. An open axis has the size that its symbol has in the feed, or else 1."""
        declared = (zip(self._inputs[name].shape or (), x.shape, strict=False) for name, x in feed.items())
        sizes = {symbol: size for pairs in declared for symbol, size in pairs if isinstance(symbol, str)}
        states = {}
        for wanted in (self._inputs[name] for name in self._feedback.values() if name not in feed):
            if wanted.shape is None:
                raise InputError(
                    f"the model leaves the shape of {wanted.name!r} open; give it in the samples"
                )
            shape = [x if isinstance(x, int) else sizes.get(x or "", 1) for x in wanted.shape]
            states[wanted.name] = np.zeros(shape, wanted.dtype)
        return states
