"""A pass's options are the parameters of what makes it, and their annotations say what each accepts."""

import dataclasses
import inspect
import numbers
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from graphq.errors import InputError, suggest

REQUIRED = inspect.Parameter.empty

_PLAIN: dict[Any, tuple[str, Any]] = {
    bool: ("true or false", bool),
    int: ("an integer", numbers.Integral),
    float: ("a number", numbers.Real),
    str: ("text", str),
    type(None): ("none", type(None)),
}


class Option(NamedTuple):
    name: str
    annotation: Any
    default: Any

    def __str__(self) -> str:
        return f"{self.name}={'...' if self.default is REQUIRED else repr(self.default)}"


def options_of(factory: Callable[..., Any]) -> dict[str, Option]:
    try:
        signature = inspect.signature(factory, eval_str=True)
    except NameError:  # an annotation whose import is for the type checker only
        signature = inspect.signature(factory)
    fields = dataclasses.fields(factory) if dataclasses.is_dataclass(factory) else ()
    made = {each.name: each.default_factory() for each in fields if callable(each.default_factory)}
    return {
        name: Option(name, parameter.annotation, made.get(name, parameter.default))
        for name, parameter in signature.parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def settle(name: str, accepted: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options to make the pass with. One item is taken as a list of one, where a list is wanted."""
    settled = {}
    for key, value in given.items():
        if key not in accepted:
            raise InputError(f"{name} has no option {key!r}{suggest(key, accepted)}")
        annotation = accepted[key].annotation
        fitting = [form for form in (value, [value]) if _fits(form, annotation)]
        if not fitting:
            raise InputError(f"the option {key} of {name} must be {_in_words(annotation)}, not {value!r}")
        settled[key] = fitting[0]
    for key, option in accepted.items():
        if option.default is REQUIRED and key not in given:
            raise InputError(f"{name} needs the option {key!r}, as in {name}({option})")
    return settled


def _fits(value: Any, annotation: Any) -> bool:
    """What the annotation does not clearly rule out is left for the pass to check."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, alternative) for alternative in arguments)
    if origin is Literal:
        return value in arguments
    if _is_list(annotation):
        listed = isinstance(value, Iterable) and not isinstance(value, str)
        return listed and (not isinstance(value, list) or all(_fits(item, arguments[0]) for item in value))
    if annotation in _PLAIN:
        return isinstance(value, _PLAIN[annotation][1]) and isinstance(value, bool) == (annotation is bool)
    return True


def _in_words(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if _is_list(annotation):
        return f"a list in which each item is {_in_words(arguments[0])}"
    return _PLAIN[annotation][0] if annotation in _PLAIN else " or ".join(map(_in_words, arguments))


def _is_list(annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    of_one_kind = len(arguments) == 1 or arguments[1:] == (...,)
    return isinstance(origin, type) and issubclass(origin, Iterable) and of_one_kind
