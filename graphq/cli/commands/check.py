"""`graphq check`: test or prove the rules in a file."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from graphq.errors import CheckError, InputError, suggest

if TYPE_CHECKING:
    from graphq.rewrite import Rule


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.py...")
@click.option(
    "--prove", is_flag=True, help="Also prove each rule for all input values, where that is possible."
)
@click.option("--rule", "names", multiple=True, metavar="NAME", help="Check only this rule.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Generate this many models for each rule.")
@click.option(
    "--example", "examples", multiple=True, metavar="MODEL", help="Also try a model on which the rules fire."
)
def check(
    files: tuple[str, ...], prove: bool, names: tuple[str, ...], count: int | None, examples: tuple[str, ...]
) -> None:
    """Test each rule in the files against what it claims, and print a line for each.

    Exits with 1 if a rule fails, after printing the counterexample. A rule that passes its tests but
    cannot be proved is no failure.
    """
    from graphq.cli import terminal
    from graphq.cli.rule_files import blaming_user_code
    from graphq.testing import check_rule, prove_rule

    options = {} if count is None else {"count": count}
    failures = []
    with blaming_user_code():
        rules = _chosen(files, names)
        width = max(len(rule.name) for rule in rules)
        for rule in rules:
            try:
                if prove:
                    outcome = str(prove_rule(rule, examples=examples, **options))
                else:
                    check_rule(rule, examples=examples, **options)
                    outcome = "tested"
            except AssertionError as failure:
                failures.append(str(failure))
                outcome = "FAILED: " + str(failure).partition("\n")[0].removeprefix(
                    f"{rule!r} "
                ).removeprefix("is wrong: ")
            terminal.console().print(f"{rule.name:{width}}  {outcome}", soft_wrap=True)
    if failures:
        raise CheckError("\n\n".join([f"{len(failures)} of {len(rules)} rules failed", *failures]))


def _chosen(files: tuple[str, ...], names: tuple[str, ...]) -> list[Rule]:
    from graphq.cli.rule_files import read_rules

    rules = read_rules(files)
    if not rules:
        raise InputError(f"there is no rule in {', '.join(files)}; decorate a function with @rule(...)")
    known = [rule.name for rule in rules]
    for name in names:
        if name not in known:
            raise InputError(f"no rule is called {name!r}{suggest(name, known)}")
    return [rule for rule in rules if not names or rule.name in names]
