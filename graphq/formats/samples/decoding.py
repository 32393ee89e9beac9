"""Finding the kind of file that a path holds, and reading a draw of those files."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphq.errors import InputError
from graphq.files import naming
from graphq.formats.samples.data import Data, flag
from graphq.formats.samples.drawing import draw, walk, warn_of_draw
from graphq.formats.samples.kind import Kind, Request
from graphq.formats.samples.kinds import KINDS
from graphq.formats.samples.unnamed import Record, is_label_file
from graphq.progress import progress

_BY_SUFFIX = {suffix: kind for kind in KINDS for suffix in kind.suffixes}
_NUMPY = ".npy", ".npz"
_MAX_FILES_NAMED = 10


class Inventory:
    """How many files of each kind a path holds. `kind` is the one that is read, or None for NumPy's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[Kind] = Counter()
        self.has_arrays = _holds_arrays(path) if path.is_dir() else path.suffix.lower() in _NUMPY
        if not self.has_arrays:
            self.counts.update(filter(None, map(_kind_of, self._names())))
        self.kind = max(self.counts, key=lambda x: (not x.may_be_labels, self.counts[x]), default=None)

    def draw(self, kind: Kind, limit: int) -> list[Path]:
        names = (x for x in self._names() if _kind_of(x) is kind)
        return [*map(Path, draw(names, self.counts[kind], limit))]

    def _names(self) -> Iterator[str]:
        return walk(self.path) if self.path.is_dir() else iter([str(self.path)])


def check_settings(data: Data, kind: Kind | None) -> None:
    usable = "max_samples", "state", *(kind.settings if kind else ())
    if unused := [x for x in data.settings if x not in usable]:
        takers = " and ".join(x.name for x in KINDS if unused[0] in x.settings)
        found = kind.name if kind else "arrays, which are fed as they are (and come first in a folder)"
        raise InputError(f"{data.path}: {flag(unused[0])} is for {takers}, and these samples are {found}")


def decode_files(inventory: Inventory, kind: Kind, request: Request) -> list[Record]:
    """Every file that cannot be read is named, so that one look mends the folder."""
    with naming(inventory.path):
        read = kind.open(request._replace(data=kind.complete(request.data, request.model)))
    for other, count in inventory.counts.items():
        if other is not kind and not other.may_be_labels:
            message = f"{inventory.path}: reading its {kind.name}, and not its {other.name} ({count:,})"
            warnings.warn(message, stacklevel=2)
    limit = request.data.max_samples or kind.max_samples
    if request.data.max_samples is None:
        warn_of_draw(inventory.path, inventory.counts[kind], limit, kind.name)
    files, records, failures = inventory.draw(kind, limit), [], []
    for file in progress(files, f"Reading {len(files):,} {kind.name}") if len(files) > 1 else files:
        try:
            with naming(file):
                for sample in read(file, limit // len(files)):
                    kept = {
                        x: request.spool.keep(a) if isinstance(a, np.ndarray) else a
                        for x, a in sample.items()
                    }
                    records.append(Record(str(file), kept))
        except InputError as error:
            failures.append(str(error))
            if len(failures) == _MAX_FILES_NAMED:
                break
    if failures:
        raise InputError("\n".join(failures))
    return records


def _kind_of(name: str) -> Kind | None:
    return _BY_SUFFIX.get(os.path.splitext(name)[1].lower())  # noqa: PTH122


def _holds_arrays(folder: Path) -> bool:
    """Arrays come first, since a folder may keep them beside the files that they were made from."""
    with naming(folder), os.scandir(folder) as entries:
        names = (x.name.lower() for x in entries if not x.name.startswith("."))
        names = (x for x in names if not is_label_file(Path(x)))
        return any(x.endswith(_NUMPY) or x.startswith(("test_data_set_", "input_0.pb")) for x in names)
