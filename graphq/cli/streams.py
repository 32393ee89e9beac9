"""Models in and out of a command, where - is standard input or output."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from graphq.cli.plain_text import plain
from graphq.errors import InputError
from graphq.files import is_standard_output, naming, reserve_outputs
from graphq.formats import load, save, to_bytes
from graphq.ir import Model

STANDARD_STREAM = "-"


def read_model(source: str, outputs: str | None = None) -> Model:
    if source != STANDARD_STREAM:
        return load(source, outputs=outputs)
    with naming("standard input"):
        return load(sys.stdin.buffer.read(), outputs=outputs)


@contextmanager
def model_output(target: str) -> Iterator[Callable[[Model], None]]:
    """Gives the function that writes the model. A target that is bound to fail is refused now.

    If the model goes to standard output, whatever is printed meanwhile goes to standard error.
    """
    stdout = sys.stdout

    def write(model: Model) -> None:
        if target == STANDARD_STREAM:
            stdout.buffer.write(to_bytes(model))
            stdout.buffer.flush()
        else:
            save(model, target)

    if target != STANDARD_STREAM:
        reserve_outputs(target, is_model=True)
    is_piped = target == STANDARD_STREAM or is_standard_output(target)
    if is_piped and (stdout is None or stdout.isatty()):
        raise InputError("a model is not written to a terminal; redirect standard output, or give -o a file")
    with redirect_stdout(plain(sys.stderr) if is_piped else stdout):
        yield write
