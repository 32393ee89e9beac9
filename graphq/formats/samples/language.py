"""Making a language model's feeds from token ids: for a whole sequence, and for each step of decoding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphq.errors import InputError
from graphq.formats.samples.arrays import AnyArray
from graphq.formats.samples.inputs import Input, inputs_of
from graphq.formats.samples.roles import Role, vocabulary_size
from graphq.ir import Array, Model, Value

SAMPLE_TOKENS = 128
_MAX_UNCUT_TOKENS = 1024
_CACHES = Role.CACHE, Role.CROSS_CACHE


class Language:
    """The interface of a model that takes token ids."""

    def __init__(self, model: Model, inputs: list[Input]) -> None:
        self.inputs, self._values = inputs, {x.name: x for x in model.graph.inputs}
        self.ids = self.having(Role.IDS)[0]
        self.vocabulary = vocabulary_size(self._values[self.ids.name])
        outputs = model.graph.outputs_by_name()
        self.presents = {x: name for x in self.having(*_CACHES) if (name := _present(x.name, outputs))}
        """For each cache, the output that holds its next value."""
        self.logits = "logits" if "logits" in outputs else next(iter(outputs), "")

    @classmethod
    def of(cls, model: Model) -> Language | None:
        inputs = inputs_of(model)
        return cls(model, inputs) if any(x.role is Role.IDS for x in inputs) else None

    @classmethod
    def of_decoder(cls, model: Model) -> Language | None:
        """The description of a decoder. None unless the model returns the cache that it takes."""
        found = cls.of(model)
        caches = found.having(Role.CACHE) if found else []
        return found if found and caches and all(x in found.presents for x in caches) else None

    def having(self, *roles: Role) -> list[Input]:
        return [x for x in self.inputs if x.role in roles]

    @property
    def fixed_length(self) -> int | None:
        length = self.ids.shape[-1] if self.ids.shape else None
        return length if isinstance(length, int) else None

    @property
    def takes_prompts(self) -> bool:
        """Whether the model can run on a whole prompt. If not, another file does the first step."""
        if self.having(Role.CROSS_CACHE):
            return bool(self.having(Role.SWITCH))
        return self.fixed_length != 1 or not self.having(Role.CACHE)

    def samples(self, arrays: Mapping[Input, AnyArray]) -> Iterator[Mapping[Input, AnyArray]]:
        """The record with what it lacks. One long run of a decoder's ids is cut into several."""
        if self.ids not in arrays or all(x in arrays or x.optional for x in self.inputs):
            yield arrays
            return
        ids = arrays[self.ids]
        self.check_ids(np.asarray(ids))
        if len(arrays) == len(ids.shape) == 1 and ids.shape[0] > _MAX_UNCUT_TOKENS and self.presents:
            for start in range(0, ids.shape[0] - SAMPLE_TOKENS + 1, SAMPLE_TOKENS):
                yield self.complete({self.ids: ids[start : start + SAMPLE_TOKENS]})
        else:
            yield self.complete(arrays)

    def check_ids(self, ids: Array) -> None:
        if self.vocabulary and ids.dtype.kind in "iu" and ids.max(initial=0) >= self.vocabulary:
            raise InputError(f"the token id {ids.max()} is outside the model's {self.vocabulary:,} tokens")

    def complete(self, arrays: Mapping[Input, AnyArray]) -> dict[Input, AnyArray]:
        """Add the inputs that follow from the ids, for a sequence with nothing before it."""
        shape = arrays[self.ids].shape
        if len(shape) not in (1, 2):
            raise InputError(f"the input {self.ids.name!r} has shape {list(shape)}, not [batch, tokens]")
        if any(x in arrays and all(arrays[x].shape) for x in self.having(Role.CACHE)):
            missing = next(x for x in self.inputs if x not in arrays and not x.optional)
            raise InputError(f"the input {missing.name!r} is missing from a sample that has a cache")
        shape = (1, *shape)[-2:]
        mask = next((np.asarray(arrays[x]) for x in self.having(Role.MASK) if x in arrays), None)
        is_real = np.ones(shape, bool) if mask is None or mask.size != np.prod(shape) else mask != 0
        missing_inputs = (x for x in self.inputs if x.is_derived and not x.optional and x not in arrays)
        return {**arrays, **{x: self._derive(x, is_real.reshape(shape), arrays) for x in missing_inputs}}

    def feed(self, ids: Array, others: Mapping[str, Array]) -> dict[str, Array]:
        """The feed for a whole sequence. `others` holds what does not follow from the ids."""
        arrays = {x: others[x.name] for x in self.inputs if x.name in others} | {self.ids: ids}
        return {x.name: np.asarray(array, x.dtype) for x, array in self.complete(arrays).items()}

    def is_prompt(self, feed: Mapping[str, Array]) -> bool:
        """Whether the feed starts a sequence that decoding can go on from."""
        ids = feed[self.ids.name]
        if not self.takes_prompts or self.fixed_length or ids.ndim != 2 or ids.shape[1] < 2:
            return False
        masks = (feed[x.name] for x in self.having(Role.MASK) if x.name in feed)
        return (
            not any(feed[x.name].size for x in self.having(Role.CACHE) if x.name in feed)
            and not any(feed[x.name].any() for x in self.having(Role.SWITCH) if x.name in feed)
            and all(mask.shape == ids.shape and mask[:, -1].all() for mask in masks)
        )

    def part(
        self, whole: Mapping[str, Array], start: int, stop: int, cache: Mapping[str, Array]
    ) -> dict[str, Array]:
        """The feed for some tokens of a whole sequence, given the cache of those before them."""
        feed = {}
        for x in (x for x in self.inputs if x.name in whole or x.name in cache):
            array = cache[x.name] if x.name in cache else whole[x.name]
            if x.role is Role.MASK:
                array = array[:, :stop]
            elif x.role is Role.SWITCH:
                array = np.full(array.shape, start > 0)
            elif x.role in (Role.IDS, Role.POSITIONS, Role.ZEROS) and array.ndim:
                array = array[..., start:stop]
            feed[x.name] = np.asarray(array, x.dtype, order="C")
        return feed

    def next_cache(self, cache: Mapping[str, Array], outputs: Mapping[str, Array]) -> dict[str, Array]:
        """A merged decoder returns placeholders for the encoder's part, once it has been given that."""
        kept = {x.name: cache[x.name] for x in self.having(Role.CROSS_CACHE) if x.name in cache}
        found = ((x.name, _present(x.name, outputs)) for x in self.having(*_CACHES))
        return {name: outputs[present] for name, present in found if present} | kept

    def _derive(self, wanted: Input, is_real: Array, arrays: Mapping[Input, AnyArray]) -> Array:
        rank = 2 if wanted.shape is None else len(wanted.shape)
        match wanted.role:
            case Role.MASK:
                return np.zeros(is_real.shape, np.float32) if wanted.is_additive_mask else is_real
            case Role.POSITIONS if rank == 1:
                return np.arange(is_real.shape[1])
            case Role.POSITIONS:
                return np.asarray(np.maximum(is_real.cumsum(1) - 1, 0))
            case Role.ENCODER_MASK if encoded := [
                arrays[x] for x in self.having(Role.ENCODED) if x in arrays
            ]:
                return np.ones((1, *encoded[0].shape[:-1])[-2:], bool)
            case Role.ZEROS | Role.SWITCH:
                return np.zeros(is_real.shape if rank == 2 else (1,) * rank, bool)
            case Role.CACHE | Role.CROSS_CACHE if self.takes_prompts:
                return np.zeros(_empty_shape(self._values[wanted.name], len(is_real)), wanted.dtype)
        raise InputError(f"the input {wanted.name!r} is missing, and does not follow from the token ids")


def _present(past: str, outputs: Mapping[str, Any]) -> str | None:
    names = (past.replace(a, b, 1) for a, b in (("past_key_values", "present"), ("past", "present")))
    return next((name for name in names if name in outputs), None)


def _empty_shape(cache: Value, batch: int) -> list[int]:
    """The shape of an empty cache.

    Its open axes are the batch, if that is open, and the positions. A head's width may be open too.
    """
    shape = list(cache.shape or ())
    for node in cache.users:
        if node.op.name == "GroupQueryAttention" and isinstance(width := (node.output.shape or [0])[-1], int):
            shape[-1] = width // node.attrs["num_heads"] or shape[-1]
    open_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    if len(open_axes) > 2:
        raise InputError(f"the model leaves the shape of {cache.name!r} open; give it in the samples")
    sizes = dict(zip(reversed(open_axes), (0, batch), strict=False)) if open_axes != [0] else {0: batch}
    return [size if isinstance(size, int) else sizes[axis] for axis, size in enumerate(shape)]
