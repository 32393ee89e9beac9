"""Naming the files that people mistake for a model or for samples."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path

_PYTORCH = "a PyTorch checkpoint, which graphq does not unpickle; export it with torch.onnx.export"
_HEAD = 64

_OPENINGS = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`",
    b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
    **{
        bytes([0x80, protocol]): "a Python pickle, which graphq does not unpickle"
        for protocol in (2, 3, 4, 5)
    },
    b"\x89HDF": "an HDF5 file, such as Keras writes",
    b"GGUF": "a GGUF file",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"<!doctype html": "a web page, perhaps from a failed download",
    b"<!DOCTYPE html": "a web page, perhaps from a failed download",
    b"<html": "a web page, perhaps from a failed download",
}
_AFTER_FOUR_BYTES = {b"ORTM": "a model in ONNX Runtime's .ort format"}


def identify(source: Path | bytes) -> str | None:
    """What the file is, in words that follow "this is", if it is of a well-known other kind."""
    if isinstance(source, bytes):
        head = source[:_HEAD]
    else:
        with source.open("rb") as file:
            head = file.read(_HEAD)
    if not head:
        return "an empty file"
    if head.startswith(b"PK\x03\x04"):
        return _PYTORCH if _holds_pickle(source) else None
    if head[4:10] == b'\0\0\0\0{"':
        return "a safetensors file, which holds weights but no graph"
    known = (kind for opening, kind in _OPENINGS.items() if head.startswith(opening))
    return next(known, _AFTER_FOUR_BYTES.get(head[4:8]))


def _holds_pickle(source: Path | bytes) -> bool:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with suppress(zipfile.BadZipFile, ValueError, RuntimeError), zipfile.ZipFile(file) as archive:
        return any(name.endswith("data.pkl") for name in archive.namelist())
    return False
