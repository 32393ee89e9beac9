"""Arrays that stay on disk, so that memory does not grow with the number of samples."""

from __future__ import annotations

import io
import math
import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from graphq.errors import InputError
from graphq.files import using_temporary_folder
from graphq.ir import Array


@dataclass(frozen=True, slots=True)
class DiskArray:
    """A C-ordered run of a file. Slicing its rows and reshaping it read nothing."""

    file: Path | Spool
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> DiskArray:
        start, stop, _ = rows.indices(self.shape[0])
        skipped = start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, offset=self.offset + skipped, shape=(stop - start, *self.shape[1:]))

    def reshape(self, shape: tuple[int, ...]) -> DiskArray:
        return replace(self, shape=shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        count = math.prod(self.shape)
        if not count * self.dtype.itemsize:
            return np.empty(self.shape, dtype or self.dtype)
        file = self.file.stream if isinstance(self.file, Spool) else self.file
        try:
            # Mapped anew each time: the pages of a lasting map would add up to the whole file.
            mapped = np.memmap(file, self.dtype, "r", self.offset, (count,))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.file}: the file changed while its samples were in use") from error
        return np.array(mapped, dtype).reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.file, Spool):  # no other process can open it
            return np.asarray, (np.asarray(self),)
        return DiskArray, (self.file, self.offset, self.dtype, self.shape)


AnyArray: TypeAlias = Array | DiskArray


class Spool:
    """A nameless temporary file for what can be read only once, or only from its start."""

    @cached_property
    def stream(self) -> IO[bytes]:
        stream = tempfile.TemporaryFile(prefix="graphq-")  # noqa: SIM115
        weakref.finalize(self, stream.close)
        return stream

    def keep(self, array: Array) -> AnyArray:
        if array.dtype.hasobject:
            return array
        return DiskArray(self, self.append(io.BytesIO(array.tobytes())), array.dtype, array.shape)

    def append(self, source: IO[bytes]) -> int:
        """Copy the rest of `source`, and give the offset at which it starts."""
        with using_temporary_folder():
            offset = self.stream.seek(0, io.SEEK_END)
            shutil.copyfileobj(source, self.stream)
            self.stream.flush()
        return offset


def as_array(item: Any) -> Array:
    """An array from NumPy, PyTorch or TensorFlow, from nested lists, or from text."""
    if hasattr(item, "detach"):
        item = item.detach().cpu()
        return np.asarray(item.float() if str(item.dtype) == "torch.bfloat16" else item)
    array = np.asarray(item)
    # NumPy's own string types drop trailing zero bytes, which an encoded image may have.
    return np.asarray(item, object) if array.dtype.kind in "SU" else array
