"""Taking the padding out of samples, where a run shows that the real positions do not need it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from graphq.dialects.masks import MIN_PENALTY, is_mask
from graphq.ir import Array, Model, Value
from graphq.runtime.parts import Witness, agree
from graphq.runtime.session import CannotRun, Feed

_PROBES_PER_SIDE = 3


class Padding(NamedTuple):
    mask: str
    """The input that marks the padding."""
    feeds: Sequence[Feed]
    """The samples without it. Rows of one feed that differ in length become feeds of their own."""


class _Span(NamedTuple):
    """The real positions of one row of one feed."""

    feed: int
    row: int
    start: int
    stop: int
    length: int

    @property
    def sides(self) -> tuple[bool, bool]:
        """Whether there is padding before it, and after it."""
        return self.start > 0, self.stop < self.length


_Layout = Mapping[str, tuple[bool, tuple[int, ...]]]
"""For each input, whether its first axis is the batch, and which axes are the positions."""

_Shapes = Sequence[Mapping[str, tuple[int, ...]]]


def without_padding(model: Model, feeds: Sequence[Feed]) -> Sequence[Feed]:
    """Each sample cut down to its real positions, or else `feeds` itself."""
    padding = find_padding(model, feeds)
    return feeds if padding is None else padding.feeds


def find_padding(model: Model, feeds: Sequence[Feed]) -> Padding | None:
    """How the samples are padded.

    None if nothing is padded, the length is fixed, or the real positions' results would change.

    A mask is an input of shape [batch, ..., length] that holds zeros and one other value, either of which may
    mean padding. Names play no part. Padding on the left and on the right are checked apart: a model with
    absolute positions loses only the second. A row that is all padding is left out.
    """
    masks = {x: list[Array]() for x in model.graph.inputs if _is_open(x, -1) and (x.rank or 0) >= 2}
    shapes = []
    for feed in feeds:
        masks = {x: seen for x, seen in masks.items() if x.name in feed and _holds_flags(feed[x.name])}
        if not masks:
            return None
        for value, seen in masks.items():
            seen.append(feed[value.name].reshape(len(feed[value.name]), -1) != 0)
        shapes.append({name: array.shape for name, array in feed.items()})
    witness = None
    for (mask, flags), real in itertools.product(masks.items(), (True, False)):
        spans = list(_spans([x == real for x in flags]))
        for layout in _layouts(model, mask, shapes) if any(any(x.sides) for x in spans) else ():
            with suppress(CannotRun):
                witness = witness or Witness(model)
                if sides := _removable_sides(witness, feeds, mask, spans, layout):
                    return Padding(mask.name, _Trimmed(feeds, layout, _groups(spans, sides)))
    return None


def _is_open(value: Value, axis: int) -> bool:
    return bool(value.shape) and not isinstance((value.shape or ())[axis], int)


def _holds_flags(array: Array) -> bool:
    if array.dtype.kind not in "biuf" or not array.size or array.size != len(array) * array.shape[-1]:
        return False
    marks = array[array != 0]
    return bool((marks == 1).all() or (marks <= -MIN_PENALTY).all())


def _spans(real: Sequence[Array]) -> Iterator[_Span]:
    for index, rows in enumerate(real):
        for row, flags in enumerate(rows):
            if (found := np.flatnonzero(flags)).size:
                yield _Span(index, row, int(found[0]), int(found[-1]) + 1, len(flags))


def _layouts(model: Model, mask: Value, shapes: _Shapes) -> Iterator[_Layout]:
    """First the axes that share the mask's symbol, then all that have its length in every feed."""

    def follows(value: Value, axis: int, of_mask: int) -> bool:
        sizes = ((x[value.name][axis], x[mask.name][of_mask]) for x in shapes)
        return _is_open(value, axis) and all(a == b for a, b in sizes)

    assert mask.shape is not None
    alike, same = {}, {}
    for value in model.graph.inputs:
        if value.shape and all(value.name in x for x in shapes):
            batched = follows(value, 0, 0)
            axes = tuple(axis for axis in range(batched, len(value.shape)) if follows(value, axis, -1))
            alike[value.name] = batched, axes
            same[value.name] = batched, tuple(axis for axis in axes if value.shape[axis] == mask.shape[-1])
    yield same
    if alike != same:
        yield alike


def _removable_sides(
    witness: Witness, feeds: Sequence[Feed], mask: Value, spans: Sequence[_Span], layout: _Layout
) -> set[tuple[bool, bool]]:
    """Tries the rows with the most padding, which is where it would show."""
    found, is_proven = set(), is_mask(mask)
    for sides in {span.sides for span in spans if any(span.sides)}:
        padded = sorted((x for x in spans if x.sides == sides), key=lambda x: x.stop - x.start - x.length)
        for span in padded[:_PROBES_PER_SIDE]:
            feed = feeds[span.feed]
            rows = len(feed[mask.name])
            actual = witness.run(_trim(feed, layout, [span]))
            if not _is_part(witness.run(feed), actual, span, rows):
                break
            # Positions that never meet can be cut by any flags. A mask is what keeps the others out.
            unmasked = np.full_like(feed[mask.name], feed[mask.name][span.row].flat[span.start])
            is_proven = is_proven or not _is_part(
                witness.run({**feed, mask.name: unmasked}), actual, span, rows
            )
        else:
            found.add(sides)
    return found if is_proven else set()


def _is_part(whole: Sequence[Array], part: Sequence[Array], span: _Span, rows: int) -> bool:
    for expected, actual in zip(whole, part, strict=True):
        if expected.ndim == actual.ndim + 1 and len(expected) == rows:  # a batch of one was squeezed out
            actual = actual[None]
        if expected.ndim != actual.ndim:
            return False
        index, has_row = [], False
        for before, after in zip(expected.shape, actual.shape, strict=True):
            if before != after and (before, after) == (rows, 1) and not has_row:
                index.append(slice(span.row, span.row + 1))
                has_row = True
            else:
                index.append(slice(None) if before == after else slice(span.start, span.stop))
        if not agree(expected[tuple(index)], actual):
            return False
    return True


def _groups(spans: Sequence[_Span], sides: set[tuple[bool, bool]]) -> list[list[_Span]]:
    """The rows of a feed stay together where they are cut alike."""
    groups: dict[tuple[int, int, int], list[_Span]] = {}
    for span in spans:
        kept = span if span.sides in sides else span._replace(start=0, stop=span.length)
        groups.setdefault((kept.feed, kept.start, kept.stop), []).append(kept)
    return list(groups.values())


def _trim(feed: Feed, layout: _Layout, spans: Sequence[_Span]) -> Feed:
    trimmed = dict(feed)
    for name, (batched, axes) in layout.items():
        array = feed[name][[span.row for span in spans]] if batched else feed[name]
        for axis in axes:
            array = array.take(range(spans[0].start, spans[0].stop), axis)
        trimmed[name] = array
    return trimmed


class _Trimmed(Sequence[Feed]):
    """The samples without their padding. Each is read and cut when it is asked for."""

    def __init__(self, feeds: Sequence[Feed], layout: _Layout, groups: Sequence[Sequence[_Span]]) -> None:
        self._feeds, self._layout, self._groups = feeds, layout, groups

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Trimmed(self._feeds, self._layout, self._groups[index])
        spans = self._groups[index]
        return _trim(self._feeds[spans[0].feed], self._layout, spans)
