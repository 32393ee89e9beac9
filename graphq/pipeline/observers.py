"""Observers that show what a pipeline does."""

import difflib
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from graphq.ir import Model, Node, to_text
from graphq.pipeline.base import Observer, Pass, RuleInfo


@dataclass
class Tally:
    """`hits` counts the runs of a pass that changed the model, or the tries of a rule that fired."""

    tries: int = 0
    hits: int = 0
    seconds: float = 0

    def add(self, hit: bool, seconds: float) -> None:
        self.tries += 1
        self.hits += hit
        self.seconds += seconds


class Profile(Observer):
    """Timing and hit counts. List it last, so that the other observers' time is not counted.

    `passes` is keyed by a pass's name after those of the pipelines around it, and `rules` by name.
    """

    def __init__(self) -> None:
        self.passes: dict[tuple[str, ...], Tally] = {}
        self.rules: dict[str, Tally] = {}
        self._running: list[tuple[tuple[str, ...], float]] = []

    def before_pass(self, step: Pass, model: Model) -> None:
        path = (*(self._running[-1][0] if self._running else ()), step.name)
        self.passes.setdefault(path, Tally())
        self._running.append((path, time.perf_counter()))

    def after_pass(self, step: Pass, model: Model, changed: bool) -> None:
        path, started = self._running.pop()
        self.passes[path].add(changed, time.perf_counter() - started)

    def on_failure(self, step: Pass, model: Model, error: Exception) -> None:
        self.after_pass(step, model, changed=False)

    def after_rule(self, rule: RuleInfo, node: Node, fired: bool, seconds: float) -> None:
        self.rules.setdefault(rule.name, Tally()).add(fired, seconds)


class Printer(Observer):
    """Prints the IR, or with `diff` what changed in it, after the passes named in `after`.

    Without names it does so after every pass that changed the model, pipelines aside. `origins` adds
    to each new node the rule that made it, and from what. `file` is standard error by default.
    """

    def __init__(
        self,
        after: Iterable[str] | str | None = None,
        *,
        diff: bool = False,
        origins: bool = False,
        file: TextIO | None = None,
    ) -> None:
        self._names = None if after is None else {after} if isinstance(after, str) else set(after)
        self._diff, self._origins, self._file = diff, origins, file
        self._before: list[list[str]] = []

    def before_pass(self, step: Pass, model: Model) -> None:
        self._before.append(self._lines(model) if self._diff and self._watches(step) else [])

    def after_pass(self, step: Pass, model: Model, changed: bool) -> None:
        before = self._before.pop()
        if not self._watches(step) or (self._names is None and not changed):
            return
        title, lines = f"after {step.name}", self._lines(model)
        if self._diff:
            shown = list(difflib.unified_diff(before, lines, f"before {step.name}", title, lineterm=""))
        else:
            shown = [f"# {title}", *lines]
        print("\n".join(shown or [f"# {title}: no change"]), file=self._file or sys.stderr)

    def on_failure(self, step: Pass, model: Model, error: Exception) -> None:
        self._before.pop()

    def _watches(self, step: Pass) -> bool:
        return not hasattr(step, "passes") if self._names is None else step.name in self._names

    def _lines(self, model: Model) -> list[str]:
        return to_text(model, origins=self._origins).split("\n")
