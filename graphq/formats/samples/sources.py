"""The places that samples come from, each turned into records."""

import itertools
import os
import re
import runpy
import sys
import traceback
import zipfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from graphq.errors import GraphqError, InputError, suggest
from graphq.files import naming
from graphq.formats.onnx.regions import ExternalFiles
from graphq.formats.onnx.tensors import StoredTensor
from graphq.formats.samples.arrays import AnyArray, Spool, as_array
from graphq.formats.samples.data import Data
from graphq.formats.samples.decoding import Inventory, check_settings, decode_files
from graphq.formats.samples.drawing import warn_of_draw
from graphq.formats.samples.inputs import Input, are_unnamed, inputs_of, match_keys
from graphq.formats.samples.items import items_of, match_item
from graphq.formats.samples.kind import Request
from graphq.formats.samples.kinds import KINDS
from graphq.formats.samples.numpy_files import read_npy, read_npz
from graphq.formats.samples.unnamed import (
    MAX_ARRAY_FILES,
    Record,
    folder_samples,
    is_alike,
    is_label_file,
    unnamed_samples,
    warn_of_unread,
    words,
)
from graphq.formats.signatures import identify
from graphq.ir import Model

_KINDS = (
    f"samples are .npy or .npz files, {', '.join(x.name for x in KINDS)}, a folder of any of these, "
    "test_data_set_N folders, or FILE.py:FUNCTION"
)
_SUFFIXES = f"The suffix tells which: {' '.join(suffix for x in KINDS for suffix in x.suffixes)}"


def read_records(data: Any, model: Model, states: Container[str] = ()) -> list[Record]:
    reader = _Reader(model, states)
    if not isinstance(data, Data):
        return list(reader.python(data, "data"))
    script, _, function = os.fspath(data.path).rpartition(":")
    if script.endswith(".py") and not Path(data.path).exists():
        check_settings(data, None)
        with _running(Path(script)):
            records = reader.python(_function(Path(script), function), os.fspath(data.path))
            return list(itertools.islice(records, data.max_samples))
    return list(reader.path(data))


def sample_names(data: Any) -> list[str]:
    """What the first sample calls its arrays. Empty if they have no names, or if looking would use it up."""
    if isinstance(data, Data):
        data = data.path
    if isinstance(data, list | tuple) and data:
        data = data[0]
    if isinstance(data, Mapping):
        return [str(key).removesuffix(":0") for key in data]
    if not isinstance(data, str | os.PathLike):
        return []
    with suppress(OSError, ValueError, RuntimeError, zipfile.BadZipFile):  # reading the samples will say why
        files = _listing(Path(data)) if Path(data).is_dir() else [Path(data)]
        for file in files:
            if file.suffix.lower() == ".npz":
                with zipfile.ZipFile(file) as archive:
                    return [name.removesuffix(".npy").removesuffix(":0") for name in archive.namelist()]
    return []


