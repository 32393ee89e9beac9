"""Growing a model backwards from a pattern: each operator's generator asks for its operands.

Every leaf starts as a constant, so that all shapes are known. Some become inputs at the end.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphq.dialects import Trait, attribute, has_trait
from graphq.ir import Array, Model, Node, Op, Port, Value
from graphq.ir.cloning import clone_graph
from graphq.ir.types import is_float
from graphq.numerics import QParams
from graphq.rewrite.guards import Guard, HasDtype, HasRank, HasShape, IsConstant, Size
from graphq.rewrite.patterns import (
    Approximate,
    Call,
    Capture,
    Either,
    Guarded,
    Literal,
    Named,
    Pattern,
    Quantizer,
    Wrapper,
    v,
)
from graphq.runtime import CannotRun, open_session
from graphq.testing import signatures
from graphq.testing.choices import Chooser, Record
from graphq.testing.contents import Domain, draw_constant, satisfying
from graphq.testing.generators import generator_for
from graphq.testing.hints import Hints
from graphq.testing.site import GENERATORS, DeadEnd, Operand, Site, Wish, any_node

_RETRIES_A_NODE = 3
_RETRIES_A_PATTERN = 12
_LARGEST_TENSOR = 4096

_FAVOURITES = signatures.dtypes("float32 " * 7 + "float16 float64 int32 int64 int32")
_GRID_OPERANDS = (v._.constant(), v._.constant().optional())


class Grower:
    """Adds to one model the nodes that match patterns. Captures are shared until `forget` is called."""

    def __init__(self, model: Model, record: Record, hints: Hints) -> None:
        self.model, self.graph, self.record, self.hints = model, model.graph, record, hints
        self.opset = model.opsets.get("", 0)
        choices = Chooser(record, "style")
        self.favourite = choices.choose(_FAVOURITES if model.format == "onnx" else _FAVOURITES[:1])
        self.alike = choices.choose((0.9, 0.5, 0.5, 0.15))
        """How often a draw repeats an earlier one. Guards mostly ask for things to be equal."""
        self.inputs: dict[Value, Domain | None] = {}
        """The leaves that will be fed: anything in a domain or, with None, what they hold now."""
        self.attributes: dict[str, list[Any]] = {}
        self.grids: list[QParams] = []
        self.lacking: dict[Node, str] = {}
        """Nodes without an attribute that the pattern captures, and that has no default."""
        self._leaves: list[Operand] = []
        named = (Op("" if model.format == "onnx" else "tf", word) for word in hints.words)
        self._named_ops = [
            x for x in named if x in GENERATORS and signatures.expressible(any_node(x), self.opset)
        ]
        self.forget()

    def forget(self) -> None:
        """Start on another pattern."""
        self.bindings: dict[str, Any] = {}
        self._nodes: dict[Pattern, Node] = {}
        self._retries = _RETRIES_A_PATTERN

    def grow(self, pattern: Pattern, wish: Wish, place: str, guards: tuple[Guard, ...] = ()) -> Operand:
        choices = Chooser(self.record, f"{place}:{len(guards)}{type(pattern).__name__}")
        if isinstance(pattern, Capture | Named) and isinstance(
            bound := self.bindings.get(pattern.name), Operand
        ):
            if any(isinstance(guard, IsConstant) for guard in guards):
                self.inputs.pop(bound.value, None)
            return bound
        if isinstance(pattern, Guarded):
            wish = _obeying(pattern.guard, wish, choices, self.bindings)
            return self.grow(pattern.inner, wish, place, (*guards, pattern.guard))
        if isinstance(pattern, Either):
            usable = [x for x in pattern.alternatives if signatures.expressible(x, self.opset)]
            return self.grow(choices.choose(usable or pattern.alternatives), wish, f"{place}|", guards)
        if isinstance(pattern, Wrapper):
            grown = self.grow(pattern.inner, wish, place, guards)
        elif isinstance(pattern, Call | Quantizer):
            grown = self._result(pattern, wish, place, choices)
        elif isinstance(pattern, Literal):
            if pattern.value is None:
                raise DeadEnd
            contents = pattern.value
            if isinstance(pattern, Approximate) and is_float(wish.dtype or np.dtype(np.float32)):
                contents = np.asarray(contents + choices.choose((0, 0.9, -0.9)) * pattern.margin)
            grown = self._store(contents.astype(wish.dtype or np.float32), "c")
        elif (
            self._named_ops
            and not guards
            and wish.contents is None
            and "+" not in place
            and choices.chance(0.3)
        ):
            # The rule's function may look past its pattern, for an operator that it names.
            grown = self.grow_apart(any_node(choices.choose(self._named_ops)), wish, f"{place}+")
        else:
            assert isinstance(pattern, Capture)
            grown = self._leaf(pattern.name.strip("_") or "c", wish, guards, choices)
        if isinstance(pattern, Capture | Named) and pattern.name != "_":
            self.bindings[pattern.name] = grown
        return grown

    def grow_apart(self, pattern: Pattern, wish: Wish, place: str) -> Operand:
        """One of the operands behind a star, whose captures are its own."""
        outer = self.bindings, self._nodes
        self.bindings, self._nodes = {}, {}
        try:
            return self.grow(pattern, wish, place)
        finally:
            self.bindings, self._nodes = outer

    # What generators may ask about a pattern

    def possible(self, pattern: Pattern) -> signatures.Dtypes:
        bound = self._bound(pattern)
        return (bound.dtype,) if bound else signatures.possible(pattern, self.opset)

    def usual_dtype(self, allowed: signatures.Dtypes, choices: Chooser) -> np.dtype[Any]:
        for dtype in (self.favourite, signatures.FLOATS[0]):
            if dtype in allowed:
                return dtype
        return choices.choose(allowed)

    def settled_contents(self, pattern: Pattern) -> Array | None:
        if (bound := self._bound(pattern)) and bound.value.const is not None:
            return bound.value.numpy()
        if isinstance(pattern, Wrapper):
            return self.settled_contents(pattern.inner)
        return pattern.value if isinstance(pattern, Literal) else None

    def rigidity(self, pattern: Pattern) -> float:
        """How little a pattern can adapt to a wish."""
        if self._bound(pattern):
            return math.inf
        return isinstance(pattern, Call | Quantizer) + max(map(self.rigidity, pattern.parts), default=0)

    def _bound(self, pattern: Pattern) -> Operand | None:
        if isinstance(pattern, Capture | Named) and isinstance(
            bound := self.bindings.get(pattern.name), Operand
        ):
            return bound
        return self._bound(pattern.inner) if isinstance(pattern, Wrapper) else None

    # Leaves

    def _leaf(self, name: str, wish: Wish, guards: tuple[Guard, ...], choices: Chooser) -> Operand:
        constant = [guard for guard in guards if isinstance(guard, IsConstant)]
        tests = [guard.test for guard in constant if guard.test]
        if wish.contents is not None:
            leaf = self._store(satisfying(choices, wish.contents, tests, self.hints.numbers), name)
            if not constant and choices.chance(0.05):
                self.inputs[leaf.value] = None
            return leaf
        assert wish.dtype is not None and wish.shape is not None
        if math.prod(wish.shape) > _LARGEST_TENSOR:
            raise DeadEnd
        fed = not constant and not choices.chance(0.75 if wish.weight else 0.35 if self.inputs else 0.1)
        kin = [x for x in self._leaves if (x.dtype, x.shape) == wish[:2] and (x.value in self.inputs) == fed]
        if kin and wish.domain == Domain() and choices.chance(self.alike / (6 if fed else 3)):
            earlier = choices.choose(kin)
            if fed:
                return earlier
            contents = choices.choose(_related(earlier.value.numpy()))
        elif fed:
            contents = wish.domain.fit(np.ones(wish.shape), wish.dtype)
        else:
            contents = draw_constant(choices, wish.dtype, wish.shape, wish.domain, self.hints.numbers)
        leaf = self._store(satisfying(choices, contents, tests, self.hints.numbers), name)
        self._leaves.append(leaf)
        if fed:
            self.inputs[leaf.value] = wish.domain
        return leaf

    def _store(self, contents: Array, name: str) -> Operand:
        return Operand(self.model.graph.constant(contents, name), contents.dtype, contents.shape)

    # Nodes

    def _result(self, pattern: Call | Quantizer, wish: Wish, place: str, choices: Chooser) -> Operand:
        """A part that the pattern holds twice is mostly one node, as are two results of one call."""
        whole, index = (None, 0) if isinstance(pattern, Quantizer) else (pattern.whole, pattern.index or 0)
        node = self._nodes.get(key := whole or pattern)
        if node is None or index >= len(node.outputs) or (whole is None and choices.chance(0.1)):
            node = self._nodes[key] = self._retrying(lambda: self._node(pattern, wish, place))
        return operand_of(node.outputs[index])

    def _retrying(self, attempt: Callable[[], Node]) -> Node:
        before = dict(self.bindings), dict(self._nodes)
        for _ in range(_RETRIES_A_NODE):
            with contextlib.suppress(DeadEnd):
                return attempt()
            self.bindings, self._nodes = dict(before[0]), dict(before[1])
            self._retries -= 1
            if self._retries <= 0:
                break
        raise DeadEnd

    def _node(self, pattern: Call | Quantizer, wish: Wish, place: str) -> Node:
        call = pattern
        if isinstance(call, Quantizer):
            call = Call(call.op, (call.operand, *_GRID_OPERANDS), other_attributes=call.grid)
        site = Site(self, call, wish, place)
        generator_for(call.op)(site)
        for index in site.missing():
            site.operand(index, ())
        grown = site.operands
        inputs = [grown[i].value if i in grown else None for i in range(max(grown, default=-1) + 1)]
        if len(inputs) == 2 and has_trait(call.op, Trait.COMMUTATIVE) and site.chance(0.3):
            inputs.reverse()
        node = self.graph.add(call.op, inputs, site.attrs, max(site.results, (call.index or 0) + 1))
        self._settle_types(node)
        for name, wanted in call.attributes.items():
            if isinstance(wanted, Capture) and wanted.name != "_":
                found = self.bindings[wanted.name] = attribute(node, name)
                if found is None and name != "perm":  # the matcher works that one out
                    self.lacking[node] = name
        return node

    def _settle_types(self, node: Node) -> None:
        """Running the node tells what inference cannot: of a custom operator, or of a computed shape."""
        if not all(map(_is_concrete, node.outputs)):
            known = signatures.schema_of(node.op, self.opset) is not None
            if (known and node.output.dtype is None) or self.graph is not self.model.graph:
                raise DeadEnd
            twins: dict[Value, Value] = {}
            trial = Model(clone_graph(self.graph, self.graph.context.copy(), twins), self.model.format)
            trial.graph.set_outputs([twins[x] for x in node.outputs], [Port(x.name) for x in node.outputs])
            trial.graph.sweep(twins.values(), lambda _: True)
            try:
                results = open_session(trial, optimize=False, threads=1).run({})
            except CannotRun:
                raise DeadEnd from None
            for value, result in zip(node.outputs, map(np.asarray, results.values()), strict=True):
                value.declared = value.declared._replace(dtype=result.dtype, shape=result.shape)
                value.forget_type()
        if not all(0 < operand_of(value).size <= _LARGEST_TENSOR for value in node.outputs):
            raise DeadEnd


def operand_of(value: Value) -> Operand:
    if value.dtype is None or not _is_concrete(value):
        raise DeadEnd
    return Operand(value, value.dtype, tuple(int(dim or 0) for dim in value.shape or ()))


def _is_concrete(value: Value) -> bool:
    shape = value.shape
    return value.dtype is not None and shape is not None and all(isinstance(dim, int) for dim in shape)


def _related(contents: Array) -> list[Array]:
    """The same constant, or one that undoes it."""
    if contents.dtype.kind != "f" or (np.abs(contents) < 0.01).any():
        return [contents]
    return [contents, contents, np.asarray(0 - contents), np.asarray(1 / contents)]


def _obeying(guard: Guard, wish: Wish, choices: Chooser, bindings: dict[str, Any]) -> Wish:
    if isinstance(guard, HasDtype) and (wish.dtype is None or wish.dtype not in guard.dtypes):
        dtype = choices.choose(guard.dtypes)
        return wish._replace(
            dtype=dtype, contents=None if wish.contents is None else wish.contents.astype(dtype)
        )
    if wish.contents is not None or not isinstance(guard, HasRank | HasShape):
        return wish
    sizes = wish.shape or ()
    if isinstance(guard, HasShape):
        fewest = sum(not (isinstance(dim, Size) and dim.many) for dim in guard.dims)
        ranks = tuple(rank for rank in range(fewest, fewest + 3) if guard.fixed(rank) is not None)
    else:
        ranks = guard.ranks
    rank = len(sizes) if len(sizes) in ranks else choices.choose(ranks)
    # The trailing sizes are kept, since they are the ones that broadcast.
    padded = (
        *(choices.choose((1, 2, 3)) for _ in range(len(sizes), rank)),
        *sizes[max(len(sizes) - rank, 0) :],
    )
    if isinstance(guard, HasRank):
        return wish._replace(shape=padded)
    shape: list[int] = []
    size: Any
    for dim, size in zip(guard.dims, guard.align(padded) or (), strict=True):
        if isinstance(dim, Size) and dim.name != "_":
            size = bindings.setdefault(dim.name, size)
        shape += size if isinstance(size, tuple) else [dim if isinstance(dim, int) else size]
    return wish._replace(shape=tuple(shape))
