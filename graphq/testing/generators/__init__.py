"""One generator for each operator: it asks a `Site` for fitting operands, and sets attributes."""

from graphq.dialects import declared
from graphq.ir import Op
from graphq.testing.generators import (
    attention,
    elementwise,
    indexing,
    layers,
    movement,
    quantization,
    recurrent,
    reductions,
    shapes,
    sources,
    tf,
)
from graphq.testing.site import GENERATORS, Generator, Site

__all__ = [
    "attention",
    "elementwise",
    "generator_for",
    "indexing",
    "layers",
    "movement",
    "quantization",
    "recurrent",
    "reductions",
    "shapes",
    "sources",
    "tf",
]

_NUMBERS: dict[str, list[float]] = {"float": [0.5, 2.0, 1.0, 0.1], "int": [1, 0, 2, -1], "bool": [1, 0]}


def generator_for(op: Op) -> Generator:
    """An operator that nobody has described is tried as an elementwise one."""
    if op not in GENERATORS and (declaration := declared.find(op)):
        return declaration.generator or _with_any_attributes
    return GENERATORS.get(op, elementwise.broadcasting)


def has_generator(op: Op) -> bool:
    return op in GENERATORS or generator_for(op) not in (elementwise.broadcasting, _with_any_attributes)


def _with_any_attributes(site: Site) -> None:
    """A rule that ignores an attribute must not pass for want of a node that sets it."""
    elementwise.broadcasting(site)
    for name, parameter in declared.DECLARED[site.op].attributes.items():
        kind = getattr(parameter.annotation, "__name__", parameter.annotation)
        if options := _NUMBERS.get(type(parameter.default).__name__) or _NUMBERS.get(kind):
            if parameter.default is not parameter.empty:
                site.attribute(name, [None, *options])
            elif site.attribute(name, options) is None:
                site.attrs[name] = site.choose(options)
