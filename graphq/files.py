"""Files are written whole or not at all."""

import errno
import os
import secrets
import shutil
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from graphq import overwrites
from graphq.errors import GraphqError, InputError

PathLike: TypeAlias = overwrites.PathLike

SIGNALLED = 128
"""A shell gives this plus the signal's number as the status of a process that a signal ended."""

_STANDARD_OUTPUT = 1


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Around reading: a refusal, or the system's, says in which file or item it arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    except OSError as error:
        raise InputError(f"{origin}: {error.strerror or error}") from error


def read_bytes(path: PathLike) -> bytes:
    with naming(path):
        return Path(path).read_bytes()


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: PathLike, *, model: PathLike | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an exception.

    `model` is the model file of which this is all or part. Only a model may replace one that was read.
    """
    check_writable(path)
    overwrites.check_overwrite(path, model)
    with _writing(path), (_sending if is_stream(path) else _drafting)(Path(path)) as file:
        yield file


def reserve_outputs(*paths: PathLike | None, is_model: bool = False) -> None:
    """Refuse outputs that are bound to fail or to overwrite an input. Call this once, before the work."""
    for path in filter(None, paths):
        check_writable(path)
        overwrites.check_overwrite(path, path if is_model else None)
        if not is_stream(path):
            overwrites.reserve(path, is_model=is_model)


def check_writable(path: PathLike) -> None:
    """Refuse an output that is bound to fail."""
    target = Path(os.path.realpath(path))
    with _writing(path):
        if target.is_dir():
            raise GraphqError(f"cannot write {path}: it is a folder")
        if not is_stream(path) and not target.parent.is_dir():
            raise GraphqError(f"cannot write {path}: there is no folder {Path(path).parent}")
        needed = [path] if is_stream(path) else [target.parent, *filter(Path.exists, [target])]
        if not is_standard_output(path) and not all(os.access(each, os.W_OK) for each in needed):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def is_stream(path: PathLike) -> bool:
    """Whether this is a device or a pipe, which is written to and must never be replaced."""
    return is_standard_output(path) or (Path(path).exists() and not Path(path).is_file())


def is_standard_output(path: PathLike) -> bool:
    try:
        return os.path.samestat(Path(path).stat(), os.fstat(_STANDARD_OUTPUT))
    except OSError:
        return False


def draft_beside(path: Path) -> Path:
    """An unused name in the same folder, from which a rename is atomic."""
    return path.with_name(f".{path.name[:48]}.{secrets.token_hex(4)}.tmp")


def flush_to_disk(file: BinaryIO) -> None:
    """Write the file's buffers to the disk. Some file systems report a full disk only now."""
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP raise `SystemExit`, so that drafts and temporary folders are removed."""

    def stop(number: int, _: object) -> None:
        for each in handled:  # a closing terminal sends SIGHUP twice, which would cut the cleaning short
            signal.signal(each, signal.SIG_IGN)
        sys.exit(SIGNALLED + number)

    is_main = threading.current_thread() is threading.main_thread()
    known = [x for x in signal.Signals if x.name in ("SIGTERM", "SIGHUP") and is_main]
    # One that is ignored, as under nohup, stays so.
    handled = {x: signal.signal(x, stop) for x in known if signal.getsignal(x) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, previous in handled.items():
            signal.signal(number, previous)


def using_temporary_folder() -> AbstractContextManager[None]:
    """Around writing scratch files: a full disk becomes a refusal that says which one."""
    return _writing(f"to the temporary folder {tempfile.gettempdir()} (TMPDIR chooses another)")


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphqError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _drafting(path: Path) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    draft = draft_beside(target)
    try:
        with draft.open("xb") as file:
            if target.exists():
                _inherit_access(draft, target.stat())
            yield file
            flush_to_disk(file)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _inherit_access(draft: Path, earlier: os.stat_result) -> None:
    with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no owners
        os.chown(draft, earlier.st_uid, earlier.st_gid)
    with suppress(OSError):  # some file systems have no permissions
        draft.chmod(stat.S_IMODE(earlier.st_mode))


@contextmanager
def _sending(path: Path) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        # Opening /dev/stdout anew would empty a log that the shell appends to.
        with (
            os.fdopen(os.dup(_STANDARD_OUTPUT), "wb") if is_standard_output(path) else path.open("wb") as out
        ):
            shutil.copyfileobj(draft, out)
