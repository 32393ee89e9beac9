"""Growing a model backwards from a pattern: each operator's generator asks for its operands.

Every leaf starts as a constant, so that all shapes are known. Some become inputs at the end.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphq.dialects import Trait, attribute, has_trait
from graphq.ir import Array, Model, Node, Op, Port, Value
from graphq.ir.cloning import clone_graph
from graphq.ir.types import is_float
from graphq.numerics import NOTHING, Assumptions, QParams
from graphq.rewrite.guards import Guard, IsConstant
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
from graphq.runtime.hazards import HAVE_A_DOMAIN
from graphq.testing import signatures
from graphq.testing.choices import Chooser, DeadEnd, Record
from graphq.testing.contents import Domain
from graphq.testing.generators import generator_for
from graphq.testing.hints import Hints
from graphq.testing.leaves import Leaves, obeying
from graphq.testing.site import GENERATORS, Operand, Site, Wish, any_node
from graphq.testing.solving import Solution, Solver

_RETRIES_A_NODE = 3
_RETRIES_A_PATTERN = 12
_MAX_TENSOR_SIZE = 4096
"""Or, around a long axis, 64 times its size. Around an axis longer than this, 4 times."""
_SIZES = (1, 2, 3, 2, 3, 4)
_MAX_REPEATED_SIZE = 20

_FAVOURITES = signatures.dtypes("float32 " * 7 + "float16 float64 int32 int64 int32")
_QPARAMS_OPERANDS = (v._.constant(), v._.constant().optional())


class Grower:
    """Adds to one model the nodes that match patterns. Captures are shared until `forget` is called."""

    def __init__(self, model: Model, record: Record, hints: Hints, assumes: Assumptions = NOTHING) -> None:
        self.model, self.graph, self.record, self.hints = model, model.graph, record, hints
        self.opset, self.assumes = model.opsets.get("", 0), assumes
        choices = Chooser(record, "style")
        drawn = choices.choose(_FAVOURITES if model.format == "onnx" else _FAVOURITES[:1])
        self.favourite = drawn if record.focus.dtype is None else record.focus.dtype
        self.alike = choices.choose((0.9, 0.5, 0.5, 0.15))
        """How often a draw repeats an earlier one. Guards mostly ask for things to be equal."""
        self.inputs: dict[Value, Domain | None] = {}
        """The leaves that will be fed: anything in a domain or, with None, what they hold now."""
        self.attributes: dict[str, list[Any]] = {}
        self.used_qparams: list[QParams] = []
        self.lacking: dict[Node, str] = {}
        """Nodes without an attribute that the pattern captures, and that has no default."""
        self.solution = Solution()
        self.results: dict[Call, int] = {}
        """How many results of a node the patterns pick from."""
        self.leaves = Leaves(self)
        self._named: dict[str, Named] = {}
        longest = record.focus.size or 0
        self._sizes = _SIZES if longest <= _MAX_TENSOR_SIZE else _SIZES[:2]
        self.largest = max(_MAX_TENSOR_SIZE, longest * (64 if longest <= _MAX_TENSOR_SIZE else 4))
        self._places = itertools.count()
        self._focusing, self._focused_axes = Chooser(record, f"size {record.focus.size}"), 0
        named = (Op("" if model.format == "onnx" else "tf", word) for word in hints.words)
        usable = (x for x in named if x in GENERATORS and signatures.expressible(any_node(x), self.opset))
        self._named_ops = [
            x for x in usable if not (assumes.is_bounded or (assumes.finite and x.name in HAVE_A_DOMAIN))
        ]
        self.forget()

    def forget(self) -> None:
        """Start on another pattern."""
        self.bindings: dict[str, Any] = {}
        self._nodes: dict[Pattern, Node] = {}
        self._retries = _RETRIES_A_PATTERN

    def fresh_place(self) -> str:
        return f"root{next(self._places)}"

    def grow_all(self, patterns: Sequence[Pattern]) -> list[Value]:
        """The results of the nodes that match a rule's patterns. The larger those, the oftener solved."""
        roots, parts = {self.fresh_place(): pattern for pattern in patterns}, signatures.parts_of(patterns)
        self._named = {x.name: x for x in parts if isinstance(x, Named) and x.name not in x.inner.captures}
        calls = [part for part in parts if isinstance(part, Call)]
        for call in calls:
            if call.whole and call.index:
                self.results[call.whole] = max(self.results.get(call.whole, 0), call.index + 1)
        if Chooser(self.record, "solved").chance(min(0.1 * (len(calls) - 2), 0.9)) and self.opset:
            self.solution = Solver(self.record, self.opset, self.hints, self.results).solve(
                roots, parts, self.size
            )
            self.alike = max(self.alike, 0.9)
        grown = [self.grow(pattern, Wish(), place).value for place, pattern in roots.items()]
        return [x for root in grown for x in (root.producer.outputs if root.producer else [root])]

    def size(self, choices: Chooser) -> int:
        hinted, wanted = self.hints.sizes, self.record.focus.size
        size = choices.choose(hinted) if hinted and choices.chance(0.1) else choices.choose(self._sizes)
        if wanted is None or (self._focused_axes and wanted > _MAX_REPEATED_SIZE):
            return size
        if not self._focusing.chance(0.45):
            return size
        self._focused_axes += 1
        return wanted

    def grow(self, pattern: Pattern, wish: Wish, place: str, guards: tuple[Guard, ...] = ()) -> Operand:
        choices = Chooser(self.record, f"{place}:{len(guards)}{type(pattern).__name__}")
        if isinstance(pattern, Capture | Named) and isinstance(
            bound := self.bindings.get(pattern.name), Operand
        ):
            if any(isinstance(guard, IsConstant) for guard in guards):
                self.inputs.pop(bound.value, None)
            return bound
        if isinstance(pattern, Capture) and pattern.name in self._named:  # it is spelled out elsewhere
            return self.grow(self._named[pattern.name], wish, place, guards)
        if place in self.solution.shapes and wish.contents is None and not guards:
            wish = wish._replace(shape=self.solution.shapes[place])
        if place in self.solution.factors and is_float(wish.dtype) and wish.shape == ():
            wish = wish._replace(contents=np.array(self.solution.factors[place], wish.dtype))
        if isinstance(pattern, Guarded):
            wish = obeying(pattern.guard, wish, choices, self)
            return self.grow(pattern.inner, wish, place, (*guards, pattern.guard))
        if isinstance(pattern, Either):
            usable = [x for x in pattern.alternatives if signatures.expressible(x, self.opset)]
            solved = [x for x in usable if x is self.solution.alternatives.get(place)]
            return self.grow(
                choices.choose(solved or usable or pattern.alternatives), wish, f"{place}|", guards
            )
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
            grown = self.leaves.store(contents.astype(wish.dtype or np.float32), "c")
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
            grown = self.leaves.grow(pattern.name.strip("_") or "c", wish, guards, choices)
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
            call = Call(call.op, (call.operand, *_QPARAMS_OPERANDS), other_attributes=call.qparams)
        site = Site(self, call, wish, place)
        try:
            generator_for(call.op)(site)
        except (ArithmeticError, LookupError, ValueError):
            site.require(self.record.focus.size != 0)  # a generator need not expect empty axes
            raise
        for index in site.missing():
            site.operand(index, ())
        for name in call.attributes:  # an operand may have settled a capture that the node shares
            if site.fixed(name) is not None:
                site.attribute(name, [])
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
        if any(value.dtype is None or _sizes(value) is None for value in node.outputs):
            known = signatures.schema_of(node.op, self.opset) is not None
            if (known and node.output.dtype is None) or self.graph is not self.model.graph:
                raise DeadEnd
            value_map: dict[Value, Value] = {}
            trial = Model(clone_graph(self.graph, self.graph.context.copy(), value_map), self.model.format)
            trial.graph.set_outputs(
                [value_map[x] for x in node.outputs], [Port(x.name) for x in node.outputs]
            )
            trial.graph.sweep(value_map.values(), lambda _: True)
            try:
                results = open_session(trial, optimize=False, threads=1).run({})
            except CannotRun:
                raise DeadEnd from None
            for value, result in zip(node.outputs, map(np.asarray, results.values()), strict=True):
                value.declared = value.declared._replace(dtype=result.dtype, shape=result.shape)
                value.forget_type()
        least = self.record.focus.size != 0
        if not all(least <= operand_of(value).size <= self.largest for value in node.outputs):
            raise DeadEnd


def operand_of(value: Value) -> Operand:
    if value.dtype is None or (shape := _sizes(value)) is None:
        raise DeadEnd
    return Operand(value, value.dtype, shape)


def _sizes(value: Value) -> tuple[int, ...] | None:
    """The value's sizes, as inferred or, where they depend on the data, as a run has shown them."""
    for shape in (value.shape, value.declared.shape):
        if shape is not None and all(isinstance(dim, int) for dim in shape):
            return tuple(int(dim or 0) for dim in shape)
    return None
