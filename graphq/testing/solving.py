"""Solving a pattern for shapes that suit all its nodes at once.

Drawing each node's shapes by itself almost never satisfies a large pattern, in which far-apart branches
must agree. Here every axis is a variable, each operator equates some or makes one the product of two,
and only what stays free is drawn. Below an operator with no known relation, generators draw as usual.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.ir import Op
from graphq.rewrite.guards import HasRank, HasShape, IsConstant, Size
from graphq.rewrite.patterns import (
    Call,
    Capture,
    Each,
    Either,
    Guarded,
    Literal,
    Named,
    Pattern,
    Quantizer,
    Wrapper,
    guards_on,
    heads,
)
from graphq.testing import signatures
from graphq.testing.axes import Axes, Axis, fresh, product_of
from graphq.testing.choices import Chooser, DeadEnd, Record
from graphq.testing.hints import Hints
from graphq.testing.signatures import parts_of

_KEEP_THE_SHAPE = {
    "Cast", "CastLike", "Clip", "CumSum", "DequantizeLinear", "Dropout", "Hardmax", "LayerNormalization",
    "LogSoftmax", "LpNormalization", "QuantizeLinear", "RMSNormalization", "Softmax", "Trilu",
}  # fmt: skip
"""That of their first operand."""

_HEAD_SWAPS = {4: ([0, 2, 1, 3], [0, 2, 1, 3], [0, 2, 3, 1], [0, 1, 3, 2]), 3: ([0, 2, 1], [1, 0, 2])}


@dataclass
class Solution:
    """The solved shapes, by the grower's name for each place in the pattern."""

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    alternatives: dict[str, Pattern] = field(default_factory=dict)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    factors: dict[str, float] = field(default_factory=dict)
    """Scalars that depend on a size, as the scale of attention scores does."""


