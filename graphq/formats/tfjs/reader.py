"""From a manifest and its shards to arrays, for every generation of the format."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphq.errors import InputError
from graphq.files import PathLike, naming
from graphq.formats.signatures import identify
from graphq.formats.tfjs.encoding import Json, Read, locate, reading
from graphq.ir import Tensor


class Weight(NamedTuple):
    entry: Json
    """What the manifest says of it. At least its name."""
    tensor: Tensor


def read_weights(weights_manifest: list[Json], base_path: PathLike, flatten: bool = False) -> list[Any]:
    """Groups of `{"name": ..., "data": array}`, or with `flatten` one list. Strings come as bytes."""
    return _decoded(open_weights(weights_manifest, Path(base_path))[0], flatten)


def decode_weights(
    weights_manifest: list[Json], data_buffers: bytes | Sequence[bytes], flatten: bool = False
) -> list[Any]:
    """As `read_weights`, given each group's shards joined into one buffer."""
    _check_manifest(weights_manifest)
    buffers = [data_buffers] if isinstance(data_buffers, bytes | bytearray | memoryview) else data_buffers
    if len(buffers) != len(weights_manifest):
        raise InputError(
            f"the manifest has {len(weights_manifest)} groups, but {len(buffers)} buffers are given"
        )
    groups = (
        _weights(group, reading(buffer), len(buffer), f"buffer {number}")
        for number, (group, buffer) in enumerate(zip(weights_manifest, map(bytes, buffers), strict=True), 1)
    )
    return _decoded(groups, flatten)


def open_weights(manifest: list[Json], folder: Path) -> tuple[list[list[Weight]], int]:
    """Each group's weights, which stay in their shards until they are needed, and the shards' size."""
    _check_manifest(manifest)
    groups, size = [], 0
    for group in manifest:
        shards = _Shards(folder, group.get("paths"))
        try:
            groups.append(_weights(group, shards.read, shards.size, shards.description))
        except InputError as error:
            for note in shards.impostors():
                error.add_note(note)
            raise
        size += shards.size
    return groups, size


def _decoded(groups: Iterable[list[Weight]], flatten: bool) -> list[Any]:
    arrays = [
        [{"name": entry["name"], "data": np.array(tensor.numpy())} for entry, tensor in group]
        for group in groups
    ]
    return list(itertools.chain.from_iterable(arrays)) if flatten else arrays


def _check_manifest(manifest: object) -> None:
    if not isinstance(manifest, list):
        hint = "; a model has it under 'weightsManifest'" if isinstance(manifest, dict) else ""
        raise InputError(f"a weights manifest is a list of groups, not a {type(manifest).__name__}{hint}")
    for number, group in enumerate(manifest, 1):
        if not isinstance(group, dict) or not isinstance(group.get("weights"), list):
            raise InputError(f"group {number} of the manifest has no list of weights")
        if not all(isinstance(x, dict) and isinstance(x.get("name"), str) for x in group["weights"]):
            raise InputError(f"group {number} of the manifest has a weight without a name")


def _weights(group: Json, read: Read, size: int, where: str) -> list[Weight]:
    weights, end = [], 0
    for entry in group["weights"]:
        tensor, end = locate(entry, read, end)
        weights.append(Weight(entry, tensor))
    if end != size:
        fault = "truncated" if size < end else "too long"
        raise InputError(f"{where} is {fault}: the manifest describes {end} bytes, and there are {size}")
    return weights


class _Shards:
    """A group's files, read as one."""

    def __init__(self, folder: Path, names: object) -> None:
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError("a group of the manifest has no list of paths")
        self._paths = [_shard_path(folder, name) for name in names]
        sizes = [path.stat().st_size for path in self._paths]
        self._starts = [0, *itertools.accumulate(sizes)]
        self.size = self._starts[-1]
        # All shards but the last have one size, so the first that is smaller is the one to look at.
        suspects = [name for name, size in zip(names, sizes, strict=True) if size < max(sizes)] or names[-1:]
        self.description = f"the shard {suspects[0]!r}" if suspects else "a group without shards"

    def impostors(self) -> list[str]:
        """Only a hint for a group that fails: weights may start with any bytes."""
        return [f"{path.name} looks like {kind}." for path in self._paths if (kind := identify(path))][:1]

    def read(self, offset: int, length: int) -> bytes:
        parts, end = [], min(offset + length, self.size)
        while offset < end:
            index = bisect.bisect_right(self._starts, offset) - 1
            stop = min(end, self._starts[index + 1])
            with naming(self._paths[index]), self._paths[index].open("rb") as file:
                file.seek(offset - self._starts[index])
                parts.append(file.read(stop - offset))
            offset = stop
        return b"".join(parts)


def _shard_path(folder: Path, name: str) -> Path:
    path = folder / name
    if "\0" in name or not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"the shard {name!r} is outside the manifest's folder, or links there")
    with naming(path):
        found = path.is_file()
    if not found:
        raise InputError(f"the shard {name!r} is missing from {folder}")
    return path
