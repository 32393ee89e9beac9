"""The `graphq` command. Each subcommand imports the heavy libraries only when it runs."""

import importlib
import pkgutil
from typing import Any

import click

from graphq.cli import commands
from graphq.errors import CheckError, GraphqError


class _Commands(click.Group):
    """Exit status 1 is a failed check and 2 is bad input, each with one message and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GraphqError as error:
            click.echo("\n".join([f"graphq: {error}", *getattr(error, "__notes__", [])]), err=True)
            ctx.exit(1 if isinstance(error, CheckError) else 2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphq")
def main() -> None:
    """Rewrite, quantize and check neural-network graphs."""


for _module in pkgutil.iter_modules(commands.__path__):
    main.add_command(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))
