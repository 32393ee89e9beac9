"""Freezing leaves weights and biases behind reads and arithmetic, where no rule sees that they are stored."""

import math

import numpy as np

from graphq.dialects.tf import DOMAIN
from graphq.ir import Model, Node, Value
from graphq.numerics import ROUNDING
from graphq.pipeline import Pass
from graphq.runtime.tf.arrays import KERNELS

_ARITHMETIC = ("Add", "AddV2", "Mul", "RealDiv", "Reshape", "Rsqrt", "Sqrt", "Squeeze", "Sub")


class FoldParameters(Pass):
    """Store what is computed from float constants alone, unless the graph has no inputs: all of it is."""

    keeps = ROUNDING

    def apply(self, model: Model) -> bool:
        graph, changed = model.graph, False
        for node in graph.nodes if graph.inputs else ():
            if not _is_foldable(node) or (stored := _stored(node)) is None:
                continue
            _stop_waiting_for(node)
            graph.replace(node.output, stored)
            graph.sweep([node.output], _is_foldable)
            if node.op.name != "Identity":
                stored.relabel(node.name)
            changed = True
        return changed


def _stored(node: Node) -> Value | None:
    """The node's result as a constant.

    None if the result would outweigh its operands, or if their shapes do not fit.
    """
    if node.op.name == "Identity":
        return node.input(0)
    arrays = [x.numpy() for x in node.dependencies]
    attrs = {"squeeze_dims": node.attrs.get("squeeze_dims", ())} if node.op.name == "Squeeze" else {}
    try:
        shape = () if node.op.name == "Reshape" else np.broadcast_shapes(*(x.shape for x in arrays))
        if math.prod(shape) > sum(x.size for x in arrays):
            return None
        with np.errstate(all="ignore"):
            return node.graph.constant(np.asarray(KERNELS[node.op.name](*arrays, **attrs)), node.name)
    except ValueError:
        return None


def _stop_waiting_for(node: Node) -> None:
    """TensorFlow 2 has each output wait for every read of a variable, by way of a NoOp."""
    graph, pending = node.graph, [node]
    while pending:
        done = pending.pop()
        for waiter in list(graph.waiters(done)):
            graph.set_inputs(waiter, waiter.inputs, [x for x in waiter.controls if x is not done])
            if waiter.is_op("NoOp", domain=DOMAIN) and not waiter.controls and graph.waiters(waiter):
                pending.append(waiter)
        if done is not node:
            graph.remove(done)


def _is_foldable(node: Node) -> bool:
    if not node.is_op("Identity", *_ARITHMETIC, domain=DOMAIN) or node.controls:
        return False
    only_groups = all(
        waiter.is_op("NoOp", domain=DOMAIN) and all(map(_reads_constants, waiter.controls))
        for waiter in node.graph.waiters(node)
    )
    return (
        only_groups
        and _reads_constants(node)
        and node.output.dtype == np.float32
        and not node.output.is_output
    )


def _reads_constants(node: Node) -> bool:
    return bool(node.inputs) and all(x.const is not None for x in node.dependencies)
