"""The registry as Markdown."""

from collections.abc import Iterable, Iterator

from graphq.passes.proved import is_built_in, is_proved
from graphq.pipeline import Pass, Pipeline, Repeat, create, registered
from graphq.pipeline.options import REQUIRED
from graphq.pipeline.registry import Registration
from graphq.rewrite import Rewrite, Rule

_INTRODUCTION = """\
# Pass reference

`graphq passes --markdown` generates this page from the registry. [Passes](passes.md) shows how to run
and combine them, and [Rules](rules.md#what-a-rule-keeps) says what each tolerance means. Every rule is
[tested](testing.md). One that is also proved holds for all values, at
[the shapes and constants of its proof](proving.md#what-a-proof-covers)."""


def page(registrations: Iterable[Registration]) -> str:
    listed = list(registrations)
    index = [f"| [{each.name}](#{each.name}) | {_cell(each.summary)} |" for each in listed]
    contents = "\n".join(["| Pass | What it does |", "|---|---|", *index])
    return "\n\n".join([_INTRODUCTION, contents, *map(section, listed)])


def section(registration: Registration) -> str:
    paragraphs = [f"## {registration.name}", registration.description]
    options = registration.options.values()
    if options:
        paragraphs.append(f"Options: {', '.join(f'`{option}`' for option in options)}.")
    if all(option.default is not REQUIRED for option in options):
        paragraphs += _contents(create(registration.name))
    return "\n\n".join(filter(None, paragraphs))


def _contents(step: Pass) -> Iterator[str]:
    yield f"Tolerance: `{step.keeps}`."
    if isinstance(step, Pipeline):
        yield f"Runs: `{_steps(step)}`."
    if isinstance(step, Rewrite):
        yield _table(step.rules)
    elif isinstance(step, Pipeline) and (rules := _unlisted_rules(step)):
        yield _table(rules)


def _table(rules: Iterable[Rule]) -> str:
    rows = [f"| `{x.name}` | {_claim(x)} | {_evidence(x)} | {_cell(x.description)} |" for x in rules]
    return "\n".join(["| Rule | Keeps | Checked | Identity |", "|---|---|---|---|", *rows])


def _unlisted_rules(pipeline: Pipeline) -> list[Rule]:
    """Those of the steps that have no section of their own."""
    rules: list[Rule] = []
    for step in pipeline.passes:
        if step.name not in registered() and isinstance(step, Pipeline | Rewrite):
            rules += step.rules if isinstance(step, Rewrite) else _unlisted_rules(step)
    return list({rule.function: rule for rule in rules}.values())


def _evidence(rule: Rule) -> str:
    """graphq cannot know how a plug-in's rule was checked."""
    return "proved" if is_proved(rule) else "tested" if is_built_in(rule) else ""


def _claim(rule: Rule) -> str:
    return f"`{rule.keeps}`, assuming {rule.assumes}" if rule.assumes else f"`{rule.keeps}`"


def _steps(pipeline: Pipeline) -> str:
    """In the syntax of --passes. A pipeline that is registered goes by its name."""
    inner = ", ".join(
        _steps(step) if isinstance(step, Pipeline) and step.name not in registered() else step.name
        for step in pipeline.passes
    )
    return f"repeat({inner})" if isinstance(pipeline, Repeat) else inner


def _cell(text: str) -> str:
    return " ".join(text.partition("\n\n")[0].split()).replace("|", r"\|")
