"""Bytes that stay in their file until they are needed."""

import os
import weakref
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from graphq.errors import InputError
from graphq.formats.signatures import identify
from graphq.overwrites import note_external_data

_MAX_FILES_HELD_OPEN = 16
"""Some exporters write a file for each tensor, more than a process may have open."""


class PinnedFile:
    """A file as it was when its model was loaded: reading gives those bytes, or a refusal.

    One that is held open stays readable after it is replaced, as when a model is saved over itself.
    """

    def __init__(self, path: Path, hold: bool = True) -> None:
        self.path = path.absolute()
        self._held: int | None = None
        if hold and os.name == "posix":  # Windows cannot replace an open file
            self._held = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._held)
        self._stamp = self._present_stamp()
        self.size = self._stamp[0]

    def read(self, offset: int, length: int) -> bytearray:
        contents = bytearray(length)
        try:
            if self._held is None:
                with self.path.open("rb") as file:
                    file.seek(offset)
                    done = file.readinto(contents)
            else:
                done = 0
                while count := os.preadv(self._held, [memoryview(contents)[done:]], offset + done):
                    done += count
            if done == length and self._present_stamp() == self._stamp:
                return contents
        except OSError as error:
            raise InputError(f"cannot read weights from {self.path}: {error.strerror}") from error
        raise InputError(f"{self.path} has changed since the model was loaded; load the model again")

    def _present_stamp(self) -> tuple[int, int, int]:
        status = self.path.stat() if self._held is None else os.fstat(self._held)
        return status.st_size, status.st_mtime_ns, status.st_ino

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_held": None}

    def __deepcopy__(self, memo: object) -> "PinnedFile":
        return self


class Region(NamedTuple):
    file: PinnedFile
    offset: int
    length: int

    def read(self) -> bytearray:
        return self.file.read(self.offset, self.length)


class ExternalFiles:
    """The external data of the model at `path`, which may not lie outside its folder."""

    def __init__(self, path: Path | None) -> None:
        # In a Hugging Face cache the model and its data are both links into one other folder.
        self._folders = [] if path is None else [path.parent.resolve(), path.resolve().parent]
        self._path = path
        self._files: dict[str, PinnedFile] = {}

    def region(self, location: str, offset: int, length: int) -> Region:
        about = f"the external-data file {location!r}"
        if location not in self._files:
            hold = len(self._files) < _MAX_FILES_HELD_OPEN
            found = self._find(location, about)
            assert self._path is not None
            note_external_data(found, self._path)
            self._files[location] = PinnedFile(found, hold)
        file = self._files[location]
        if offset + length > file.size:
            raise InputError(f"{about} is {identify(file.path) or 'truncated'}")
        return Region(file, offset, length)

    def _find(self, location: str, about: str) -> Path:
        if not self._folders:
            raise InputError(f"{about} can be found only if the model is loaded from its path")
        relative = PureWindowsPath(location)  # which takes either kind of slash
        outside = InputError(f"{about} is outside the model's folder")
        if relative.anchor or ".." in relative.parts:
            raise outside
        for folder in self._folders:
            if (path := folder.joinpath(*relative.parts)).is_file():
                if not any(map(path.resolve().is_relative_to, self._folders)):
                    raise outside
                return path
        raise InputError(f"{about} is missing; it belongs beside the model")
