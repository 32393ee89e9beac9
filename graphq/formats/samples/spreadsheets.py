"""The header and the rows of a CSV file, and the numbers in its cells, as spreadsheets save them."""

import csv
import itertools
import re
import statistics
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from graphq.errors import InputError
from graphq.formats.signatures import identify

NOT_UTF8 = 'the file is not UTF-8 text; save it as "CSV UTF-8"'

_DELIMITERS = "\t;|,"
"""The comma comes last, since it may also be the decimal mark."""
_HEAD_ROWS = 100
_SUMMARIES = {"total", "totals", "subtotal", "grand total", "sum", "average", "mean"}
_TRUTH = {"true": 1.0, "false": 0.0}
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_NUMBERS = {
    name: re.compile(
        rf"[+-]?((\d+|[1-9]\d?\d?([{group} '\u2019]\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?", re.I
    )
    for name, (mark, group) in _MARKS.items()
}
_ORNAMENTS = str.maketrans("\u2212\u00a0\u202f", "-  ", "$€£¥")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[str]:
        return [x for x in self.cells if x]


class Table:
    """A row that holds one of the `known` names is the header, even above a column of text."""

    def __init__(self, path: Path, known: Collection[str]) -> None:
        if kind := identify(path):
            raise InputError(f"this is {kind}")
        self._path = path
        self.delimiter = next(filter(self._is_delimiter, _DELIMITERS), ",")
        head = self._head(self.delimiter)
        if not head:
            raise InputError("the table is empty")
        self._filled = _usual([len(x.filled) for x in head])
        first, *rest = [*itertools.dropwhile(self._is_title, head)] or head
        self.first, self.width = first, len(first.cells)
        self.header = first.cells if _is_header(first, rest, known) else None
        self.head = list(itertools.islice(self.rows(), _HEAD_ROWS))
        """The first rows of data, which show what each column holds."""
        if not self.head:
            raise InputError("the table has no rows below its header")

    def rows(self) -> Iterator[Row]:
        """The rows of data, without blank rows, notes, repeated headers and totals."""
        for row in self._rows(self.delimiter):
            if row.line < self.first.line or row.cells == self.header or self._is_note(row):
                continue
            if plain_name(row.filled[0]) in _SUMMARIES and self._filled > 1:
                message = f"{self._path}: line {row.line} is left out, as it starts with {row.filled[0]!r}"
                warnings.warn(message, stacklevel=1)
                continue
            if any(row.cells[self.width :]):  # a delimiter too many moves values into other columns
                counts = f"{len(row.cells)} cells, and line {self.first.line} has {self.width}"
                raise InputError(f"line {row.line} has {counts}")
            yield row

    def _is_delimiter(self, delimiter: str) -> bool:
        head = self._head(delimiter)
        return bool(head) and _usual([len(x.cells) for x in head]) > 1

    def _is_title(self, row: Row) -> bool:
        """The header of pandas lacks a name for the first column."""
        return len(row.filled) + (not row.cells[0]) < self._filled and not is_number(row.filled[0])

    def _is_note(self, row: Row) -> bool:
        return self._filled > 1 and len(row.filled) == 1 and not is_number(row.filled[0])

    def _head(self, delimiter: str) -> list[Row]:
        return list(itertools.islice(self._rows(delimiter), _HEAD_ROWS))

    def _rows(self, delimiter: str) -> Iterator[Row]:
        # Another encoding harms only the cells with such letters, which are refused if they are used.
        with self._path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            try:
                for cells in reader:
                    if reader.line_num == 1 and "\0" in "".join(cells):
                        raise InputError(NOT_UTF8)
                    cells = [x.strip() for x in cells]
                    if any(cells) and not (reader.line_num == 1 and cells[0].startswith("sep=")):
                        yield Row(reader.line_num, cells)
            except csv.Error as error:
                raise InputError(f"line {reader.line_num}: {error}") from error


def _usual(counts: Sequence[int]) -> int:
    return max(statistics.multimode(counts))


def _is_header(row: Row, below: Sequence[Row], known: Collection[str]) -> bool:
    if any(plain_name(x) in known for x in row.filled if not is_number(x)):
        return True
    if len(row.filled) > 1 and row.filled == [str(x) for x in range(len(row.filled))]:
        # These are the names that pandas gives, unless the rows below are as plain.
        return not row.cells[0] or not all(x.isdecimal() for each in below for x in each.filled)
    numeric = [i for i in range(len(row.cells)) if any(is_number(x.cell(i)) for x in below)]
    named = [x for x in map(row.cell, numeric) if x] if below else row.filled
    return bool(named) and not any(map(is_number, named))


def plain_name(cell: str) -> str:
    """A column's name without regard to case and spacing. NumPy writes a # before the first."""
    return " ".join(cell.removeprefix("#").replace("_", " ").removesuffix(":").casefold().split())


def is_number(cell: str) -> bool:
    return any(number(cell, mark) is not None for mark in _MARKS)


def number(cell: str, decimal: str) -> float | None:
    """The value behind a cell as it is shown, such as 1,234.5 or 12% or (3), with this decimal mark."""
    text, scale = cell.translate(_ORNAMENTS).strip(), 1
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1].strip()
    if text.endswith("%"):
        text, scale = text[:-1].strip(), 100
    if not _NUMBERS[decimal].fullmatch(text):
        return _TRUTH.get(cell.lower())
    mark, group = _MARKS[decimal]
    return float(re.sub(f"[{group} '\u2019]", "", text).replace(mark, ".")) / scale
