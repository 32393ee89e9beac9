"""Packing a model or a file of weights, and what that costs."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from graphq.errors import GraphqError, InputError, suggest
from graphq.formats.tfjs.encoding import Encoded, encode, locate, reading
from graphq.formats.tfjs.folder import replacing_files
from graphq.formats.tfjs.reader import Weight
from graphq.formats.tfjs.sources import open_source, read_json
from graphq.formats.tfjs.writer import MANIFEST, MODEL, SHARD_SIZE, check_names, write_json, write_shards
from graphq.numerics import ErrorSum
from graphq.overwrites import check_overwrite, note_model
from graphq.progress import progress

_SHARD_NAMES = "group*-shard*of*.bin"


@dataclass
class Packed:
    path: Path
    """The model.json or the manifest that was written."""
    weights: int
    bytes_before: int
    bytes_after: int = 0
    shards: int = 0
    errors: dict[str, ErrorSum] = field(default_factory=dict)
    """The error of each weight that was quantized, against what the source holds."""


def pack(
    path: Path,
    folder: Path,
    dtype: str,
    *,
    keep: Sequence[str] = (),
    outputs: str | None = None,
    shard_size: int = SHARD_SIZE,
) -> Packed:
    """Quantize the floats, but those whose names match `keep`, holding one weight in memory at a time."""
    source = open_source(path, outputs)
    names = [weight.entry["name"] for group in source.groups for weight in group]
    if not names:
        raise InputError(f"{path}: there are no weights to pack")
    check_names(names)
    kept = _matching(names, keep)
    packed = Packed(folder / (MODEL if source.document else MANIFEST), len(names), source.weight_bytes)
    note_model(packed.path)
    earlier = _shards_listed_in(packed.path)
    with replacing_files(folder, packed.path) as draft:
        groups = (_encoded(group, dtype, kept, packed) for group in source.groups)
        manifest = write_shards(groups, draft, shard_size)
        document = source.document | {"weightsManifest": manifest} if source.document else manifest
        _check_no_other_model_loses(packed.path, {file.name for file in draft.iterdir()})
        write_json(draft / packed.path.name, document)
    packed.shards = sum(len(group["paths"]) for group in manifest)
    _remove_orphans(folder, earlier)
    return packed


def _matching(names: list[str], patterns: Sequence[str]) -> set[str]:
    matched = set()
    for pattern in patterns:
        found = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            raise InputError(f"no weight's name matches {pattern!r}{suggest(pattern, names)}")
        matched |= found
    return matched


def _encoded(weights: Iterable[Weight], dtype: str, kept: set[str], packed: Packed) -> Iterator[Encoded]:
    for before, tensor in progress(weights, "Packing"):
        name, data = before["name"], tensor.numpy()
        try:
            entry, content = encode(name, data, dtype if data.size and name not in kept else None)
        except InputError as error:
            if data.dtype == "float32":
                error.add_note("Name it with --keep to store it as float32.")
            raise
        if "quantization" in entry:
            decoded, _ = locate(entry, reading(content), 0)
            packed.errors.setdefault(name, ErrorSum()).add(data, decoded.numpy())
        packed.bytes_after += len(content)
        # Such as "group", which marks an optimizer's state.
        extras = {key: value for key, value in before.items() if key not in (*entry, "quantization")}
        yield Encoded(entry | extras, content)


def _shards_listed_in(path: Path) -> set[str]:
    """The shards that a file lists. There are none unless the file is a manifest or holds one."""
    with suppress(InputError, KeyError, TypeError):
        content = read_json(path)
        manifest = content["weightsManifest"] if isinstance(content, dict) else content
        return {posixpath.normpath(name) for group in manifest for name in group["paths"]}
    return set()


def _check_no_other_model_loses(path: Path, shards: set[str]) -> None:
    """Refuse to overwrite another model's shards. All packings name their shards alike."""
    for other in sorted(path.parent.glob("*.json")):
        if other != path and (shared := shards & _shards_listed_in(other)):
            raise InputError(
                f"{min(shared)} would be overwritten, and {other} needs it; choose another folder"
            )


def _remove_orphans(folder: Path, earlier: set[str]) -> None:
    """The shards of the packing that was replaced, unless a manifest in the folder still lists them."""
    orphans = earlier.difference(*map(_shards_listed_in, folder.glob("*.json")))
    for file in folder.glob(_SHARD_NAMES):
        if file.name in orphans:
            with suppress(GraphqError):  # the source, in another folder, may list it too
                check_overwrite(file)
                file.unlink()
