"""Results go to standard output, progress and warnings to standard error. Names are never markup."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from graphq.cli.plain_text import escaped

T = TypeVar("T")

_WIDTH_WHEN_PIPED = 200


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
        made.add_row(*map(str, row))
    return made


def note(message: str) -> None:
    console(stderr=True).print(message, soft_wrap=True)


def warn(message: str) -> None:
    console(stderr=True).print(f"warning: {message}", style="yellow", soft_wrap=True)


def show_progress(items: Iterable[T], description: str, total: int | None) -> Iterable[T]:
    """A bar on a terminal, and one line in a log."""
    errors = console(stderr=True)
    if errors.is_terminal:
        return track(items, description, total, console=errors, transient=True)
    errors.print(f"{description}...")
    return items
