"""`graphq passes`: what is registered."""

import click


@click.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print the reference of the built-in passes, in Markdown.")
def passes(name: str | None, markdown: bool) -> None:
    """List the passes with their options, or describe the one called NAME in full."""
    from graphq.cli import terminal
    from graphq.cli.pass_reference import page, section
    from graphq.errors import InputError, suggest
    from graphq.pipeline import registered

    known = registered()
    if name is not None:
        if name not in known:
            raise InputError(f"no pass is called {name!r}{suggest(name, known)}")
        click.echo(section(known[name]))
    elif markdown:
        click.echo(
            page(each for each in known.values() if each.factory.__module__.startswith("graphq.passes."))
        )
    else:
        rows = [
            (each.name, "\n".join(map(str, each.options.values())), each.summary) for each in known.values()
        ]
        terminal.console().print(terminal.table(["Pass", "Options", "What it does"], rows))
