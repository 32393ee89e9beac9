"""The `graphq` command. Each subcommand imports the heavy libraries only when it runs."""

import importlib
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any, TextIO

import click

from graphq.cli import commands
from graphq.cli.plain_text import escaped, plain
from graphq.errors import CheckError, GraphqError
from graphq.files import SIGNALLED, unwinding_on_signals
from graphq.overwrites import guarding_inputs
from graphq.progress import showing_progress

_BROKEN_PIPE = 13


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reporting_errors(ctx):  # --help is printed here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_errors(ctx), guarding_inputs(), redirect_stdout(plain(sys.stdout)):
            result = super().invoke(ctx)
            click.echo(nl=False)  # flushes, while a full disk can still be reported
            return result


@contextmanager
def _reporting_errors(ctx: click.Context) -> Iterator[None]:
    """Exit status 1 is a failed check and 2 is bad input, each with one message and no traceback."""
    try:
        yield
        return
    except GraphqError as error:
        message = "\n".join([str(error), *getattr(error, "__notes__", [])])
        status = 1 if isinstance(error, CheckError) else 2
    except MemoryError:
        message, status = "out of memory", 2
    except KeyboardInterrupt:  # click would exit with 1
        message, status = "interrupted", SIGNALLED + signal.SIGINT
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        message, status = "", SIGNALLED + _BROKEN_PIPE
    except OSError as error:
        message, status = f"{error.filename or 'input or output failed'}: {error.strerror or error}", 2
    _last_words(sys.stdout, "")
    _last_words(sys.stderr, message and f"graphq: {escaped(message)}\n")
    ctx.exit(status)


def _last_words(stream: TextIO, text: str) -> None:
    try:
        click.echo(text, stream, nl=False)
    except OSError:  # Python would flush the stream again as it exits, and print that failure
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphq")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Rewrite, quantize and check neural-network graphs."""
    from graphq.cli import terminal

    ctx.with_resource(showing_progress(partial(terminal.show_progress, begun=set())))
    ctx.with_resource(warnings.catch_warnings())
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's; graphq reports NaN and overflow itself
    warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
    ctx.with_resource(unwinding_on_signals())


for _module in pkgutil.iter_modules(commands.__path__):
    main.add_command(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))
