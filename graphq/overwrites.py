"""No command overwrites a file that it reads, and no write takes a loaded model's external data from it.

A command lists no inputs. Python's audit hook tells of every file that is opened, so those that a user's
script or a pass's option reads count too. Files are compared by identity, which sees through links.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graphq.errors import GraphqError

PathLike: TypeAlias = str | os.PathLike[str]


class _Version(NamedTuple):
    """A file as it is now. Its number alone would pass to another file once it is deleted."""

    device: int
    number: int
    modified: int


class _Output(NamedTuple):
    path: PathLike
    is_model: bool


@dataclass
class _Command:
    read: set[_Version] = field(default_factory=set)
    models: set[_Version] = field(default_factory=set)
    """The files that were read as models, and so may be replaced by one."""
    reserved: set[str] = field(default_factory=set)
    """The real paths of the outputs."""
    replaced: dict[_Version, _Output] = field(default_factory=dict)
    """What lies at those paths now."""


_running: list[_Command] = []
_owners: dict[_Version, dict[str, _Version]] = {}
"""For each external-data file, the models that were loaded with it, by their real paths."""


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """Around a whole command."""
    _watch_opened_files()
    _running.append(_Command())
    try:
        yield
    finally:
        _running.pop()


def reserve(path: PathLike, *, is_model: bool = False) -> None:
    """Name an output before the work. Reading it is then refused at once, and so is naming it again."""
    for command in _running[-1:]:
        if (real := os.path.realpath(path)) in command.reserved:
            raise _named_twice(path)
        command.reserved.add(real)
        if version := _version(path):
            command.replaced[version] = _Output(path, is_model)


def note_model(path: PathLike) -> None:
    """Call this before the file is opened as a model."""
    if _running and (version := _version(path)):
        _running[-1].models.add(version)


def note_external_data(path: PathLike, model: PathLike) -> None:
    """The file may not be overwritten for as long as `model` is on disk unchanged, unless both are."""
    if (version := _version(path)) and (owner := _version(model)):
        _owners.setdefault(version, {})[os.path.realpath(model)] = owner


def check_overwrite(path: PathLike, model: PathLike | None = None) -> None:
    """Refuse a write that would lose an input. `model` is the model file of which `path` is all or part."""
    version, replaced = _version(path), None if model is None else os.path.realpath(model)
    is_model = os.path.realpath(path) == replaced
    if model is not None and not is_model and _running and os.path.realpath(path) in _running[-1].reserved:
        raise _named_twice(path)
    if version in _owners:
        for owner, loaded in _owners[version].items():
            if owner != replaced and _version(owner) == loaded:
                raise GraphqError(
                    f"writing {path} would overwrite the external data of {owner}; "
                    "give the output another name or folder"
                )
    elif _running and version in _running[-1].read and not (is_model and version in _running[-1].models):
        raise _is_read(path)


@cache
def _watch_opened_files() -> None:
    sys.addaudithook(_on_event)  # which cannot be removed again


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _running or isinstance(arguments[0], int) or arguments[2] & os.O_WRONLY:
        return
    if version := _version(arguments[0]):
        command = _running[-1]
        command.read.add(version)
        output = command.replaced.get(version)
        if output and not (output.is_model and version in command.models):
            raise _is_read(output.path)


def _version(path: PathLike) -> _Version | None:
    """What identifies the file's present contents. None unless this is a regular file."""
    try:
        status = Path(os.fsdecode(path)).stat()
    except (OSError, ValueError):
        return None
    return (
        _Version(status.st_dev, status.st_ino, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
    )


def _is_read(path: PathLike) -> GraphqError:
    return GraphqError(f"writing {path} would overwrite a file that is read; give the output another name")


def _named_twice(path: PathLike) -> GraphqError:
    return GraphqError(f"two outputs would be written to {path}; give each a file of its own")
