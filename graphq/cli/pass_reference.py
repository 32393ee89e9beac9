"""The registry as Markdown: a short page of all passes, and a full section for one."""

from collections import defaultdict
from collections.abc import Iterable

from graphq.passes.proved import is_built_in, is_proved
from graphq.pipeline import Pass, Pipeline, Repeat, create, registered
from graphq.pipeline.options import REQUIRED
from graphq.pipeline.registry import Registration
from graphq.rewrite import Rewrite, Rule

_INTRODUCTION = """\
# Pass reference

`graphq passes --markdown` generates this page. `graphq passes NAME` describes one pass in full, with its
defaults and each rule's identity and [tolerance](rules.md#what-a-rule-keeps). Every rule is
[tested](testing.md), and most are [proved](proving.md#what-a-proof-covers) too."""


def page(registrations: Iterable[Registration]) -> str:
    return "\n\n".join([_INTRODUCTION, *map(_entry, registrations)])


def section(registration: Registration) -> str:
    paragraphs = [f"## {registration.name}", registration.description]
    paragraphs.append(_options(map(str, registration.options.values())))
    if (step := _with_defaults(registration)) is not None:
        paragraphs.append(f"Tolerance: `{step.keeps}`.")
        if isinstance(step, Pipeline):
            paragraphs.append(f"Runs: `{_steps(step)}`.")
        if rules := _rules(step):
            paragraphs.append(_table(rules))
    return "\n\n".join(filter(None, paragraphs))


def _entry(registration: Registration) -> str:
    """The summary, then the rules grouped by how they were checked and what they assume."""
    step = _with_defaults(registration)
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for rule in [] if step is None else _rules(step):
        assumption = f", assuming {rule.assumes}" if rule.assumes else ""
        groups[_evidence(rule).capitalize() + assumption].append(f"`{rule.name}`")
    tolerance = "" if step is None else f"Tolerance: `{step.keeps}`."
    text = " ".join(filter(None, [registration.summary, _options(registration.options), tolerance]))
    rules = "\n".join(f"- {label}: {', '.join(names)}" for label, names in sorted(groups.items()))
    return "\n\n".join(filter(None, [f"## {registration.name}", text, rules]))


def _options(options: Iterable[str]) -> str:
    listed = ", ".join(f"`{option}`" for option in options)
    return listed and f"Options: {listed}."


def _with_defaults(registration: Registration) -> Pass | None:
    """The pass, or None if it has an option without a default."""
    is_complete = all(option.default is not REQUIRED for option in registration.options.values())
    return create(registration.name) if is_complete else None


def _table(rules: Iterable[Rule]) -> str:
    rows = [f"| `{x.name}` | {_claim(x)} | {_evidence(x)} | {_cell(x.description)} |" for x in rules]
    return "\n".join(["| Rule | Keeps | Checked | Identity |", "|---|---|---|---|", *rows])


def _rules(step: Pass) -> list[Rule]:
    """Those of a pipeline leave out the steps that are registered, and so listed by themselves."""
    if isinstance(step, Rewrite):
        return list(step.rules)
    inner = step.passes if isinstance(step, Pipeline) else ()
    rules = [rule for each in inner if each.name not in registered() for rule in _rules(each)]
    return list({rule.function: rule for rule in rules}.values())


def _evidence(rule: Rule) -> str:
    """graphq cannot know how a plug-in's rule was checked."""
    return "proved" if is_proved(rule) else "tested" if is_built_in(rule) else ""


def _claim(rule: Rule) -> str:
    return f"`{rule.keeps}`, assuming {rule.assumes}" if rule.assumes else f"`{rule.keeps}`"


def _steps(pipeline: Pipeline) -> str:
    """The pipeline's steps, in the syntax of --passes. A pipeline that is registered goes by its name."""
    inner = ", ".join(
        _steps(step) if isinstance(step, Pipeline) and step.name not in registered() else step.name
        for step in pipeline.passes
    )
    return f"repeat({inner})" if isinstance(pipeline, Repeat) else inner


def _cell(text: str) -> str:
    return " ".join(text.partition("\n\n")[0].split()).replace("|", r"\|")
