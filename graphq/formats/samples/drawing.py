"""Drawing evenly from many files or rows, without holding them all."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn, TypeVar

from graphq.errors import InputError

T = TypeVar("T")


def draw(items: Iterable[T], total: int, limit: int) -> Iterator[T]:
    """At most `limit` of the `total` items: the middle one of each of that many equal stretches."""
    count = min(total, limit)
    chosen = {(2 * index + 1) * total // (2 * count) for index in range(count)}
    return (item for index, item in enumerate(items) if index in chosen)


def warn_of_draw(origin: object, total: int, limit: int, what: str) -> None:
    if total > limit:
        message = f"{origin}: using {limit:,} of {total:,} {what}, drawn evenly; --max-samples sets how many"
        warnings.warn(message, stacklevel=2)


def walk(folder: Path) -> Iterator[str]:
    """The files at any depth, in order, without hidden ones. A folder that is linked twice comes once."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(x for x in folders if not x.startswith("."))
        names.sort()
        yield from (f"{parent}{os.sep}{x}" for x in names if not x.startswith("."))


def _refuse(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename}: {error.strerror}") from error
