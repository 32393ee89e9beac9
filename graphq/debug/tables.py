"""CSV in which names stay text."""

import csv
from collections.abc import Iterable, Sequence
from typing import IO

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(file: IO[str], headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    writer = csv.writer(file)
    for row in (headings, *rows):
        writer.writerow(map(_cell, row))


def _cell(item: object) -> object:
    if isinstance(item, list):
        return f"[{','.join(map(str, item))}]"
    return f"'{item}" if isinstance(item, str) and item.lstrip(" ").startswith(_STARTS_A_FORMULA) else item
