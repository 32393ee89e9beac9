"""Arrays that were costly to compute, kept on disk so that memory does not grow with the model."""

import tempfile
import threading
import weakref
from functools import partial
from typing import Any

import numpy as np

from graphq.errors import GraphqError
from graphq.ir import Array, LazyTensor, Tensor

_MEMORY_BUDGET = 64 << 20


class Spool:
    """A temporary file that lasts as long as any tensor in it. A small model never reaches the disk."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BUDGET)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, array: Array) -> Tensor:
        try:
            with self._lock:
                offset = self._file.seek(0, 2)
                self._file.write(array.ravel().view(np.uint8).data)
                self._file.flush()
        except OSError as error:
            raise GraphqError(f"cannot keep weights in {tempfile.gettempdir()}: {error.strerror}") from error
        return LazyTensor(array.dtype, array.shape, partial(self._read, offset, array.dtype, array.shape))

    def _read(self, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array
