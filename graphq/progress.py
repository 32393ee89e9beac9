"""Long loops say how far they are. Nothing is shown unless a caller, such as the command line, asks."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

Display: TypeAlias = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""Takes the items, what is being done and their number if known, and gives the items back."""

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    display = _display.get()
    if display is None:
        return items
    return display(items, description, len(items) if isinstance(items, Sized) else None)


@contextmanager
def showing_progress(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