class Solver:
    def __init__(self, record: Record, opset: int, hints: Hints, results: dict[Call, int]) -> None:
        self._record, self._opset, self._hints, self._results = record, opset, hints, results
        self._solution = Solution()
        self._placed: dict[str, Axes] = {}
        self._known: dict[object, Axes] = {}
        """Those of each capture, shape variable and node that has been met."""
        self._ranks: dict[str, int] = {}
        self._depths: list[Axis] = []
        self._widths: list[Axis] = []
        """The axes that a Reshape splits or merges. A network mostly splits all of them alike."""
        self._exponents: dict[str, float] = {}

    def solve(
        self, roots: dict[str, Pattern], parts: Sequence[Pattern], draw: Callable[[Chooser], int]
    ) -> Solution:
        for part in parts:
            if isinstance(part, Guarded) and (rank := self._rank(part, "")) is not None:
                self._ranks.update(
                    {x.name: rank for x in heads(part) if isinstance(x, Capture) and x.captures}
                )
        choices = Chooser(self._record, "solution")
        guards = [x.guard for x in parts if isinstance(x, Guarded) and isinstance(x.guard, HasRank)]
        ranks = [n for n in (3, 4, 3, 4, 2) if all(n in x.ranks or len(x.ranks) == 1 for x in guards)]
        usual = self._record.focus.rank or choices.choose(ranks or (3, 4, 2))
        for place, root in roots.items():
            merges = any(isinstance(x, Call) and x.op.name == "Reshape" for x in heads(root))
            self._visit(root, place, fresh(self._rank_or(3 if merges else usual, root, place)))
        for width in self._widths if not choices.chance(0.2) else ():
            width.equate(self._widths[0])
        every = [axis for axes in self._placed.values() for axis in axes]
        for axis in every:
            axis.share_out(choices)
        for place, axes in self._placed.items():
            self._solution.shapes[place] = tuple(axis.settle(lambda: draw(choices)) for axis in axes)
        if self._depths and choices.chance(0.7):
            depth = choices.choose(self._depths).settle(lambda: 1) ** (1 / max(len(self._exponents), 1))
            self._solution.factors = {place: depth**x for place, x in self._exponents.items()}
        return self._solution

    def _pick(self, pattern: Either, place: str) -> Pattern:
        if (picked := self._solution.alternatives.get(place)) not in pattern.alternatives:
            usable = [x for x in pattern.alternatives if signatures.expressible(x, self._opset)]
            picked = self._solution.alternatives[place] = Chooser(self._record, f"{place}?").choose(usable)
        assert picked is not None
        return picked

    def _rank_or(self, default: int, pattern: Pattern, place: str) -> int:
        rank = self._rank(pattern, place)
        return default if rank is None else rank

    def _rank(self, pattern: Pattern, place: str) -> int | None:
        """The rank that the pattern demands, if any. Without a place, alternatives are not looked into."""
        if isinstance(pattern, Guarded) and isinstance(guard := pattern.guard, HasRank | HasShape):
            ranks = (
                guard.ranks
                if isinstance(guard, HasRank)
                else [n for n in range(8) if guard.fixed(n) is not None]
            )
            if len(ranks) == 1:
                return ranks[0]
        if isinstance(pattern, Wrapper):
            return self._rank(pattern.inner, place)
        if isinstance(pattern, Capture):
            return (
                len(self._known[pattern.name])
                if pattern.name in self._known
                else self._ranks.get(pattern.name)
            )
        if isinstance(pattern, Literal):
            return None if pattern.value is None else pattern.value.ndim
        if isinstance(pattern, Either):
            return self._rank(self._pick(pattern, place), f"{place}|") if place else None
        assert isinstance(pattern, Call | Quantizer)
        if isinstance(pattern, Call) and isinstance(perm := pattern.attributes.get("perm"), list | tuple):
            return len(perm)
        operands, name = _operands(pattern), pattern.op.name
        if name == "Reshape":
            return None if (target := _target(pattern)) is None else len(target)
        if name in ("Gemm", "Flatten"):
            return 2
        if name in ("MatMul", "Concat") or _broadcasts(pattern.op):
            free = ((x, place and f"{place}.{i}") for i, x in enumerate(operands) if not _is_constant(x))
            return max(
                (n for x, at in free if (n := self._rank(x, at)) and n > 2 * (name == "MatMul")), default=None
            )
        same = name in ("Transpose", "Split", "Slice", *_KEEP_THE_SHAPE)
        return self._rank(operands[0], place and f"{place}.0") if same and operands else None

    def _visit(self, pattern: Pattern, place: str, axes: Axes, *, broadcast: bool = False) -> None:
        """With `broadcast`, an axis may also be 1 where the reader's is not."""
        if isinstance(pattern, Guarded) and isinstance(pattern.guard, HasShape):
            axes = self._obey(pattern.guard, axes, broadcast)
        self._placed[place] = axes
        if isinstance(pattern, Capture | Named) and pattern.name != "_":
            self._is_met(pattern.name, axes)
        if isinstance(pattern, Wrapper):
            self._visit(pattern.inner, place, axes, broadcast=broadcast)
        elif isinstance(pattern, Either):
            self._visit(self._pick(pattern, place), f"{place}|", axes, broadcast=broadcast)
        elif isinstance(pattern, Call | Quantizer):
            node = (pattern.whole or pattern) if isinstance(pattern, Call) else pattern
            met = self._is_met(node, axes)
            wanted = self._operand_axes(pattern, place, self._known[node] if met else axes)
            for index, (operand, its_axes) in enumerate(zip(_operands(pattern), wanted, strict=False)):
                self._visit(operand, f"{place}.{index}", its_axes, broadcast=_broadcasts(pattern.op))

    def _is_met(self, key: object, axes: Axes) -> bool:
        met = key in self._known
        for first, second in zip(self._known.setdefault(key, axes)[::-1], axes[::-1], strict=False):
            first.equate(second)
        return met

    def _obey(self, guard: HasShape, axes: Axes, broadcast: bool) -> Axes:
        obeyed: list[Axis] = []
        aligned: Any = guard.align(axes)  # type: ignore[arg-type]
        if aligned is None:
            raise DeadEnd
        for dim, found in zip(guard.dims, aligned, strict=True):
            run = found if isinstance(found, tuple) else (Axis(1) if broadcast and dim == 1 else found,)
            if isinstance(dim, int):
                run[0].equate(Axis(dim))
            elif isinstance(dim, Size) and dim.name != "_":
                self._is_met(dim, run)
            obeyed += run
        return tuple(obeyed)

    def _operand_axes(self, node: Call | Quantizer, place: str, axes: Axes) -> Sequence[Axes]:
        """The axes of the first operands, given the result's."""
        name, operands, choices = node.op.name, _operands(node), Chooser(self._record, f"{place}=")
        if not operands or node.op.domain:
            return []
        if name in _KEEP_THE_SHAPE:
            return [axes]
        if _broadcasts(node.op):
            return [self._broadcast(node, i, f"{place}.{i}", axes, choices) for i in range(len(operands))]
        assert isinstance(node, Call)
        if name == "Reshape":
            return self._regrouped(node, place, axes, choices)
        if name.startswith("Reduce"):
            return [(*axes, Axis()) if node.attributes.get("keepdims") == 0 else axes]
        if name == "MatMul" and len(axes) >= 2 and len(operands) == 2:
            depth = Axis()
            weighs = any(x.op.name == "Softmax" for x in parts_of(operands[:1]) if isinstance(x, Call))
            self._depths += [depth] * (not weighs and not _is_constant(operands[1]))
            usual = (
                2
                if _is_constant(operands[1]) or not (weighs or self._is_batched(operands, choices))
                else len(axes)
            )
            left, right = (
                self._rank_or(n, operands[i], f"{place}.{i}") for i, n in enumerate((len(axes), usual))
            )
            return [_last((*axes[:-1], depth), left), _last((*axes[:-2], depth, axes[-1]), right)]
        if name == "Transpose":
            return [tuple(axes[i] for i in np.argsort(self._permutation(node, place, len(axes), choices)))]
        if name in ("Concat", "Slice", "Split") and axes:
            return self._cut_or_joined(node, axes)
        return []

    def _is_batched(self, factors: Sequence[Pattern], choices: Chooser) -> bool:
        """A bare capture on the right is as likely a weight as another activation."""
        return bool(factors[1].parts) or choices.chance(0.5)

    def _broadcast(
        self, node: Call | Quantizer, index: int, place: str, axes: Axes, choices: Chooser
    ) -> Axes:
        operand = _operands(node)[index]
        if _is_constant(operand):
            if node.op.name in ("Div", "Mul") and not isinstance(operand, Literal):
                self._exponents[place] = 0.5 if node.op.name == "Div" else -0.5
            usual = choices.choose((1, 1, 0) if node.op.name in ("Add", "Sub") else (0, 0, 0, 1))
            return _last(axes, self._rank_or(min(usual, len(axes)), operand, place))
        head, own = heads(operand)[0], _last(axes, self._rank_or(len(axes), operand, place))
        is_new = isinstance(head, Capture) and head.name not in self._known and not guards_on(operand)
        if (
            is_new and len(own) == 4 and len(_operands(node)) > 1 and choices.chance(0.5)
        ):  # as a mask has them
            return own[0], Axis(1), choices.choose((Axis(1), own[2])), own[3]
        return own

    def _regrouped(self, node: Call, place: str, axes: Axes, choices: Chooser) -> list[Axes]:
        for axis, size in zip(axes, _target(node) or (), strict=False):
            axis.equate(Axis(size if size > 0 else None))
        usual = choices.choose((4, 4, 4, 2)) if len(axes) == 3 else 3
        rank = self._rank_or(usual, node.operands[0], f"{place}.0")
        at = min(rank, len(axes)) - 1 if {rank, len(axes)} != {2, 3} and not choices.chance(0.1) else 0
        if rank == len(axes) - 1 and rank:
            self._widths.append(product_of(axes[at], axes[at + 1]))
            return [(*axes[:at], self._widths[-1], *axes[at + 2 :])]
        if rank == len(axes) + 1 and axes:
            axes[at].equate(product_of(*(factors := fresh(2))))
            self._widths.append(axes[at])
            return [(*axes[:at], *factors, *axes[at + 1 :])]
        return [axes] if rank == len(axes) else []

    def _permutation(self, node: Call, place: str, rank: int, choices: Chooser) -> Sequence[int]:
        given = node.attributes.get("perm", node.other_attributes)
        if isinstance(given, list | tuple) or given is None:
            perm = list(given or range(rank)[::-1])
        else:
            hinted = [list(x) for x in self._hints.lists if sorted(x) == list(range(rank))]
            perm = choices.choose(hinted or _HEAD_SWAPS.get(rank) or [choices.shuffled(range(rank)[::-1])])
            self._solution.attributes[place] = {"perm": perm}
        if len(perm) != rank:
            raise DeadEnd
        return perm

    def _cut_or_joined(self, node: Call, axes: Axes) -> list[Axes]:
        """The operands' axes for a cut or join in equal parts, along the last axis or the pattern's."""
        given = node.attributes.get("axis")
        at = (given if isinstance(given, int) else -1) % len(axes)
        if node.op.name == "Concat":
            count = len(_operands(node))
            axes[at].equate(product_of(Axis(count), part := Axis()))
            return [(*axes[:at], part, *axes[at + 1 :])] * count
        count = max(self._results.get(node.whole or node, 0), 2)
        return [(*axes[:at], product_of(Axis(count), axes[at]), *axes[at + 1 :])]


def _operands(node: Call | Quantizer) -> Sequence[Pattern]:
    """The operand patterns before a star."""
    operands = node.operands if isinstance(node, Call) else (node.operand,)
    return operands[: next((i for i, x in enumerate(operands) if isinstance(x, Each)), None)]


def _broadcasts(op: Op) -> bool:
    return has_trait(op, Trait.ELEMENTWISE) and op.name not in _KEEP_THE_SHAPE


def _is_constant(pattern: Pattern) -> bool:
    return isinstance(pattern, Literal) or any(isinstance(x, IsConstant) for x in guards_on(pattern))


def _target(reshape: Call | Quantizer) -> list[int] | None:
    target = next(iter(_operands(reshape)[1:]), None)
    return target.value.ravel().tolist() if isinstance(target, Literal) and target.value is not None else None


def _last(axes: Axes, rank: int) -> Axes:
    return (*fresh(rank - len(axes)), *axes[max(len(axes) - rank, 0) :])
