"""What a generator works with: one node of a pattern, for which it asks for operands and sets attributes.

Shapes are wishes. A guard, a repeated capture or the operator below may give another shape, so a
generator goes on from the operand that it really got. A node that comes out invalid is grown again.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphq.dialects import attribute_defaults
from graphq.ir import Array, Op, Value
from graphq.rewrite.patterns import Call, Capture, Each, Literal, Pattern, Wrapper, v
from graphq.testing import signatures
from graphq.testing.choices import Chooser, DeadEnd
from graphq.testing.contents import ANY, Domain

if TYPE_CHECKING:
    from graphq.testing.growing import Grower

Sizes = tuple[int, ...]
Generator = Callable[["Site"], None]
G = TypeVar("G", bound=Generator)

GENERATORS: dict[Op, Generator] = {}

_MAX_OPERANDS = 9
_RANKS = (1, 2, 2, 2, 3, 3, 3, 4, 4, 0)
_LAYERS = re.compile("Conv|Gemm|MatMul|Normalization|LSTM|GRU|RNN")


def generator(*names: str, domain: str = "") -> Callable[[G], G]:
    """Decorate a function of a `Site` to teach `check_rule` these operators, or to replace what it knows."""

    def decorate(function: G) -> G:
        GENERATORS.update({Op(domain, name): function for name in names})
        return function

    return decorate


def any_node(op: Op, *operands: Pattern) -> Call:
    """The pattern for this operator, with whatever attributes and further operands."""
    return Call(op, (*operands, *v._), other_attributes=v._)


class Operand(NamedTuple):
    value: Value
    dtype: np.dtype[Any]
    shape: Sizes

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Wish(NamedTuple):
    """What the reader of a value would like it to be."""

    dtype: np.dtype[Any] | None = None
    shape: Sizes | None = None
    contents: Array | None = None
    domain: Domain = ANY
    weight: bool = False
    trained: bool = False
    """A layer's own parameter, which training keeps far from the limits of float32."""
    factor: bool = False
    """If constant it is finite. Infinite constants are masks and limits, which are added or chosen."""


