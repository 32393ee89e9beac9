"""Which type each weight is packed as."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np

from graphq.errors import InputError
from graphq.numerics.packing import packed_type

TypeMap: TypeAlias = Mapping[str, bool | str | Sequence[str] | None]


def map_layers_to_quantization_dtype(
    names: Iterable[str], quantization_dtype_map: TypeMap | None
) -> dict[str, type[np.number[Any]]]:
    """The packed type of each name that has one.

    The map gives each type a shell-style pattern, a list of them, True for every name that no
    pattern matches, or False for none.
    """
    if not isinstance(quantization_dtype_map, Mapping | None):
        raise InputError(f"a type map is a dict such as {{'uint8': True}}, not {quantization_dtype_map!r}")
    choices = {packed_type(name): choice for name, choice in (quantization_dtype_map or {}).items()}
    fallback = [dtype for dtype, choice in choices.items() if choice is True]
    if len(fallback) > 1:
        raise InputError(f"only one type can take all other weights, not {fallback[0]} and {fallback[1]}")
    patterns = {dtype: _patterns(choice) for dtype, choice in choices.items()}
    types = {}
    for name in names:
        matched = [dtype for dtype in patterns if any(fnmatchcase(name, x) for x in patterns[dtype])]
        if len(matched) > 1:
            raise InputError(f"weight {name!r} matches the patterns of both {matched[0]} and {matched[1]}")
        for dtype in matched or fallback:
            types[name] = dtype.type
    return types


def _patterns(choice: object) -> Sequence[str]:
    if isinstance(choice, bool | None):
        return ()
    patterns: list[Any] = list(choice) if isinstance(choice, list | tuple | set) else [choice]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f"a type map holds a pattern, a list of patterns or True, not {choice!r}")
    return patterns
