"""The `graphq` command. Each subcommand imports the heavy libraries only when it runs."""

import importlib
import pkgutil
import signal
import sys
import threading
import warnings
from typing import Any

import click

from graphq.cli import commands
from graphq.errors import CheckError, GraphqError
from graphq.progress import showing_progress

_SIGNALLED = 128
"""A shell gives this plus the signal's number as the status of a process that a signal ended."""


class _Commands(click.Group):
    """Exit status 1 is a failed check and 2 is bad input, each with one message and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GraphqError as error:
            click.echo("\n".join([f"graphq: {error}", *getattr(error, "__notes__", [])]), err=True)
            ctx.exit(1 if isinstance(error, CheckError) else 2)
        except MemoryError:
            click.echo("graphq: out of memory", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:  # click would exit with 1, which means a failed check
            click.echo("graphq: interrupted", err=True)
            ctx.exit(_SIGNALLED + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphq")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Rewrite, quantize and check neural-network graphs."""
    from graphq.cli import terminal

    ctx.with_resource(showing_progress(terminal.show_progress))
    ctx.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
    if threading.current_thread() is threading.main_thread():
        # Unwinding removes drafts and temporary folders, which the default handler would leave.
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNALLED + number))
        ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))


for _module in pkgutil.iter_modules(commands.__path__):
    main.add_command(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))
