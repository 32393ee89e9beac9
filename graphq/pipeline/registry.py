"""Passes by name: the built-in ones, and those of installed plug-ins."""

import importlib
import inspect
import pkgutil
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from graphq.errors import GraphqError, InputError, suggest
from graphq.pipeline.base import Pass
from graphq.pipeline.options import Option, options_of, settle
from graphq.plugins import ENTRY_POINT_GROUP

Factory = TypeVar("Factory", bound=Callable[..., Pass])


@dataclass(frozen=True)
class Registration:
    """A way to make a pass. The factory's parameters are the pass's options."""

    name: str
    factory: Callable[..., Pass]
    description: str

    @property
    def summary(self) -> str:
        return " ".join(self.description.partition("\n\n")[0].split())

    @property
    def options(self) -> Mapping[str, Option]:
        return options_of(self.factory)


_registrations: dict[str, Registration] = {}
_broken_plugins: dict[str, str] = {}


def register(factory: Factory) -> Factory:
    """Decorate a `Pass` class, or a function that returns a pass and lends it its name."""
    _add(getattr(factory, "name", None) or factory.__name__.replace("_", "-"), factory)
    return factory


def registered() -> dict[str, Registration]:
    """Every pass by name, in alphabetical order. The first call imports them all."""
    _discover()
    return dict(sorted(_registrations.items()))


def create(name: str, /, **options: Any) -> Pass:
    """The registered pass of this name, with these options."""
    known = registered()
    if name not in known:
        raise InputError(_broken_plugins.get(name) or f"no pass is called {name!r}{suggest(name, known)}")
    step = known[name].factory(**settle(name, known[name].options, options))
    if not hasattr(step, "apply"):
        raise InputError(f"{name} gives {step!r}, which is not a pass")
    step.name = name
    return step


def _add(name: str, target: Pass | Callable[..., Pass]) -> None:
    factory = (lambda: target) if isinstance(target, Pass) else target
    if name in _registrations and _registrations[name].factory is not factory:
        raise GraphqError(f"two passes are registered as {name!r}")
    _registrations[name] = Registration(name, factory, inspect.getdoc(target) or "")


@cache
def _discover() -> None:
    built_in = importlib.import_module("graphq.passes")
    for family in pkgutil.iter_modules(built_in.__path__, "graphq.passes."):
        importlib.import_module(family.name)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            _add_plugin(entry)
        except Exception as error:  # one broken plug-in must not take the other passes with it
            _broken_plugins[entry.name] = f"the plug-in {entry.name} ({entry.value}) failed to load: {error}"
            warnings.warn(_broken_plugins[entry.name], stacklevel=1)


def _add_plugin(entry: EntryPoint) -> None:
    target = entry.load()
    if inspect.ismodule(target):  # it has registered its own passes as it was imported
        return
    if not (isinstance(target, Pass) or callable(target)):
        raise InputError(f"{target!r} is not a pass or a function that gives one; put a rule in Rewrite(...)")
    _add(entry.name, target)
