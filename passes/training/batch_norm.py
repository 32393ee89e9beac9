"""Folding batch norm into a GraphDef's weights in the graph, so that its variables can still be trained."""

import warnings
from dataclasses import dataclass
from posixpath import dirname, join

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.tf import DOMAIN
from graphq.ir import Model, Node, Value
from graphq.passes.training.batch_statistics import BatchNorm
from graphq.passes.training.graphdef import FakeQuantNodes
from graphq.passes.training.layers import (
    ADDS,
    BATCH_NORMS,
    BATCH_STATISTICS,
    CORRECTION,
    FUSED_BATCH_NORMS,
    PRODUCTS,
    USE_MOVING,
    Parameters,
    is_layer,
    is_named,
    is_normalizing,
    other_operand,
)
from graphq.passes.training.placement import is_float32
from graphq.passes.training.quantizers import is_one_of, is_quantized
from graphq.passes.training.scopes import Input, Scope
from graphq.pipeline import Pass


@dataclass
class FoldTrainableBatchNorm(Pass):
    """Turn layer -> batch norm into layer(weights * k) + bias, where k = gain / sqrt(variance + epsilon).

    Where the batch's statistics are used, k has the moving variance and the layer's result is corrected.
    From evaluation number `freeze_delay` on, the moving statistics are used and stop changing.
    """

    prefix: str = ""
    freeze_delay: int | None = None

    def apply(self, model: Model) -> bool:
        if model.format != "graphdef":
            return False
        parameters, counter = Parameters(model), FakeQuantNodes(model.graph, training=True)
        changed = False
        for product in model.graph.nodes:
            if not (product.label.startswith(self.prefix) and is_layer(product, parameters)):
                continue
            layer = _Layer.at(product)
            if (fixed := _FixedNorm.of(layer.normalized)) and all(x in parameters for x in fixed.operands):
                if layer.folds(fixed.last) and not any(map(model.graph.is_used, fixed.last.outputs[1:])):
                    layer.fold(fixed.last, *fixed.factor_and_bias(layer.scope, layer.bias))
                    changed = True
            elif (norm := BatchNorm.of(layer.normalized)) and layer.folds(norm.last):
                self._fold_moving(layer, norm, counter)
                changed = True
        counter.finish()
        return changed

    def _fold_moving(self, layer: "_Layer", norm: BatchNorm, counter: FakeQuantNodes) -> None:
        scope, delay = layer.scope, self.freeze_delay
        inner = Scope(scope.graph, join(scope.name, BATCH_STATISTICS), DOMAIN, layer.product)
        if delay is None:
            frozen = scope.add("Identity", np.False_, name=USE_MOVING)
        else:
            frozen = counter.has_reached(scope, delay, USE_MOVING)
        unfolded, channels_first = layer.unfolded(inner), layer.layout == "NCHW"
        axes = [0] if layer.view else [0, 2, 3] if channels_first else [0, 1, 2]
        moments = norm.moments(inner, unfolded, axes)
        moving = norm.moving_statistics(inner, None if delay is None else frozen)
        mean, variance = (_add(scope, "Select", frozen, *pair) for pair in zip(moving, moments, strict=True))

        # Read once, so that an update during the step cannot set the factor and its correction apart.
        spread = _add(scope, "Add", moving[1], norm.epsilon)
        inverse = _add(scope, "Rsqrt", _add(scope, "Add", variance, norm.epsilon))
        correction = _add(scope, "Mul", _add(scope, "Sqrt", spread), inverse)
        if channels_first:
            correction = _add(scope, "Reshape", correction, np.array([-1, 1, 1], np.int32))
        factor = _times(scope, _add(scope, "Rsqrt", spread), norm.gain)
        bias = _shift(scope, norm.offset, mean, layer.bias, _times(scope, inverse, norm.gain))
        layer.fold(norm.last, factor, bias, correction)


def warn_of_batch_statistics(model: Model, prefix: str) -> None:
    parameters = Parameters(model)
    in_scope = (node for node in model.graph.all_nodes() if node.label.startswith(prefix))
    if names := ", ".join(node.label for node in in_scope if _uses_batch_statistics(node, parameters)):
        warnings.warn(
            f"batch norm that uses each batch's statistics is not folded into the weights: {names}. "
            "graphq folds one in a GraphDef, straight after a layer, that keeps moving statistics and is "
            "in no branch. The weight ranges learned here may not fit an evaluation graph",
            stacklevel=1,
        )


