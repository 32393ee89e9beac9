"""From arrays to a manifest and its shards."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphq.errors import InputError
from graphq.files import PathLike
from graphq.formats.tfjs.encoding import Encoded, Json, encode
from graphq.formats.tfjs.folder import replacing_files
from graphq.formats.tfjs.type_map import TypeMap, map_layers_to_quantization_dtype

MODEL = "model.json"
MANIFEST = "weights_manifest.json"
SHARD_SIZE = 4 << 20
"""Browsers cache files of this size."""


def write_weights(
    weight_groups: Sequence[Sequence[Mapping[str, Any]]],
    write_dir: PathLike,
    shard_size_bytes: int = SHARD_SIZE,
    write_manifest: bool = True,
    quantization_dtype_map: TypeMap | None = None,
) -> list[Json]:
    """Write groups of `{"name": ..., "data": array}`, and give their manifest.

    If any weight is refused, the folder stays as it was.
    """
    _check_groups(weight_groups)
    names = [weight["name"] for group in weight_groups for weight in group]
    check_names(names)
    types = map_layers_to_quantization_dtype(names, quantization_dtype_map)
    with replacing_files(write_dir) as draft:
        groups = (
            (encode(x["name"], np.asarray(x["data"]), types.get(x["name"])) for x in group)
            for group in weight_groups
        )
        manifest = write_shards(groups, draft, shard_size_bytes)
        if write_manifest:
            write_json(draft / MANIFEST, manifest)
    return manifest


def write_shards(groups: Iterable[Iterable[Encoded]], folder: Path, shard_size: int) -> list[Json]:
    """Write one weight at a time into an empty folder, and give the manifest."""
    if isinstance(shard_size, bool) or not isinstance(shard_size, int | np.integer) or shard_size <= 0:
        raise InputError(f"the shard size must be a positive integer, not {shard_size!r}")
    return [_write_group(group, folder, f"group{n}", int(shard_size)) for n, group in enumerate(groups, 1)]


def write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, separators=(",", ":")), encoding="utf-8")


def check_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} weights are called {name!r}")


def _check_groups(groups: object) -> None:
    if not isinstance(groups, list | tuple) or not groups:
        raise InputError("weight_groups must be a list of one or more groups")
    for number, group in enumerate(groups, 1):
        if not isinstance(group, list | tuple):
            raise InputError(f"group {number} must be a list of weights, not a {type(group).__name__}")
        for position, weight in enumerate(group, 1):
            if not isinstance(weight, Mapping) or not isinstance(weight.get("name"), str):
                raise InputError(f"weight {position} of group {number} has no 'name'")
            if not isinstance(weight.get("data"), np.ndarray | np.generic):
                raise InputError(f"weight {weight['name']!r} has no NumPy array as its 'data'")


def _write_group(weights: Iterable[Encoded], folder: Path, stem: str, shard_size: int) -> Json:
    entries, written = [], 0
    for entry, content in weights:
        entries.append(entry)
        for piece in _cut(content, written, shard_size):
            with (folder / str(written // shard_size)).open("ab") as shard:
                written += shard.write(piece)
    # A shard's name holds the count, which is known only now.
    count = -(-written // shard_size)
    paths = [f"{stem}-shard{index + 1}of{count}.bin" for index in range(count)]
    for index, path in enumerate(paths):
        (folder / str(index)).rename(folder / path)
    return {"paths": paths, "weights": entries}


def _cut(content: bytes, offset: int, shard_size: int) -> Iterator[memoryview]:
    """The pieces that go into successive shards, for bytes that start at `offset` in their group."""
    rest, room = memoryview(content), shard_size - offset % shard_size
    while rest:
        yield rest[:room]
        rest, room = rest[room:], shard_size
