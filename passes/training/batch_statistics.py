"""A batch norm that uses each batch's statistics: finding its parts, and its moving statistics."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphq.dialects import attribute
from graphq.ir import Node, Value
from graphq.passes.training.layers import ADDS, FUSED_BATCH_NORMS, before_reads, is_normalizing, other_operand
from graphq.passes.training.quantizers import is_one_of
from graphq.passes.training.scopes import Input, Scope

_OVERWRITES = "Assign", "AssignVariableOp"
_UPDATES = (*_OVERWRITES, "AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp")
_AVERAGING = (*ADDS, "Identity", "Mul", "RealDiv", "StopGradient", "Sub")


@dataclass(frozen=True)
class BatchNorm:
    """Either a FusedBatchNorm in training mode, or x * scale + (offset - mean * scale) spelt out."""

    last: Node
    gain: Value | None
    offset: Value | None
    epsilon: Input
    mean: Value
    variance: Value
    updates: tuple[Node, Node]
    """What assigns the moving mean, and the moving variance."""

    @staticmethod
    def of(x: Value) -> BatchNorm | None:
        """The one that normalizes `x`, if it keeps moving statistics."""
        for node in x.users:
            is_fused = is_one_of(node, *FUSED_BATCH_NORMS) and attribute(node, "is_training")
            if is_fused and node.input(0) is x and not any(map(x.graph.is_used, node.outputs[3:])):
                mean, variance = node.outputs[1:3]
                updates = _updates(mean, variance, node)
                parts = node.input(1), node.input(2), attribute(node, "epsilon")
                return updates and BatchNorm(node, *parts, mean, variance, updates)
            if is_one_of(node, "Mul") and is_normalizing(scale := other_operand(node, x)):
                return _spelt_out(node, scale)
        return None

    def moments(self, scope: Scope, x: Value, axes: list[int]) -> tuple[Value, Value]:
        """The batch's mean and variance. A FusedBatchNorm's have no gradient, so they are computed anew."""
        if not is_one_of(self.last, *FUSED_BATCH_NORMS):
            return self.mean, self.variance
        over = np.array(axes, np.int32)
        centre = scope.add("Mean", x, over, keep_dims=True)
        mean = scope.add("Reshape", centre, np.array([-1], np.int32), name="mean")
        variance = scope.add("Mean", scope.add("SquaredDifference", x, centre), over, name="variance")

        count = scope.add("RealDiv", _size(scope, x), _size(scope, mean))
        bessel = scope.add("RealDiv", count, scope.add("Maximum", scope.add("Sub", count, 1), 1))
        share = attribute(self.last, "exponential_avg_factor")
        for index, result in enumerate([mean, scope.add("Mul", variance, bessel)], 1):
            if share != 1:
                kept = scope.add("Mul", self.last.input(index + 2), 1 - share)
                result = scope.add("Add", kept, scope.add("Mul", result, share))
            scope.graph.replace(self.last.outputs[index], result)
        return mean, variance

    def moving_statistics(self, scope: Scope, frozen: Value | None) -> list[Value]:
        """The moving mean and variance, which stop changing once `frozen` is true."""
        statistics = []
        for update in self.updates:
            if update.op.name.endswith("VariableOp"):
                current = scope.add("ReadVariableOp", update.input(0), dtype=np.dtype(np.float32))
            else:
                current = scope.add("Identity", update.input(0))
            if frozen is not None:
                idle = current if is_one_of(update, *_OVERWRITES) else scope.add("ZerosLike", update.input(1))
                scope.graph.set_input(update, 1, scope.add("Select", frozen, idle, update.input(1)))
            statistics.append(current)
        return statistics


def _size(scope: Scope, x: Value) -> Value:
    return scope.add("Cast", scope.add("Size", x, out_type=np.dtype(np.int64)), DstT=np.dtype(np.float32))


def _spelt_out(scaling: Node, scale: Value) -> BatchNorm | None:
    factors = _operands(scale, "Mul") or [scale]
    inverse = next(x for x in factors if is_one_of(x.producer, "Rsqrt"))
    gain = next((x for x in factors if x is not inverse), None)
    terms, last = _operands(_operands(inverse, "Rsqrt")[0], *ADDS), scaling.output.sole_user
    if not terms or last is None or not is_one_of(last, *ADDS):
        return None
    variance, epsilon = sorted(terms, key=lambda x: x.const is not None)
    shift = other_operand(last, scaling.output)
    offset, centre = _operands(shift, "Sub") or (None, shift)
    means = [x for x in _operands(centre, "Mul") if x is not scale]
    if offset is None and len(means) == 1:  # then it is -mean * scale
        means = _operands(means[0], "Neg")
    if len(means) != 1 or scale not in _operands(centre, "Mul"):
        return None
    # Where the updates are forced, the batch norm reads copies of the moments that wait for them.
    updates = _updates(before_reads(means[0]), before_reads(variance), last)
    return updates and BatchNorm(last, gain, offset, epsilon, means[0], variance, updates)


def _operands(value: Value, *ops: str) -> list[Value]:
    return value.producer.dependencies if value.producer and is_one_of(value.producer, *ops) else []


def _updates(mean: Value, variance: Value, norm: Node) -> tuple[Node, Node] | None:
    match _updates_from(mean, norm), _updates_from(variance, norm):
        # A debiased average first goes into a variable `biased`, which is not the moving statistic.
        case [first], [second] if first is not second and not first.input(0).name.endswith("/biased"):
            return first, second
    return None


def _updates_from(statistic: Value, norm: Node) -> list[Node]:
    reached, pending = set[Node](), [statistic]
    while pending:
        for user in pending.pop().users:
            if user is not norm and user not in reached:
                reached.add(user)
                pending += user.outputs if is_one_of(user, *_AVERAGING) else ()
    return [node for node in reached if is_one_of(node, *_UPDATES)]
