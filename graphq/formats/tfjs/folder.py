"""A manifest and its shards reach their folder together or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphq.errors import InputError
from graphq.files import PathLike
from graphq.overwrites import check_overwrite


@contextmanager
def replacing_files(folder: PathLike, manifest: Path | None = None) -> Iterator[Path]:
    """An empty draft folder, whose files move into `folder` only if the block ends without an exception."""
    target = Path(folder).resolve()
    try:
        nearest = next(path for path in (target, *target.parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".graphq-", dir=nearest) as draft:
            yield Path(draft)
            # Manifests last, so that none names a shard that is still to come.
            files = sorted(Path(draft).iterdir(), key=lambda path: (path.suffix == ".json", path))
            if blocked := [file.name for file in files if (target / file.name).is_dir()]:
                raise InputError(f"cannot write to {folder}: {blocked[0]} is a folder")
            for file in files:
                check_overwrite(target / file.name, manifest)
            target.mkdir(parents=True, exist_ok=True)
            for file in files:
                file.replace(target / file.name)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
