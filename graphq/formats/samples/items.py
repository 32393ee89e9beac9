"""The items that Python code gives as samples: arrays, dicts, and tuples that end with labels."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphq.errors import InputError
from graphq.formats.samples.inputs import Input, match_keys, match_positions

_MAX_LABEL_ARRAYS = 2
"""More arrays like the input after it, in one item, are taken for samples and not for labels."""


def items_of(data: Any, origin: str) -> Iterator[Any]:
    if hasattr(data, "get_next") and not isinstance(data, Iterator | Mapping):
        return itertools.takewhile(
            lambda item: item is not None, (data.get_next() for _ in itertools.count())
        )
    try:
        items: Iterator[Any] = iter(data)
    except TypeError:
        given = type(data).__name__
        raise InputError(f"{origin}: expected arrays or dicts of arrays, not {given}") from None
    return items


def match_item(item: Any, inputs: Sequence[Input]) -> dict[Input, Any]:
    """What the item holds for each input."""
    if isinstance(item, Mapping):
        return {wanted: item[key] for wanted, key in match_keys(item, inputs).items()}
    if not _is_group(item):
        return match_positions([item], inputs)
    if isinstance(item[0], Mapping) or _is_group(item[0]):  # (features, labels)
        found, rest = match_item(item[0], inputs), item[1:]
    else:
        found = match_positions(item, inputs)
        rest = item[len(found) :]
    allowed = 0 if isinstance(item[0], Mapping) else _MAX_LABEL_ARRAYS
    if len(rest) > allowed and all(_outline(x) == _outline(item[0]) for x in rest):
        raise InputError(f"this is a list of {len(item)} samples; give them one by one, or stack them")
    return found


def _is_group(item: Any) -> bool:
    """Whether this is a tuple of inputs and labels, as a DataLoader gives, or a list that spells an array."""
    if not isinstance(item, list | tuple) or not item:
        return False
    return isinstance(item[0], Mapping) or bool(getattr(item[0], "shape", ())) or _is_group(item[0])


def _outline(item: Any) -> object:
    """What the samples in a list have in common, and their labels seldom do."""
    if isinstance(item, list | tuple):
        return [*map(_outline, item)]
    return set(item) if isinstance(item, Mapping) else len(getattr(item, "shape", ()))
