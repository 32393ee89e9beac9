"""CSV tables: a row is a sample, and its columns feed the inputs by name or in order."""

import itertools
import math
import re
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from graphq.errors import InputError, suggest
from graphq.formats.samples.drawing import draw, warn_of_draw
from graphq.formats.samples.inputs import Input
from graphq.formats.samples.kind import Kind, Request
from graphq.formats.samples.spreadsheets import NOT_UTF8, Row, Table, is_number, number, plain_name
from graphq.ir import Array

_NOT_FEATURES = {"class", "id", "index", "label", "labels", "target", "y"}
_MAX_COLUMNS_LISTED = 12


def _read(request: Request, path: Path, limit: int) -> list[dict[Input, Array]]:
    data = request.data
    inputs = [x for x in request.inputs if not x.optional] or list(request.inputs[:1])
    chosen = data.column_list
    table = Table(path, {*map(plain_name, [*chosen, *(x.alias or x.name for x in inputs)])})
    if chosen:
        columns = _in_order(table, [x for each in chosen for x in _find(table, each)], inputs)
    else:
        columns = _by_name(table, request.inputs) or _in_order(table, _features(table, inputs, path), inputs)
    total = sum(1 for _ in table.rows())
    if data.max_samples is None:
        warn_of_draw(path, total, limit, "rows")
    rows = list(draw(table.rows(), total, limit))
    numeric = [x for wanted, each in columns.items() if not _is_text(wanted) for x in each]
    decimal = data.decimal or _decimal_mark(table, rows, numeric)
    return [{x: _array(table, rows, each, x, decimal) for x, each in columns.items()}]


def _by_name(table: Table, inputs: Sequence[Input]) -> dict[Input, list[int]]:
    """The columns of each input. Empty if the columns are not named after the inputs."""
    names = [*map(plain_name, table.header or ())]
    named = [x for x in inputs if plain_name(x.alias or x.name) in names and _width(x) in (1, None)]
    missing = [x for x in inputs if x not in named and not x.optional]
    if named and missing:
        raise _no_column(table, missing[0].alias or missing[0].name)
    if len(named) == 1 and _width(named[0]) is None and table.width > 1:
        return {}  # x, y and z for an input x of any width
    return {x: [_named(table, x.alias or x.name)] for x in named}


def _features(table: Table, inputs: Sequence[Input], path: Path) -> list[int]:
    """All columns or, if there are too many, those that are not labels, nor text where numbers are due."""
    names = dict(enumerate(table.header or ()))
    columns = [x for x in range(table.width) if names.get(x) or any(row.cell(x) for row in table.head)]
    if names and not names[0]:  # the index that pandas and R write
        columns = [x for x in columns if x]
    widths = [_width(x) for x in inputs]
    if None not in widths and len(columns) == sum(filter(None, widths)):
        return columns
    kept = [x for x in columns if plain_name(names.get(x, "")) not in _NOT_FEATURES]
    if not any(map(_is_text, inputs)):
        kept = [x for x in kept if any(is_number(row.cell(x)) for row in table.head)]
    if dropped := [x for x in columns if x not in kept]:
        message = f"{path}: these columns are not fed: {_labels(table, dropped)}; --columns chooses others"
        warnings.warn(message, stacklevel=2)
    return kept


def _in_order(table: Table, columns: Sequence[int], inputs: Sequence[Input]) -> dict[Input, list[int]]:
    widths = [_width(x) or (len(columns) if len(inputs) == 1 else 1) for x in inputs]
    if sum(widths) != len(columns) or not columns:
        raise InputError(
            f"the model takes {sum(widths) or 'some'} values a row, and there are {len(columns)} columns to "
            f"feed it ({_labels(table, columns)}); choose them with --columns, by name or as in 2-5,8"
        )
    remaining = iter(columns)
    return {x: list(itertools.islice(remaining, width)) for x, width in zip(inputs, widths, strict=True)}


