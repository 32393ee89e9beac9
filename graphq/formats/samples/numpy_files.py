"""Where the arrays lie in .npy and .npz files. Nothing is unpickled."""

import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graphq.errors import InputError
from graphq.formats.samples.arrays import AnyArray, DiskArray, Spool
from graphq.formats.samples.inputs import Input, are_unnamed, match_keys, match_positions
from graphq.formats.samples.unnamed import unnamed_samples
from graphq.formats.signatures import identify

_ZIP_MEMBER_HEADER = struct.Struct("<26xHH")
"""What precedes a member's contents: 26 bytes, then the lengths of its name and of its extra field."""


class _Pickled(InputError):
    """The array holds Python objects."""


def read_npy(path: Path, spool: Spool) -> list[AnyArray]:
    """The arrays in a file. There are several if `numpy.save` was called again on the open file."""
    with _refusing_damage(path), path.open("rb") as file:
        arrays: list[AnyArray] = []
        size = path.stat().st_size
        while not arrays or file.tell() < size:
            if arrays and not file.peek().startswith(npy.MAGIC_PREFIX[:1]):
                raise InputError("the file holds more than its header declares; were rows appended to it?")
            arrays.append(array := _locate(file, path.absolute(), 0, size, spool))
            file.seek(math.prod(array.shape) * array.dtype.itemsize, os.SEEK_CUR)
        return arrays


def read_npz(path: Path, inputs: Sequence[Input], spool: Spool) -> list[dict[Input, AnyArray]]:
    """The samples in an archive. Of named arrays, only those that the model reads are opened."""
    with _refusing_damage(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        listed = [x for x in archive.infolist() if x.filename.endswith(".npy")]
        members = {x.filename[:-4]: x for x in listed}
        if not members and identify(path):
            raise ValueError("it holds no arrays")
        if len(members) < len(listed):
            raise InputError("it holds several arrays of one name; was it appended to?")

        def read(member: zipfile.ZipInfo) -> AnyArray:
            with archive.open(member) as contents:
                if member.compress_type == zipfile.ZIP_STORED:
                    file.seek(member.header_offset)
                    lengths = _ZIP_MEMBER_HEADER.unpack(file.read(_ZIP_MEMBER_HEADER.size))
                    start = file.tell() + sum(lengths)
                    return _locate(contents, path.absolute(), start, member.file_size, spool)
                start = spool.append(contents)
                contents.seek(0)
                return _locate(contents, spool, start, member.file_size, spool)

        if not are_unnamed(members, inputs):
            return [{wanted: read(members[key]) for wanted, key in match_keys(members, inputs).items()}]
        arrays: list[AnyArray | None] = [*map(read, match_positions(listed, inputs).values())]
        for member in listed[len(arrays) :]:
            try:
                arrays.append(read(member))
            except _Pickled:  # labels may be
                arrays.append(None)
        return unnamed_samples(arrays, inputs)


def _locate(contents: IO[bytes], file: Path | Spool, start: int, length: int, spool: Spool) -> AnyArray:
    """The array of a .npy stream whose `length` bytes lie in `file` from `start`."""
    version = npy.read_magic(contents)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(contents)
    if dtype.hasobject:
        raise _Pickled(
            "the array is a pickle of Python objects, and graphq unpickles nothing; "
            "save a dict with np.savez(path, **arrays), and samples of different shapes in separate files"
        )
    if min(shape, default=0) < 0 or contents.tell() + math.prod(shape) * dtype.itemsize > length:
        raise InputError("the file is truncated")
    array = DiskArray(file, start + contents.tell(), dtype, shape)
    return spool.keep(np.asarray(array.reshape(shape[::-1])).T) if column_major else array


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error) as error:
        kind = identify(path)
        raise InputError(f"this is {kind}" if kind else f"not a valid {path.suffix} file: {error}") from error
