"""`graphq opt`: run passes and rules on a model."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import click

from graphq.cli.data_options import data_options
from graphq.cli.options import outputs_option
from graphq.errors import CheckError, InputError, suggest

if TYPE_CHECKING:
    from graphq import Data
    from graphq.pipeline import Observer, Pass, Profile

_EVERY_PASS = "all"


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", metavar="OUT", help="Where to write the result. Optional with --explain.")
@click.option("--passes", metavar="A,B", help="Run these passes, as in 'inline,upgrade-opset(version=21)'.")
@click.option(
    "--rules",
    multiple=True,
    metavar="FILE.py",
    help="Load a file's operators, and apply its rules before any --passes.",
)
@click.option("--verify", is_flag=True, help="Check the structure and the numbers after every pass.")
@data_options(required=False, purpose="Samples to verify on, instead of generated ones")
@outputs_option
@click.option("--profile", is_flag=True, help="Show the time and the hits of each pass and rule.")
@click.option(
    "--explain", multiple=True, metavar="RULE", help="Show where this rule nearly applies, and why not."
)
@click.option("--print-after", multiple=True, metavar="PASS", help="Show the IR after this pass, or 'all'.")
@click.option("--diff-after", multiple=True, metavar="PASS", help="Show what this pass changes, or 'all'.")
@click.option(
    "--origins", is_flag=True, help="Show the result, with the rule and nodes behind each new node."
)
def opt(
    source: str,
    output: str | None,
    passes: str | None,
    rules: tuple[str, ...],
    verify: bool,
    data: Data | None,
    outputs: str | None,
    profile: bool,
    explain: tuple[str, ...],
    print_after: tuple[str, ...],
    diff_after: tuple[str, ...],
    origins: bool,
) -> None:
    """Optimize MODEL, or run your own choice of passes and rules on it.

    MODEL and OUT may be -, for standard input and output. `graphq passes` lists the passes.
    """
    if output is None and not explain:
        raise click.UsageError("Missing option '-o' / '--output'.")
    from graphq.cli.explaining import Explainer
    from graphq.cli.rule_files import blaming_user_code
    from graphq.cli.streams import model_output, read_model
    from graphq.ir import to_text
    from graphq.pipeline import PassManager, Printer, Profile
    from graphq.runtime.blame import blaming_invalid_model
    from graphq.runtime.validity import check_validity

    writing = nullcontext(None) if output is None else model_output(output)
    with writing as write, blaming_invalid_model(source), blaming_user_code():
        steps, tallies = _pipeline(passes, rules), Profile()
        printers = [
            Printer(_watched(names, steps), diff=diff, origins=origins, file=sys.stdout)
            for names, diff in ((print_after, False), (diff_after, True))
            if names
        ]
        explainers = [Explainer(name, steps) for name in explain]
        model = read_model(source, outputs)
        original = model.copy()
        with _verifying(verify, data) as checks:
            observers = [*printers, *explainers, *checks, *([tallies] if profile else [])]
            PassManager(steps, observers).apply(model)
        check_validity(original, model)
        if write:
            write(model)
        for explainer in explainers:
            click.echo(explainer.report())
        if origins:
            click.echo(to_text(model, origins=True))
        _show_profile(tallies)
        click.echo(f"nodes: {len(original.graph.all_nodes())} -> {len(model.graph.all_nodes())}")


def _pipeline(passes: str | None, rule_files: Sequence[str]) -> list[Pass]:
    from graphq.cli.rule_files import read_rules
    from graphq.dialects.declared import DECLARED
    from graphq.pipeline import create, parse_pipeline
    from graphq.rewrite import Rewrite

    earlier = dict(DECLARED)
    rules = read_rules(rule_files)  # first, since a file may also register passes
    steps: list[Pass] = [Rewrite(*rules, name="rules")] if rules else []
    if passes is not None:
        return steps + parse_pipeline(passes)
    if rule_files and not rules and earlier == DECLARED:
        raise InputError(f"{', '.join(rule_files)}: no rule is defined; decorate a function with @rule(...)")
    return steps or [create("optimize")]


def _watched(names: Sequence[str], steps: Iterable[Pass]) -> Sequence[str] | None:
    if _EVERY_PASS in names:
        return None
    running = set(_names(steps))
    for name in names:
        if name not in running:
            raise InputError(f"no pass called {name!r} is in the pipeline{suggest(name, sorted(running))}")
    return names


def _names(steps: Iterable[Pass]) -> Iterator[str]:
    for step in steps:
        yield step.name
        yield from _names(getattr(step, "passes", ()))


@contextmanager
def _verifying(verify: bool, data: Data | None) -> Iterator[list[Observer]]:
    if not verify and data is None:
        yield []
        return
    from graphq.cli import terminal
    from graphq.runtime.verification import Verify

    verifier = Verify(data)
    yield [verifier]
    if verifier.unchecked and not verifier.checked:
        raise CheckError(
            "\n".join(["nothing could be verified, so nothing was written", *verifier.unchecked])
        )
    for line in verifier.unchecked:
        terminal.warn(line)
    click.echo(f"passes verified: {verifier.checked}" if verifier.checked else "no change to verify")


def _show_profile(profile: Profile) -> None:
    from graphq.cli.terminal import console, table

    passes = [("  " * (len(path) - 1) + path[-1], tally) for path, tally in profile.passes.items()]
    rules = sorted(profile.rules.items(), key=lambda entry: -entry[1].seconds)
    for headings, entries in ((("Pass", "Runs", "Changed"), passes), (("Rule", "Tried", "Fired"), rules)):
        if rows := [(name, x.tries, x.hits, f"{1000 * x.seconds:.1f}") for name, x in entries]:
            console().print(table([*headings, "Time, ms"], rows), "")
