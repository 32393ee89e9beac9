"""What a pass is, and what can be observed of one."""

import re
from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Any, Protocol

from graphq.ir import Model, Node
from graphq.numerics import ROUNDING, Assumptions, Tolerance


class Pass(ABC):
    """A step that edits a model. Its `name` is its class's, as in fold-constants, unless it sets one."""

    name: str
    keeps: Tolerance = ROUNDING
    """How far the outputs may move. Verification holds the pass to it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    @abstractmethod
    def apply(self, model: Model) -> bool:
        """Edit the model in place, and say whether anything changed."""


class RuleInfo(Protocol):
    """What an observer may know of a rule."""

    @property
    def name(self) -> str: ...

    @property
    def keeps(self) -> Tolerance: ...

    @property
    def assumes(self) -> Assumptions: ...

    @property
    def location(self) -> str: ...


class Observer:
    """Hears of every pass that a manager runs, nested ones included. Override what you need."""

    def before_pass(self, step: Pass, model: Model) -> None:
        pass

    def after_pass(self, step: Pass, model: Model, changed: bool) -> None:
        pass

    def on_failure(self, step: Pass, model: Model, error: Exception) -> None:
        pass

    def allow_rewrite(self, rule: RuleInfo, node: Node) -> bool:
        """Called when a rule is about to replace a node. False leaves the graph as it is."""
        return True

    def after_rule(self, rule: RuleInfo, node: Node, fired: bool, seconds: float) -> None:
        """Called each time a rule has been tried on a node."""


active_observers: ContextVar[tuple[Observer, ...]] = ContextVar("active_observers", default=())
"""The observers of the running managers. `apply` takes only a model, so nested passes find them here."""
