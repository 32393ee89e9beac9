"""The registry as Markdown."""

from collections.abc import Iterable, Iterator

from graphq.pipeline import Pass, Pipeline, Repeat, create, registered
from graphq.pipeline.options import REQUIRED
from graphq.pipeline.registry import Registration
from graphq.rewrite import Rewrite, Rule

_INTRODUCTION = """\
# Pass reference

`graphq passes --markdown` generates this page from the registry. [Passes](passes.md) shows how to run
and combine them, and [Rules](rules.md#what-a-rule-keeps) says what each tolerance means."""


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
        rows = [f"| `{rule.name}` | {_claim(rule)} | {_cell(rule.description)} |" for rule in step.rules]
        yield "\n".join(["| Rule | Keeps | Identity |", "|---|---|---|", *rows])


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
