"""Telling samples from what is saved beside them, such as labels, where no input's name says which is which.

The shapes decide. A word such as "output" in a file's name only raises a doubt, which is put to the user.
"""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from graphq.errors import InputError
from graphq.formats.samples.arrays import AnyArray
from graphq.formats.samples.drawing import draw
from graphq.formats.samples.inputs import Input, match_positions

_LABEL_FILES = {"classes", "label", "labels", "target", "targets", "y"}
_RESULT_WORDS = _LABEL_FILES | {
    "expected", "golden", "gt", "logits", "mask", "masks", "out", "output", "outputs", "pred", "prediction",
    "predictions", "preds", "ref", "reference", "result", "results", "truth",
}  # fmt: skip

MAX_ARRAY_FILES = 10_000

_MIN_UNNAMED_SAMPLES = 3
"""Two arrays of one shape are as likely to be an input and its target."""


class Record(NamedTuple):
    """One file or one item of an iterable: a sample, a batch or a whole stack, as it was saved."""

    origin: str
    arrays: dict[Input, AnyArray]


def unnamed_samples(
    arrays: Sequence[AnyArray | None], inputs: Sequence[Input]
) -> list[dict[Input, AnyArray]]:
    """The first arrays feed the inputs in order. The rest are more samples, or labels that fit no input."""
    first = match_positions(arrays, inputs)
    size, rest = len(first), arrays[len(first) :]
    wanted = list(first) * len(arrays)
    if size and all(is_alike(x, first[each], each) for each, x in zip(wanted, rest, strict=False)):
        count, odd = divmod(len(arrays), size)
        if count >= _MIN_UNNAMED_SAMPLES and not odd:
            return [match_positions(arrays[i : i + size], inputs) for i in range(0, len(arrays), size)]
    if size and sum(any(is_alike(x, a, each) for each, a in first.items()) for x in rest) >= size:
        raise InputError(
            f"it is unclear which of its {len(arrays)} unnamed arrays are samples; "
            "stack the samples in one array for each input, under the input's name"
        )
    return [first]


def is_alike(array: AnyArray | None, sample: AnyArray, wanted: Input) -> bool:
    """Whether the array could be one more sample of this input."""
    if array is None or (array.dtype.kind == "f") != (sample.dtype.kind == "f"):
        return False
    shape = array.shape
    fits = any(wanted.takes(x, any_rows=True) for x in (shape, (1, *shape), shape[1:]))
    return fits and (len(shape) == len(sample.shape) or shape[-1:] == sample.shape[-1:])


def folder_samples(
    files: Sequence[Path], inputs: Sequence[Input], read: Callable[[Path], list[Record]], limit: int
) -> Iterator[Record]:
    """Every file that fits is a sample, unless it may as well be the result for the file beside it."""
    files = [x for x in files if not is_label_file(x)] or files
    own = {word for x in inputs for word in words(x.name)}
    doubted = {x for x in files if _RESULT_WORDS.intersection(words(x.stem)) - own}
    trusted = [x for x in files if x not in doubted or len(doubted) == len(files)]
    by_numbers = {_numbers(x): x for x in trusted}
    plain = {x: read(x) for x in draw(trusted, len(trusted), limit)}
    others = doubted.difference(trusted)
    others = set(draw(sorted(others), len(others), len(others) * len(plain) // len(trusted)))
    files = [x for x in files if x in plain or x in others]
    passed_over = []
    for file in files:
        records, partner = plain.get(file), by_numbers.get(_numbers(file))
        if records is None:
            with suppress(InputError):
                records = read(file)
            if not records or not _are_alike(records[0].arrays, next(iter(plain.values()))[0].arrays):
                passed_over += [] if partner else [file]
                continue
            if partner:
                raise _unclear(file, partner)
        yield from records
    if passed_over:
        warn_of_unread(passed_over, "it does not fit the model")
    _check_families(list(plain))


def is_label_file(path: Path) -> bool:
    return path.stem.lower() in _LABEL_FILES


def warn_of_unread(paths: Sequence[Path], reason: str) -> None:
    more = f" (and {len(paths) - 1} more)" if len(paths) > 1 else ""
    warnings.warn(f"{paths[0]}{more} is not read as a sample: {reason}", stacklevel=2)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _numbers(path: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", path.stem)))


def _are_alike(arrays: Mapping[Input, AnyArray], sample: Mapping[Input, AnyArray]) -> bool:
    return all(is_alike(array, sample.get(wanted, array), wanted) for wanted, array in arrays.items())


def _unclear(file: Path, partner: Path) -> InputError:
    return InputError(
        f"{file.parent}: {file.name} fits the model, but may be the result or the label of {partner.name}. "
        "Move such files out of the folder or, if they are samples, number them apart from the others"
    )


def _check_families(files: Sequence[Path]) -> None:
    """Two series with the same numbers may be two classes, or inputs and results under other words."""
    series: dict[tuple[str, ...], dict[tuple[int, ...], Path]] = {}
    for file in files:
        series.setdefault(tuple(words(file.stem)), {})[_numbers(file)] = file
    if len(series) == 2:
        a, b = series.values()
        if len(a) > 1 and a.keys() == b.keys():
            pair = " and ".join(x[min(x)].name for x in (a, b))
            warnings.warn(f"{files[0].parent}: both {pair} are read as samples, and so on", stacklevel=2)