def _find(table: Table, chosen: str) -> Sequence[int]:
    """A column's name, its number from 1, or a range of numbers."""
    if not (numbers := re.fullmatch(r"(\d+)(?:-(\d+))?", chosen)):
        return [_named(table, chosen)]
    if chosen in (table.header or ()) and not numbers[2]:
        return [_named(table, chosen)]
    first, last = int(numbers[1]), int(numbers[2] or numbers[1])
    if not 1 <= first <= last <= table.width:
        raise InputError(f"--columns has {chosen}, but the columns are numbered 1 to {table.width}")
    return range(first - 1, last)


def _named(table: Table, name: str) -> int:
    header = list(enumerate(table.header or ()))
    found = [i for i, x in header if x == name] or [i for i, x in header if plain_name(x) == plain_name(name)]
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are called {name!r}; give their numbers with --columns")
    if not found:
        raise _no_column(table, name)
    return found[0]


def _no_column(table: Table, name: str) -> InputError:
    if not name.isascii() and "\ufffd" in "".join(table.first.cells):
        return InputError(NOT_UTF8)
    return InputError(f"no column is called {name!r}{suggest(name, table.header or ())}")


def _decimal_mark(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> str:
    """The first number that can be read in only one way decides for the table."""
    doubt = None
    for row, column in itertools.product(rows, columns):
        if "," in (cell := row.cell(column)) or "." in cell:
            point, comma = number(cell, "point"), number(cell, "comma")
            if (point is None) != (comma is None):
                return "comma" if point is None else "point"
            # Where the comma is the decimal mark, spreadsheets part the cells with semicolons.
            if point != comma and ("," in cell or table.delimiter == ";"):
                doubt = doubt or f"{_place(table, row, column)}: {cell!r} may be {point:g} or {comma:g}"
    if doubt:
        raise InputError(f"{doubt}; give --decimal point or --decimal comma")
    return "point"


def _array(table: Table, rows: Sequence[Row], columns: Sequence[int], wanted: Input, decimal: str) -> Array:
    values = np.empty((len(rows), len(columns)), object if _is_text(wanted) else np.float64)
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        cell = row.cell(column)
        value = cell if _is_text(wanted) else number(cell, decimal)
        if "\ufffd" in cell:
            raise InputError(f"{_place(table, row, column)}: {NOT_UTF8}")
        if value is None:
            mark = f" with a decimal {decimal}" if is_number(cell) else ""
            fault = f"{cell!r} is not a number{mark}" if cell else "the cell is empty"
            raise InputError(f"{_place(table, row, column)}: {fault}; correct it or remove the row")
        values[i, j] = value
    shape = _row_shape(wanted)
    return values.reshape(len(rows), *(x if isinstance(x, int) else len(columns) for x in shape))


def _row_shape(wanted: Input) -> Sequence[object]:
    """The part of the input's shape that one row fills. A lone fixed axis is no batch."""
    if wanted.shape is None:
        return [None]
    if len(wanted.shape) == 1 and isinstance(wanted.shape[0], int):
        return wanted.shape
    shape = wanted.shape[1:]
    if len(shape) > 1 and not all(isinstance(x, int) for x in shape):
        raise InputError(f"the input {wanted.name!r} takes {wanted}, which a table's rows cannot fill")
    return shape


def _width(wanted: Input) -> int | None:
    """How many columns the input takes, if it says."""
    sizes = [x for x in _row_shape(wanted) if isinstance(x, int)]
    return math.prod(sizes) if len(sizes) == len(_row_shape(wanted)) else None


def _is_text(wanted: Input) -> bool:
    return wanted.dtype is not None and wanted.dtype.hasobject


def _label(table: Table, column: int) -> str:
    return repr(table.first.cell(column)) if table.header and table.first.cell(column) else str(column + 1)


def _labels(table: Table, columns: Sequence[int]) -> str:
    more = ", ..." if len(columns) > _MAX_COLUMNS_LISTED else ""
    return ", ".join(_label(table, x) for x in columns[:_MAX_COLUMNS_LISTED]) + more


def _place(table: Table, row: Row, column: int) -> str:
    return f"line {row.line}, column {_label(table, column)}"


KIND = Kind(
    "tables",
    (".csv", ".tsv"),
    lambda request: partial(_read, request),
    max_samples=2048,
    settings=("columns", "decimal"),
    may_be_labels=True,
)
