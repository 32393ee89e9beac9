"""Every refusal is a `GraphqError`. Where callers expect a built-in exception, it is that as well."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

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


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional part: a missing package becomes a message that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"install the {extra!r} extra, with pip install '.[{extra}]' in graphq's clone"
        raise MissingExtra(f"{error.name} is not installed; {remedy}") from error
