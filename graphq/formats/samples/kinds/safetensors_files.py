"""Safetensors files, which hold an array for each input as an .npz does."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from graphq.errors import InputError
from graphq.formats.samples.arrays import AnyArray, Spool
from graphq.formats.samples.inputs import Input, match_keys
from graphq.formats.samples.kind import Kind, Request
from graphq.formats.samples.unnamed import MAX_ARRAY_FILES
from graphq.formats.signatures import identify

_ELEMENTS_READ_AT_ONCE = 1 << 22


def _read(request: Request, path: Path, _: int) -> list[dict[Input, AnyArray]]:
    other = identify(path)
    try:
        keys = match_keys(_opened(path).keys(), request.inputs)
        return [{wanted: _spooled(path, key, request.spool) for wanted, key in keys.items()}]
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two for a type that NumPy lacks
        is_other = other and "safetensors" not in other
        raise InputError(f"this is {other}" if is_other else f"cannot read this file: {error}") from error


def _spooled(path: Path, key: str, spool: Spool) -> AnyArray:
    """The file is opened anew for each run of rows: the pages of a lasting map would add up."""
    shape = _opened(path).get_slice(key).get_shape()
    if math.prod(shape) <= _ELEMENTS_READ_AT_ONCE:
        return spool.keep(_opened(path).get_tensor(key))
    step = max(1, _ELEMENTS_READ_AT_ONCE // math.prod(shape[1:]))
    runs = [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]
    kept = [spool.keep(_opened(path).get_slice(key)[run]) for run in runs]
    return kept[0].reshape(tuple(shape))  # they lie one after another


def _opened(path: Path) -> Any:
    return safe_open(path, framework="numpy")


KIND = Kind("safetensors files", (".safetensors",), lambda x: partial(_read, x), max_samples=MAX_ARRAY_FILES)
