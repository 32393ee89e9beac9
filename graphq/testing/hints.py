"""The numbers and names in a rule's own code. A guard that compares with 0.044715 needs that value."""

import functools
import inspect
import math
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from graphq.rewrite import Rule
from graphq.rewrite.guards import IsConstant, Satisfies
from graphq.rewrite.patterns import Guarded, Literal
from graphq.runtime.hard_sizes import sizes_around
from graphq.testing.signatures import parts_of

_MAX_ORDINARY = 1e6
_MAX_CALL_DEPTH = 3
_MAX_TABLE_LENGTH = 64
_MAX_MARGIN = 0.01
"""A number up to this may be the margin of a test for closeness, so values just inside it are tried."""


class Hints(NamedTuple):
    numbers: tuple[float, ...] = ()
    words: tuple[str, ...] = ()
    lists: tuple[tuple[int, ...], ...] = ()
    """Short sequences of integers, such as permutations."""
    large: tuple[float, ...] = ()
    """The numbers that are too large for an ordinary constant."""

    @property
    def sizes(self) -> list[int]:
        """Small dimensions beyond the usual ones, on and just past what the code mentions."""
        return [int(x) + past for x in self.numbers if x.is_integer() and 4 <= x <= 32 for past in (0, 1)]

    @property
    def bounding_sizes(self) -> list[int]:
        """Dimensions on both sides of every number that the code mentions, beyond the usual ones."""
        return [size for size in sizes_around((*self.numbers, *self.large)) if size > 4]


def hints_of(rule: Rule) -> Hints:
    """Hints from the rule's function, the tests in its pattern, and the pattern's own sizes and integers."""
    parts = parts_of(rule.patterns)
    guards = [part.guard for part in parts if isinstance(part, Guarded)]
    tests = [guard.test for guard in guards if isinstance(guard, IsConstant | Satisfies)]
    literals = [x.value for x in parts if isinstance(x, Literal) and x.value is not None]
    return hints_in(rule.function, *tests, *(x for x in literals if x.dtype.kind == "i"))


def hints_in(*sources: object) -> Hints:
    """Hints from functions, their closures, and the constants and helpers of their own modules."""
    found = [literal for source in sources for literal in _literals(source, None, _MAX_CALL_DEPTH)]
    every = {x for x in found if isinstance(x, float) and math.isfinite(x)}
    numbers = {x for x in every if abs(x) < _MAX_ORDINARY}
    margins = [x for x in numbers if 0 < x <= _MAX_MARGIN]
    numbers |= {centre + 0.9 * max(margins) for centre in (0, 1, *numbers) if margins}
    words, lists = (sorted({x for x in found if isinstance(x, kind)}) for kind in (str, tuple))
    return Hints(tuple(sorted(numbers)), tuple(words), tuple(lists), tuple(sorted(every - numbers)))  # type: ignore[arg-type]


def _literals(source: Any, module: str | None, depth: int) -> Iterator[float | str | tuple[int, ...]]:
    if isinstance(source, int | float | str | np.integer | np.floating):
        yield source if isinstance(source, str) else float(source)
    elif isinstance(source, np.ndarray) and source.size <= _MAX_TABLE_LENGTH:
        yield from _literals(source.tolist(), module, depth)
    elif isinstance(source, tuple | list | set | frozenset) and len(source) <= _MAX_TABLE_LENGTH:
        if isinstance(source, tuple | list) and source and all(type(x) is int for x in source):
            yield tuple(source)
        for item in source:
            yield from _literals(item, module, depth)
    elif isinstance(source, functools.partial):
        yield from _literals((source.func, source.args, list(source.keywords.values())), module, depth)
    elif inspect.isfunction(source) and depth and module in (None, source.__module__):
        constants, names = _code_parts(source.__code__)
        cells = [cell.cell_contents for cell in source.__closure__ or ()]
        for part in (*constants, *cells, source.__defaults__, *map(source.__globals__.get, names)):
            yield from _literals(part, source.__module__, depth - 1)


def _code_parts(code: CodeType) -> tuple[list[object], list[str]]:
    """The constants and the global names of a function, and of the lambdas and comprehensions in it."""
    constants, names = list(code.co_consts), list(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_constants, inner_names = _code_parts(inner)
            constants += inner_constants
            names += inner_names
    return constants, names
