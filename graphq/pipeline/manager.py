"""Running passes in order. A pipeline is itself a pass, so pipelines nest."""

from collections.abc import Iterable
from typing import TypeAlias

from graphq.errors import GraphqError, InputError
from graphq.formats import ModelSource, load
from graphq.ir import Model
from graphq.numerics import EXACT, ROUNDING
from graphq.pipeline.base import Observer, Pass, active_observers
from graphq.pipeline.registry import create

Steps: TypeAlias = Iterable[Pass | str] | Pass | str


def run_pass(step: Pass, model: Model) -> bool:
    """Apply a pass in place, in sight of the running manager's observers."""
    observers = active_observers.get()
    for observer in observers:
        observer.before_pass(step, model)
    context = model.graph.context
    outer_editor, context.editor = context.editor, step.name
    try:
        changed = bool(step.apply(model))
    except Exception as error:
        for observer in reversed(observers):
            observer.on_failure(step, model, error)
        raise
    finally:
        context.editor = outer_editor
    for observer in reversed(observers):
        observer.after_pass(step, model, changed)
    return changed


class Pipeline(Pass):
    """Passes, or the names of registered ones, applied once each."""

    def __init__(self, passes: Steps, *, name: str | None = None) -> None:
        passes = [passes] if isinstance(passes, str | Pass) else passes
        self.passes = tuple(create(step) if isinstance(step, str) else step for step in passes)
        for step in self.passes:
            if isinstance(step, type) or not (hasattr(step, "apply") and hasattr(step, "name")):
                raise InputError(f"{step!r} is not a pass; make an instance, or put a rule in Rewrite(...)")
        self.name = name or self.name
        self.keeps = max((getattr(step, "keeps", ROUNDING) for step in self.passes), default=EXACT)

    def apply(self, model: Model) -> bool:
        return bool(self._changers(model))

    def _changers(self, model: Model) -> list[str]:
        return [step.name for step in self.passes if run_pass(step, model)]


class Repeat(Pipeline):
    """Passes applied again and again until none changes anything."""

    def __init__(self, passes: Steps, *, name: str | None = None, limit: int = 50) -> None:
        super().__init__(passes, name=name)
        self.limit = limit

    def apply(self, model: Model) -> bool:
        busy: list[str] = []
        for round_number in range(self.limit):
            if not (busy := self._changers(model)):
                return round_number > 0
        raise GraphqError(f"still changing the model after {self.limit} rounds: {', '.join(busy)}")


class PassManager(Pipeline):
    """Runs passes on a copy of a model, and tells the observers."""

    def __init__(self, passes: Steps, observers: Iterable[Observer] = ()) -> None:
        super().__init__(passes)
        self.observers = tuple(observers)

    def run(self, model: ModelSource) -> Model:
        """The rewritten model. The caller's stays as it was, even if a pass raises."""
        working = load(model)
        self.apply(working)
        return working

    def apply(self, model: Model) -> bool:
        token = active_observers.set(active_observers.get() + self.observers)
        try:
            return super().apply(model)
        finally:
            active_observers.reset(token)
