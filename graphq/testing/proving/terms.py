"""Terms: formulas for single elements of tensors. Equal formulas are one object, so `is` compares them.

`evaluation.py` says what each operation computes.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from graphq.ir import Array

T = TypeVar("T")
Dtype: TypeAlias = np.dtype[Any]

BOOL = np.dtype(bool)
NEAREST_LIMIT = 1 << 16
"""Where `nearest` saturates: beyond every 16-bit integer, whatever the zero point."""

_COMMUTATIVE = frozenset({"add", "mul", "max", "min", "eq", "and", "or"})
_PREDICATES = frozenset({"lt", "eq", "isnan"})

_interned: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()


class Term:
    """`payload` is a constant's value, a variable's `(tensor name, flat index)` or an opaque function's key.

    A float constant may hold more digits than its type. They are dropped wherever bits matter.
    """

    __slots__ = ("__weakref__", "args", "dtype", "is_constant", "op", "order", "payload")

    op: str
    dtype: Dtype
    args: tuple[Term, ...]
    payload: Any
    is_constant: bool
    """Whether the term can be evaluated as it stands."""
    order: tuple[int, int]
    """Sorts the operands of commutative operations, in the same way in every process.

    The first number ignores the variables' indices, so that like elements get like formulas.
    """

    def _with(self, op: str, other: Term | float, *, swapped: bool = False) -> Term:
        if isinstance(other, np.ndarray):
            return NotImplemented  # NumPy then applies it to each element
        operand = other if isinstance(other, Term) else constant(other, self.dtype)
        return apply(op, operand, self) if swapped else apply(op, self, operand)

    def __add__(self, other: Term | float) -> Term:
        return self._with("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self._with("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self._with("sub", other, swapped=True)

    def __mul__(self, other: Term | float) -> Term:
        return self._with("mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self._with("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self._with("div", other, swapped=True)

    def __neg__(self) -> Term:
        return apply("neg", self)

    def __invert__(self) -> Term:
        return apply("not", self)

    def __and__(self, other: Term) -> Term:
        return other if self is TRUE else self if other in (TRUE, self) else apply("and", self, other)

    def __or__(self, other: Term) -> Term:
        return apply("or", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def below(self, other: Term | float) -> Term:
        return self._with("lt", other)

    def above(self, other: Term | float) -> Term:
        return self._with("lt", other, swapped=True)

    def equals(self, other: Term | float) -> Term:
        return self._with("eq", other)

    def at_least(self, other: Term | float) -> Term:
        return self._with("max", other)

    def at_most(self, other: Term | float) -> Term:
        return self._with("min", other)


def make(op: str, dtype: DTypeLike, args: Sequence[Term] = (), payload: Any = None) -> Term:
    operands = tuple(sorted(args, key=lambda arg: arg.order) if op in _COMMUTATIVE else args)
    dtype, text = np.dtype(dtype), repr(payload)  # as text, NaN equals itself and -0 differs from 0
    if (term := _interned.get(key := (op, dtype, operands, text))) is None:
        term = _interned[key] = Term()
        term.op, term.dtype, term.args, term.payload = op, dtype, operands, payload
        term.is_constant = op not in ("variable", "opaque") and all(arg.is_constant for arg in operands)
        labels = (payload[0] if op == "variable" else text if op == "constant" else ""), text
        rough, fine = (zlib.crc32(f"{op}{dtype.char}{label}".encode()) for label in labels)
        term.order = (
            hash((rough, *(x.order[0] for x in operands))),
            hash((fine, *(x.order for x in operands))),
        )
    return term


def apply(op: str, *args: Term) -> Term:
    """An operation that gives a truth value, or else the type of its last operand."""
    return make(op, BOOL if op in _PREDICATES else args[-1].dtype, args)


def constant(value: Any, dtype: DTypeLike) -> Term:
    dtype = np.dtype(dtype)
    convert = bool if dtype == BOOL else int if is_integer(dtype) else float if dtype.kind == "f" else None
    return make("constant", dtype, (), convert(value) if convert else value)


def is_integer(dtype: Dtype) -> bool:
    """Unlike `dtype.kind`, this counts the 4-bit integers."""
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def has_arithmetic(dtype: Dtype) -> bool:
    """Elements of other types, such as bfloat16 and strings, can only be moved."""
    return is_integer(dtype) or dtype in (BOOL, np.float16, np.float32, np.float64)


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def where(condition: Term, chosen: Term, otherwise: Term) -> Term:
    return chosen if chosen is otherwise else apply("where", condition, chosen, otherwise)


def given(condition: Term, value: Term) -> Term:
    """`value` if the condition holds. If not, ONNX leaves the result undefined."""
    return apply("given", condition, value)


def total(terms: Iterable[Term], dtype: Dtype) -> Term:
    """A sum, in whatever order a runtime likes."""
    addends = list(terms) or [constant(0, dtype)]
    return addends[0] if len(addends) == 1 else make("sum", dtype, addends)


def pairwise(combine: Callable[[Term, Term], Term], terms: Sequence[Term]) -> Term:
    half = len(terms) // 2
    return combine(pairwise(combine, terms[:half]), pairwise(combine, terms[half:])) if half else terms[0]


def as_terms(terms: Any, shape: Sequence[int] | None = None) -> Array:
    """An array of terms, also of what NumPy gives for an operation on arrays of rank 0."""
    array = np.asarray(terms, object)
    return array if shape is None else array.reshape(shape)


def constants(array: Array) -> Array:
    return as_terms([constant(x, array.dtype) for x in array.ravel().tolist()], array.shape)


def variables(name: str, dtype: Dtype, shape: tuple[int, ...]) -> Array:
    count = int(np.prod(shape))
    return as_terms([make("variable", dtype, (), (name, index)) for index in range(count)], shape)


def subterms(roots: Iterable[Term], known: Container[Term] = ()) -> list[Term]:
    """Each term once, after its operands, leaving out the `known` ones and whatever only they need."""
    found: dict[Term, None] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            found[term] = None
        elif term not in found and term not in known:
            pending.append((term, True))
            pending += [(arg, False) for arg in reversed(term.args)]
    return list(found)


def fold(root: Term, step: Callable[[Term, list[T]], T], results: dict[Term, T]) -> T:
    """`step(term, what it gave for the operands)` from the leaves up. `results` remembers each."""
    for term in subterms([root], results):
        results[term] = step(term, [results[arg] for arg in term.args])
    return results[root]


def rebuilt(term: Term, args: Sequence[Term]) -> Term:
    return term if tuple(args) == term.args else make(term.op, term.dtype, args, term.payload)