def _uses_batch_statistics(node: Node, parameters: Parameters) -> bool:
    if not is_one_of(node, "Mul"):
        return _is_in_training_mode(node)
    follows_layer = any(is_one_of(x.producer, "BiasAdd", *ADDS, *PRODUCTS) for x in node.dependencies)
    varies = any(is_normalizing(x) and x not in parameters for x in node.dependencies)
    return follows_layer and varies and not is_named(node, CORRECTION)


def _is_in_training_mode(node: Node) -> bool:
    if is_one_of(node, "BatchNormalization"):
        return bool(node.attrs.get("training_mode"))
    return is_one_of(node, *FUSED_BATCH_NORMS) and bool(attribute(node, "is_training"))


@dataclass(frozen=True)
class _Layer:
    """A product and its bias, up to where a batch norm could read them."""

    nodes: list[Node]
    """The product, and what only moves its result."""
    adder: Node | None = None
    bias: Value | None = None
    view: Node | None = None
    """A fused batch norm takes four axes, so a dense layer's result is reshaped for it, and back after it."""

    @staticmethod
    def at(product: Node) -> "_Layer":
        nodes = [product]
        while is_one_of(node := nodes[-1].output.sole_user, "BatchToSpaceND", "Identity") and node:
            nodes.append(node)
        is_add = is_one_of(node, "BiasAdd", *ADDS)
        if node and is_add and (bias := other_operand(node, nodes[-1].output)).rank == 1:
            return _Layer(nodes, node, bias, _view(product, node.output))
        return _Layer(nodes, view=_view(product, nodes[-1].output))

    @property
    def product(self) -> Node:
        return self.nodes[0]

    @property
    def result(self) -> Value:
        return (self.adder or self.nodes[-1]).output

    @property
    def normalized(self) -> Value:
        """What a batch norm would read."""
        return self.view.output if self.view else self.result

    @property
    def layout(self) -> str:
        return attribute(self.product, "data_format") or "NHWC"

    @property
    def scope(self) -> Scope:
        return Scope(self.product.graph, dirname(self.product.label), DOMAIN, self.product)

    def folds(self, norm: Node) -> bool:
        weight = self.product.input(1)
        if self._factor_shape() is None or is_quantized(weight) or not is_float32(weight):
            return False
        if norm.controls:
            return False
        layout = attribute(norm, "data_format") or "NHWC"
        if not self.view:
            return layout == self.layout
        sizes, back = dict(zip(layout, _sizes(self.view), strict=True)), _past_copies(norm)
        if not back or not is_one_of(back, "Reshape") or (sizes["H"], sizes["W"]) != (1, 1):
            return False
        shape = back.input(1).made_by("Shape", domain=DOMAIN)
        is_as_before = shape.input(0) is self.result if shape else _sizes(back)[1:] == [sizes["C"]]
        return is_as_before and (weight.shape or [None] * 2)[0 if self._is_transposed else 1] == sizes["C"]

    def unfolded(self, scope: Scope) -> Value:
        """Move the readers of the product to a copy of it, which keeps the float weights."""
        copy = self.product.input(0)
        for node in self.nodes:
            copy = scope.node(node.op.name, [copy, *node.dependencies[1:]], "", dict(node.attrs)).output
        scope.graph.replace(self.nodes[-1].output, copy)
        return copy if self.adder is None else self.adder.output

    def fold(self, norm: Node, factor: Value, bias: Value | None, correction: Value | None = None) -> None:
        scope, shape, result = self.scope, self._factor_shape() or [], self.nodes[-1].output
        if len(shape) > 1:
            factor = _add(scope, "Reshape", factor, np.array(shape, np.int32))
        scope.graph.set_input(
            self.product, 1, scope.add("Mul", self.product.input(1), factor, name="mul_fold")
        )
        if correction is not None:
            result = scope.add("Mul", result, correction, name=CORRECTION)
        if bias is not None:
            result = scope.add("BiasAdd", result, bias, name="add_fold", data_format=self.layout)
        unread = [norm.output]
        if self.view and (back := _past_copies(norm)):
            scope.graph.replace(back.output, back.input(0))
            unread.append(back.output)
        scope.graph.replace(norm.output, result)
        scope.graph.sweep(unread, lambda node: not node.is_op("VariableV2", "VarHandleOp", domain=DOMAIN))

    @property
    def _is_transposed(self) -> bool:
        return bool(attribute(self.product, "transpose_b"))

    def _factor_shape(self) -> list[int] | None:
        """How the factors of the output channels lie along the weight's last axes."""
        if self.product.is_op("DepthwiseConv2dNative", domain=DOMAIN):
            multiplier = (self.product.input(1).shape or [None])[-1]
            return [-1, multiplier] if isinstance(multiplier, int) else None
        return [-1, 1] if self._is_transposed else [-1]


