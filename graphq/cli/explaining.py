"""`graphq opt --explain`: what a rule did, and why it did no more."""

from collections.abc import Iterable, Iterator

from graphq.errors import InputError, suggest
from graphq.ir import Model, Node
from graphq.pipeline import Observer, Pass, RuleInfo
from graphq.rewrite import Rewrite, Rule, explain


class Explainer(Observer):
    """Explains a rule on the model as the last pass that holds the rule leaves it."""

    def __init__(self, name: str, steps: Iterable[Pass]) -> None:
        known = {rule.name for rule in _rules(steps)}
        self._name = name if name in known else name.replace("-", "_")
        if self._name not in known:
            advice = suggest(name, sorted(known)) or "; name its pass with --passes, or its file with --rules"
            raise InputError(f"no rule called {name!r} is in the pipeline{advice}")
        self._fired = 0
        self._explanations: list[str] = []

    def after_rule(self, rule: RuleInfo, node: Node, fired: bool, seconds: float) -> None:
        self._fired += fired and rule.name == self._name

    def after_pass(self, step: Pass, model: Model, changed: bool) -> None:
        if isinstance(step, Rewrite) and (rules := [x for x in step.rules if x.name == self._name]):
            self._explanations = [explain(rule, model) for rule in rules]

    def report(self) -> str:
        times = "once" if self._fired == 1 else f"{self._fired} times"
        return "\n".join([f"{self._name} fired {times}; in what is left:", *self._explanations])


def _rules(steps: Iterable[Pass]) -> Iterator[Rule]:
    for step in steps:
        yield from step.rules if isinstance(step, Rewrite) else _rules(getattr(step, "passes", ()))
