"""Passes by name: the built-in ones, and those of installed plug-ins."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

from graphq.errors import GraphqError, InputError, suggest
from graphq.pipeline.base import Pass

ENTRY_POINT_GROUP = "graphq.passes"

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
    def options(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.factory).parameters


_registrations: dict[str, Registration] = {}


def register(factory: Factory) -> Factory:
    """Decorate a `Pass` class, or a function that returns a pass and lends it its name."""
    _add(getattr(factory, "name", None) or factory.__name__.replace("_", "-"), factory)
    return factory


def registered() -> dict[str, Registration]:
    _discover()
    return dict(sorted(_registrations.items()))


def create(name: str, /, **options: Any) -> Pass:
    known = registered()
    if name not in known:
        raise InputError(f"no pass is called {name!r}{suggest(name, known)}")
    accepted = known[name].options
    for option in options.keys() - accepted.keys():
        raise InputError(f"{name} has no option {option!r}{suggest(option, accepted)}")
    for option, parameter in accepted.items():
        if parameter.default is parameter.empty and option not in options:
            raise InputError(f"{name} needs the option {option!r}, as in {name}({option}=...)")
    step = known[name].factory(**options)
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
            target = entry.load()
        except Exception as error:
            raise GraphqError(f"the plug-in {entry.name} ({entry.value}) failed to load: {error}") from error
        if not inspect.ismodule(target):  # a module registers its own passes as it is imported
            _add(entry.name, target)
