"""The hard feeds that `--verify` tries on a whole model: as many as the model's size affords."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from graphq.ir import Model
from graphq.runtime import hard_sizes
from graphq.runtime.hard_sizes import Axes
from graphq.runtime.hard_values import hard_feeds
from graphq.runtime.session import Feed

_MAX_SMALL_WEIGHT_BYTES = 1 << 20
_MAX_SMALL_RUN = 1 << 20
"""In elements computed. A model within both limits gets every kind of hard feed."""

_VALUE_FEEDS = {True: 64, False: 4}
_LONG_SIZES = (512, 256, 128, 65)
_VERY_LONG_SIZE = 2049
_MAX_MENTIONED_SIZES = 12
_MAX_GROUPS = 8

_MAX_FED, _MAX_RETURNED = 1 << 20, 1 << 25
_MAX_COMPUTED = {True: 1 << 25, False: 1 << 29}


def stressing_feeds(model: Model, base: Feed, *, keep_values: bool) -> Iterator[Iterable[Feed]]:
    """Choices of feeds that are made from `base`. Of each, the first that the model can run is to be used."""
    random = np.random.default_rng(0)
    is_small = model.weight_bytes <= _MAX_SMALL_WEIGHT_BYTES
    is_small = is_small and hard_sizes.elements_computed(model, base, 0)[0] <= _MAX_SMALL_RUN
    if not keep_values:
        yield from ([feed] for feed in hard_feeds([model], base, base, random, _VALUE_FEEDS[is_small]))
        masks = [value.name for value in model.graph.inputs if value.dtype == bool and value.name in base]
        if masks and is_small:  # rows in which everything is masked
            yield [{**base, **{name: np.zeros_like(base[name]) for name in masks}}]

    def at(feed: Feed, axes: Axes, sizes: Iterable[int]) -> Iterator[Feed]:
        for size in sizes:
            if hard_sizes.elements_fed(feed, axes, size) <= _MAX_FED:
                resized = hard_sizes.resized(feed, {axes: size}, random)
                computed, returned = hard_sizes.elements_computed(model, resized, size)
                if computed <= _MAX_COMPUTED[is_small] and returned <= _MAX_RETURNED:
                    yield resized

    groups = hard_sizes.open_axes(model, base)
    if is_small and hard_sizes.checks_its_operands(model):
        mentioned = [size for size in hard_sizes.sizes_around(hard_sizes.numbers_in(model)) if size > 4]
        yield from ([feed] for feed in itertools.islice(hard_sizes.regrouped(model, base), _MAX_GROUPS))
        for axes in groups[:_MAX_GROUPS]:
            empty = [0] * hard_sizes.may_be_empty([model], axes)
            sizes = {*empty, 1, 5, *mentioned[-_MAX_MENTIONED_SIZES:], _VERY_LONG_SIZE}
            yield from (at(base, axes, [size]) for size in sorted(sizes))
            yield at(base, axes, _LONG_SIZES)
        return
    batch = tuple(dict.fromkeys(x for axes in groups for x in axes if x[1] == 0))
    others = tuple(dict.fromkeys(x for axes in groups for x in axes if x[1] and base[x[0]].shape[x[1]]))
    if others or (batch and hard_sizes.checks_its_operands(model)):
        single = hard_sizes.resized(base, {batch: 1}, random) if others else base
        yield at(single, others or batch, _LONG_SIZES if others else (*_LONG_SIZES, 5))