class Site(Chooser):
    def __init__(self, grower: Grower, call: Call, wanted: Wish, place: str) -> None:
        super().__init__(grower.record, place)
        self.grower, self.call, self.op, self.opset = grower, call, call.op, grower.opset
        self.wanted = wanted
        """What the node's reader would like the result to be."""
        self.is_solved = place in grower.solution.shapes
        """Whether its shapes are solved for, which takes the operator to work along the last axis."""
        self.results = max(grower.results.get(call.whole or call, 1), (call.index or 0) + 1)
        """How many results the node has. A generator may change it."""
        self.operands: dict[int, Operand] = {}
        named = (*call.attributes, *grower.solution.attributes.get(place, ()))
        self.attrs = {name: x for name in named if (x := self.fixed(name)) is not None}
        self._patterns = list(call.operands)
        self._schema = signatures.schema_of(self.op, self.opset)

    # Shapes

    def size(self) -> int:
        return self.grower.size(self)

    def shape(self, least_rank: int = 0, most_rank: int = 5) -> Sizes:
        """The shape wanted of the result if its rank is within these bounds, or else a new one."""
        axes = [*np.ravel(self.attrs.get("axis", [])), *np.ravel(self.attrs.get("axes", []))]
        least_rank = min(max([least_rank, *(int(max(axis + 1, -axis)) for axis in axes)]), most_rank)
        if (wanted := self.wanted.shape) is not None and least_rank <= len(wanted) <= most_rank:
            return wanted
        rank = self.choose([rank for rank in _RANKS if least_rank <= rank <= most_rank] or [least_rank])
        if (focus := self.grower.record.focus.rank) and least_rank <= focus <= most_rank:
            rank = focus
        return tuple(self.size() for _ in range(rank))

    def axes(self, rank: int, *, most: int = 5) -> list[int]:
        """Some distinct axes, in any order, and some of them counted from the end."""
        self.require(rank > 0)
        if self.is_solved and not self.chance(0.1):
            return [rank - 1 if self.opset < 11 or self.chance(0.2) else -1]
        count = self.choose([n for n in (1, 1, 1, 2, 2, 3, rank) if n <= min(rank, most)])
        axes = self.shuffled(range(rank)[::-1])[:count]
        if not self.chance(0.3):
            axes.sort()
        negative = self.opset >= 11 and self.chance(0.4)
        return [axis - rank if negative and self.chance(0.8) else axis for axis in axes]

    def require(self, condition: object) -> None:
        """Give this attempt up unless the condition holds."""
        if not condition:
            raise DeadEnd

    # Operands

    def count(self, options: Sequence[int] = (1, 2, 2, 3, 2, 4)) -> int:
        """How many operands a variadic node has: the pattern's number or, after a star, one of these.

        Counts on and just past a number in the rule's code are tried too.
        """
        options = [*options, *(n for n in self.grower.hints.sizes if n <= _MAX_OPERANDS)]
        if known := self._schema:
            options = [n for n in options if known.min_input <= n <= known.max_input] or [known.min_input]
        for index, pattern in enumerate(self._patterns):
            if isinstance(pattern, Each):
                starred = max(self.choose(options) - len(self._patterns) + 1, 0)
                self._patterns[index : index + 1] = [_Item(pattern.inner)] * starred
                break
        return len(self._patterns)

    def has(self, index: int) -> bool:
        """Whether to give the node this optional operand."""
        return self.allows(index) and (
            index in self.missing() or self.chance(0.85 if self.is_solved else 0.6)
        )

    def allows(self, index: int) -> bool:
        """Whether the pattern and the schema have a place for this operand."""
        pattern = self._pattern(index)
        omitted = pattern is None or (isinstance(pattern, Literal) and pattern.value is None)
        return not omitted and (self._schema is None or index < self._schema.max_input)

    def operand(
        self,
        index: int,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        *,
        between: tuple[float, float] = (-math.inf, math.inf),
        nonzero: bool = False,
        weight: bool = False,
    ) -> Operand:
        """Grow an operand. By default it has the result's shape, and the type that the schema implies.

        `between` and `nonzero` bound its values, and a `weight` is usually a constant.
        """
        sizes = self.shape() if shape is None else tuple(map(int, shape))
        dtype = self.dtype(index) if dtype is None else np.dtype(dtype)
        trained = weight and bool(_LAYERS.search(self.op.name))
        factor = trained or self.op.name in ("Div", "Mod", "Mul", "PRelu", "Pow", "RealDiv")
        return self.grow(index, Wish(dtype, sizes, None, Domain(*between, nonzero), weight, trained, factor))

    def parameter(self, index: int, contents: ArrayLike, dtype: DTypeLike = np.int64) -> Array:
        """An operand whose values must be just these, such as a shape. Gives the values that it got."""
        array = np.asarray(contents, dtype)
        const = self.grow(index, Wish(array.dtype, array.shape, array)).value.const
        return array if const is None else const.numpy()

    def grow(self, index: int, wish: Wish) -> Operand:
        pattern = self._pattern(index)
        if pattern is None:
            raise DeadEnd
        grow = self.grower.grow_apart if isinstance(pattern, Each | _Item) else self.grower.grow
        self.operands[index] = grow(pattern, wish, f"{self._place}.{index}")
        return self.operands[index]

    def given(self, index: int) -> Array | None:
        """The contents of an operand that the pattern spells out, or that an earlier capture settled."""
        pattern = self._pattern(index)
        return None if pattern is None else self.grower.settled_contents(pattern)

    def hardest_first(self, indices: Sequence[int]) -> list[int]:
        """The order in which to grow operands, so that the free ones can adapt to the others."""
        return sorted(indices, key=lambda index: -self.grower.rigidity(self._patterns[index]))

    def possible(self, index: int) -> signatures.Dtypes:
        """The types that the pattern lets an operand have."""
        pattern = self._pattern(index)
        return signatures.ALL if pattern is None else self.grower.possible(pattern)

    def dtype(self, index: int) -> np.dtype[Any]:
        """A type for an operand that suits the schema, the other operands and the patterns below."""
        count = max(len(self._patterns), index + 1, *(known + 1 for known in self.operands))
        siblings = signatures.siblings(self.op, self.opset, index, count)
        if grown := [self.operands[x] for x in siblings if x in self.operands]:
            return grown[0].dtype
        allowed = signatures.accepted(self.op, self.opset, index)
        for sibling in siblings:
            allowed = signatures.common(allowed, self.possible(sibling)) or allowed
        self.require(allowed)
        wanted = self.wanted.dtype
        if wanted is not None and wanted in allowed and signatures.gives_its_type(self.op, self.opset, index):
            return wanted
        return self.grower.usual_dtype(allowed, self)

    def missing(self) -> list[int]:
        """The operands that the pattern demands and the generator has not grown."""
        demanded = (i for i, pattern in enumerate(self._patterns) if not signatures.is_optional(pattern))
        return [index for index in demanded if index not in self.operands]

    def _pattern(self, index: int) -> Pattern | None:
        star = next((x for x in self._patterns[: index + 1] if isinstance(x, Each)), None)
        return star or (self._patterns[index] if index < len(self._patterns) else None)

    # Attributes

    def knows(self, name: str) -> bool:
        """Whether the operator has this attribute in the model's opset."""
        return self._schema is None or name in self._schema.attributes

    def fixed(self, name: str) -> Any:
        """The attribute's value if the pattern spells it out, or an earlier capture settled it."""
        wanted = self.call.attributes.get(name)
        given = self.grower.bindings.get(wanted.name) if isinstance(wanted, Capture) else wanted
        return self.grower.solution.attributes.get(self._place, {}).get(name) if given is None else given

    def is_free(self, name: str) -> bool:
        """Whether the pattern lets the attribute be anything."""
        mentioned = name in self.call.attributes or self.call.other_attributes is not None
        return mentioned and self.knows(name) and self.fixed(name) is None

    def attribute(self, name: str, options: Sequence[Any]) -> Any:
        """Set the attribute to one of the options, as far as the pattern allows, and give its value.

        The option None leaves it out, and gives its default.
        """
        default = attribute_defaults(self.op, self.grower.model.opsets).get(name)
        required = self._schema is not None and self.knows(name) and self._schema.attributes[name].required
        if (
            name not in self.attrs
            and self.knows(name)
            and (settled := self.fixed(name)) not in (None, default)
        ):
            self.attrs[name] = settled
        if name in self.attrs or not (self.is_free(name) or required):
            return self.attrs.get(name, default)
        self.require(options)
        earlier = [x for x in self.grower.attributes.get(name, ()) if x in options]
        chosen = self.choose(earlier if earlier and self.chance(self.grower.alike) else options)
        if chosen is not None:
            self.attrs[name] = chosen
            self.grower.attributes.setdefault(name, []).append(chosen)
        return default if chosen is None else chosen

    def integers(self, name: str, index: int, values: Sequence[int]) -> list[int]:
        """A list that older opsets hold as the attribute `name`, and newer ones as an operand."""
        if self.knows(name):
            return list(self.attribute(name, [list(values)]) or ())
        self.grower.attributes.setdefault(name, []).append(list(values))
        return [int(x) for x in self.parameter(index, values).ravel()]


class _Item(Wrapper):
    """One of the operands that a star stands for."""
