"""Results go to standard output, progress and warnings to standard error. Names are never markup."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from graphq.cli.plain_text import escaped
from graphq.errors import one_line

T = TypeVar("T")

_WIDTH_WHEN_PIPED = 200
_LOG_SECONDS = 10


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escaped(text), **options)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which means a failed check


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    made = _Console(file=getattr(stream, "styled", stream), markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _WIDTH_WHEN_PIPED
    return made


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(*map(one_line, row))
    return made


def note(message: str) -> None:
    console(stderr=True).print(message, soft_wrap=True)


def warn(message: str) -> None:
    console(stderr=True).print(f"warning: {message}", style="yellow", soft_wrap=True)


def show_progress(items: Iterable[T], description: str, total: int | None, *, begun: set[str]) -> Iterable[T]:
    """A bar on a terminal. A log gets a line for each stage that is not in `begun`, and one now and then."""
    errors = console(stderr=True)
    if errors.is_terminal:
        return track(items, description, total, console=errors, transient=True)
    if description not in begun:
        begun.add(description)
        errors.print(f"{description}...")
    return _logged(items, description, total, errors)


def _logged(items: Iterable[T], description: str, total: int | None, log: Console) -> Iterator[T]:
    due = time.monotonic() + _LOG_SECONDS
    for done, item in enumerate(items):
        if time.monotonic() > due:
            log.print(f"{description}: {done}" + (f" of {total}" if total else ""))
            due = time.monotonic() + _LOG_SECONDS
        yield item