class _Reader:
    def __init__(self, model: Model, states: Container[str]) -> None:
        self._model, self._inputs = model, inputs_of(model, states)
        self._spool = Spool()

    def path(self, data: Data) -> Iterator[Record]:
        path = Path(data.path).expanduser()
        with naming(path):
            path.stat()
        inventory = Inventory(path)
        if inventory.kind or inventory.has_arrays:
            check_settings(data, inventory.kind)
        if inventory.kind:
            request = Request(data, self._model, self._inputs, self._spool)
            yield from decode_files(inventory, inventory.kind, request)
            return
        with naming(path):
            entries = _listing(path) if path.is_dir() else None
        yield from self._file(path) if entries is None else self._folder(path, entries, data.max_samples)

    def _folder(self, folder: Path, entries: list[Path], limit: int | None) -> Iterator[Record]:
        files = [x for x in entries if _is_numpy_file(x)]
        sets = [x for x in entries if re.fullmatch(r"test_data_set_\d+", x.name) and x.is_dir()]
        if sets or (folder / "input_0.pb").exists():
            if files:
                warn_of_unread(files, "the folder holds test data sets")
            yield from itertools.chain.from_iterable(map(self._test_data_set, sets or [folder]))
            return
        if not files:
            raise InputError(f"{folder}: no samples in this folder; {_KINDS}")
        if nested := [x for x in entries if _holds_numpy_files(x)]:
            warn_of_unread(nested, "folders within the folder are not searched")
        if named := self._named_after_inputs(files):
            yield self._file_per_input(folder, named, files)
        else:
            if limit is None:
                warn_of_draw(folder, len(files), MAX_ARRAY_FILES, "files")
            yield from folder_samples(files, self._inputs, self._file, limit or MAX_ARRAY_FILES)

    def _file(self, path: Path) -> list[Record]:
        with naming(path):
            match path.suffix.lower():
                case ".npz":
                    return _records(path, read_npz(path, self._inputs, self._spool))
                case ".npy":
                    return _records(path, unnamed_samples(read_npy(path, self._spool), self._inputs))
            kind = identify(path)
            raise InputError(f"this is {kind}; {_KINDS}" if kind else f"{_KINDS}. {_SUFFIXES}")

    def _named_after_inputs(self, files: Sequence[Path]) -> dict[Input, Path]:
        """The file that is named after each input.

        Empty if such a file is only one of a series, as x.npy is beside x_2.npy.
        """
        by_stem = {x.stem: x for x in files if x.suffix.lower() == ".npy"}
        named = {x: by_stem[name] for x in self._inputs if (name := x.name_in(by_stem)) in by_stem}
        if not all(x in named for x in self._inputs if not (x.optional or x.is_derived)):
            return {}
        series = [words(x.stem) for x in files if x not in named.values()]
        return {} if len(named) == 1 and any(words(x.stem) in series for x in named.values()) else named

    def _file_per_input(self, folder: Path, named: Mapping[Input, Path], files: Sequence[Path]) -> Record:
        arrays = {}
        for wanted, path in named.items():
            with naming(path):
                arrays[wanted], *more = read_npy(path, self._spool)
                if more:
                    raise InputError(f"it holds {len(more) + 1} arrays; stack them in one")
        unread = []
        for path in (x for x in files if x not in named.values() and not is_label_file(x)):
            with suppress(InputError), naming(path):
                found = read_npy(path, self._spool)[0] if path.suffix.lower() == ".npy" else None
                if found is None or any(is_alike(found, array, x) for x, array in arrays.items()):
                    unread.append(path)
        if unread:
            warn_of_unread(unread, "only the files that are named after the model's inputs are")
        return Record(str(folder), arrays)

    def _test_data_set(self, folder: Path) -> list[Record]:
        with naming(folder):
            paths = [x for x in _listing(folder) if re.fullmatch(r"input_\d+\.pb", x.name)]
        tensors = [_read_tensor(path) for path in paths]
        named = {tensor.proto.name: tensor for tensor in tensors}
        with naming(folder):
            if len(named) == len(tensors) and all(x.name in named for x in self._inputs if not x.optional):
                keys = match_keys(named, self._inputs)
                return _records(
                    folder, [{x: self._spool.keep(named[key].numpy()) for x, key in keys.items()}]
                )
            arrays = [self._spool.keep(tensor.numpy()) for tensor in tensors]
            return _records(folder, unnamed_samples(arrays, self._inputs))

    def python(self, data: Any, origin: str) -> Iterator[Record]:
        if callable(data) and not isinstance(data, Iterable):
            data = data()
        if isinstance(data, Mapping) or hasattr(data, "__array__"):
            yield from self._item(data, origin, spooled=False)
            return
        # What is not a list may give its items only once, or in another order the next time.
        spooled = not isinstance(data, list | tuple)
        for index, item in enumerate(items_of(data, origin)):
            if isinstance(item, os.PathLike | Data):
                yield from self.path(item if isinstance(item, Data) else Data(item))
            else:
                yield from self._item(item, f"{origin}, sample {index}", spooled)

    def _item(self, item: Any, origin: str, spooled: bool) -> list[Record]:
        with naming(origin):
            if isinstance(item, Mapping) and are_unnamed(item, self._inputs):
                return _records(origin, unnamed_samples([*map(as_array, item.values())], self._inputs))
            arrays: dict[Input, AnyArray] = {}
            for wanted, contents in match_item(item, self._inputs).items():
                try:
                    array = as_array(contents)
                except (TypeError, ValueError) as error:
                    raise InputError(f"the input {wanted.name!r} is not an array: {error}") from error
                arrays[wanted] = self._spool.keep(array) if spooled else array
            return [Record(origin, arrays)]


def _records(origin: object, samples: Sequence[dict[Input, AnyArray]]) -> list[Record]:
    if len(samples) == 1:
        return [Record(str(origin), samples[0])]
    return [Record(f"{origin}, sample {index}", arrays) for index, arrays in enumerate(samples)]


def _is_numpy_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") and not path.is_dir()


def _holds_numpy_files(path: Path) -> bool:
    return any(_is_numpy_file(x) for x in path.glob("[!.]*"))


def _listing(folder: Path) -> list[Path]:
    """The folder's entries, without hidden files, and with 2 before 10."""

    def order(path: Path) -> tuple[list[str | int], str]:
        return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", path.name))], path.name

    return sorted((x for x in folder.iterdir() if not x.name.startswith(".")), key=order)


def _read_tensor(path: Path) -> StoredTensor:
    with naming(path):
        try:
            return StoredTensor(onnx.TensorProto.FromString(path.read_bytes()), ExternalFiles(path))
        except DecodeError as error:
            raise InputError(f"this is {identify(path) or 'not an ONNX tensor'}") from error


def _function(script: Path, name: str) -> Any:
    defined = runpy.run_path(str(script))
    if name not in defined:
        raise InputError(f"{script} defines no {name!r}{suggest(name, defined)}")
    return defined[name]


@contextmanager
def _running(script: Path) -> Iterator[None]:
    """The script may import its neighbours, and its failure is bad input."""
    folder = str(script.absolute().parent)
    sys.path.insert(0, folder)
    try:
        yield
    except GraphqError:
        raise
    except Exception as error:
        lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == str(script)]
        where = f"{script}, line {lines[-1]}" if lines else script
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