def _view(product: Node, result: Value) -> Node | None:
    """The Reshape to four axes that alone reads a dense layer's result."""
    readers = [node for node in result.users if not is_one_of(node, "Shape")]
    is_view = len(readers) == 1 and is_one_of(readers[0], "Reshape") and len(_sizes(readers[0])) == 4
    return readers[0] if is_view and is_one_of(product, "MatMul") and not result.is_output else None


def _past_copies(node: Node) -> Node | None:
    """The one reader of its result, after any Identity, such as one that waits for the updates."""
    while (reader := node.output.sole_user) and is_one_of(reader, "Identity"):
        node = reader
    return reader


def _sizes(reshape: Node) -> list[int]:
    """Empty if they are computed."""
    return [] if reshape.input(1).const is None else [*map(int, reshape.input(1).numpy())]


@dataclass(frozen=True)
class _FixedNorm:
    """A batch norm that is not in training mode."""

    last: Node
    operands: list[Value]
    """The operands other than the tensor that it normalizes."""

    @staticmethod
    def of(value: Value) -> "_FixedNorm | None":
        """The one that alone reads the value."""
        node = value.sole_user
        if node is None or _is_in_training_mode(node):
            return None
        if is_one_of(node, *BATCH_NORMS) and node.input(0) is value:
            return _FixedNorm(node, node.dependencies[1:])
        if not is_one_of(node, "Mul") or not is_normalizing(scale := other_operand(node, value)):
            return None
        if (shift := node.output.sole_user) is not None and is_one_of(shift, *ADDS):
            offset = other_operand(shift, node.output)
            if offset.rank == 1 and offset.shape == scale.shape:
                return _FixedNorm(shift, [scale, offset])
        return _FixedNorm(node, [scale])

    def factor_and_bias(self, scope: Scope, bias: Value | None) -> tuple[Value, Value | None]:
        if not is_one_of(self.last, *BATCH_NORMS):
            factor, *terms = self.operands
            terms += [] if bias is None else [_add(scope, "Mul", bias, factor)]
            return factor, _add(scope, "Add", *terms) if len(terms) == 2 else next(iter(terms), None)
        if is_one_of(self.last, *FUSED_BATCH_NORMS):
            gain, offset, mean, variance = self.operands
            epsilon, has_gain = attribute(self.last, "epsilon"), True
        else:
            mean, variance, offset, gain = self.operands
            epsilon = self.last.attrs["variance_epsilon"]
            has_gain = self.last.attrs["scale_after_normalization"]
        inverse = _add(scope, "Rsqrt", _add(scope, "Add", variance, epsilon))
        factor = _times(scope, inverse, gain if has_gain else None)
        return factor, _shift(scope, offset, mean, bias, factor)


def _add(scope: Scope, op: str, *inputs: Input) -> Value:
    return scope.add(op, *inputs, name=f"fold/{op}")


def _times(scope: Scope, x: Value, gain: Value | None) -> Value:
    return x if gain is None else _add(scope, "Mul", x, gain)


def _shift(scope: Scope, offset: Value | None, mean: Value, bias: Value | None, factor: Value) -> Value:
    """offset - (mean - bias) * factor"""
    centre = mean if bias is None else _add(scope, "Sub", mean, bias)
    return _add(scope, "Sub", 0 if offset is None else offset, _add(scope, "Mul", centre, factor))
