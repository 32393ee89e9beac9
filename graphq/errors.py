"""Every refusal is a `GraphqError`. Where callers expect a built-in exception, it is that as well."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

__all__ = ["CheckError", "GraphqError", "InputError"]


class GraphqError(Exception):
    """graphq refuses to go on; the message says why."""


class InputError(GraphqError, ValueError):
    """A model, a sample, a file or an option cannot be used as given."""


class CheckError(GraphqError):
    """A check that the caller asked for failed. The command line exits with 1."""


class MissingExtra(GraphqError, ImportError):
    """An optional part is used without the packages that it needs."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause to append to a message, naming the nearest known name if there is one."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def one_line(text: object) -> str:
    """Put text on one line.

    A newline in a name that is shown without quotes must not start a line of its own.
    """
    return str(text).replace("\n", "\\n")


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional part: a missing package becomes a message that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"get the {extra!r} extra with: {_install_command(extra, error.name or extra)}"
        raise MissingExtra(f"{error.name} is not installed; {remedy}") from error


def _install_command(extra: str, missing: str) -> str:
    """The command that installs an extra.

    It names the extra's own packages, since the name graphq on the public index is another project's.
    """
    from importlib import metadata

    packages = []
    with suppress(metadata.PackageNotFoundError):
        required = (x.partition(";") for x in metadata.requires("graphq") or ())
        packages = [name.strip() for name, _, marker in required if f'extra == "{extra}"' in marker]
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f"{python} -m pip install " + " ".join(f'"{x}"' for x in packages or [missing])
