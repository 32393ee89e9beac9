"""Folding batch norm into a GraphDef's weights in the graph, so that its variables can still be trained."""

import warnings
from dataclasses import dataclass
from posixpath import dirname

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.tf import DOMAIN
from graphq.ir import Model, Node, Value
from graphq.passes.training.layers import (
    ADDS,
    BATCH_NORMS,
    FUSED_BATCH_NORMS,
    PRODUCTS,
    Parameters,
    is_normalizing,
    other_operand,
)
from graphq.passes.training.placement import is_float32
from graphq.passes.training.quantizers import is_one_of, is_quantized
from graphq.passes.training.scopes import Scope
from graphq.pipeline import Pass


@dataclass
class FoldTrainableBatchNorm(Pass):
    """Turn layer -> batch norm into layer(weights * k) + bias, where k = gain / sqrt(variance + epsilon)."""

    prefix: str = ""

    def apply(self, model: Model) -> bool:
        if model.format != "graphdef":
            return False
        parameters = Parameters(model)
        in_scope = [node for node in model.graph.nodes if node.label.startswith(self.prefix)]
        changed = False
        for product in in_scope:
            found = _Normalized.after(product) if is_one_of(product, *PRODUCTS) else None
            if found is not None and all(x in parameters for x in (product.input(1), *found.operands)):
                changed |= found.fold()
        return changed


def warn_of_batch_statistics(model: Model, prefix: str) -> None:
    parameters = Parameters(model)
    in_scope = (node for node in model.graph.all_nodes() if node.label.startswith(prefix))
    if names := ", ".join(node.label for node in in_scope if _uses_batch_statistics(node, parameters)):
        warnings.warn(
            f"batch norm that uses each batch's statistics is not folded into the weights: {names}. "
            "The weight ranges learned here will not fit an evaluation graph, which folds it; "
            "end the training with fixed statistics",
            stacklevel=1,
        )


def _uses_batch_statistics(node: Node, parameters: Parameters) -> bool:
    if not is_one_of(node, "Mul"):
        return _is_in_training_mode(node)
    follows_layer = any(is_one_of(x.producer, "BiasAdd", *ADDS, *PRODUCTS) for x in node.dependencies)
    return follows_layer and any(is_normalizing(x) and x not in parameters for x in node.dependencies)


def _is_in_training_mode(node: Node) -> bool:
    if is_one_of(node, "BatchNormalization"):
        return bool(node.attrs.get("training_mode"))
    return is_one_of(node, *FUSED_BATCH_NORMS) and bool(attribute(node, "is_training"))


@dataclass(frozen=True)
class _Normalized:
    """A product and the batch norm that alone reads it, perhaps with a bias between them."""

    product: Node
    unbiased: Value
    bias: Value | None
    norm: Node
    """Of one that is spelt out, the last node."""
    operands: list[Value]
    """The norm's other operands."""

    @staticmethod
    def after(product: Node) -> "_Normalized | None":
        value, bias = product.output, None
        while (node := value.sole_user) is not None and is_one_of(node, "BatchToSpaceND", "Identity"):
            value = node.output
        unbiased = value
        if node is not None and is_one_of(node, "BiasAdd", *ADDS) and other_operand(node, value).rank == 1:
            bias, value = other_operand(node, value), node.output
            node = value.sole_user
        if node is None or _is_in_training_mode(node):
            return None
        if is_one_of(node, *BATCH_NORMS) and node.input(0) is value:
            return _Normalized(product, unbiased, bias, node, node.dependencies[1:])
        if not is_one_of(node, "Mul") or not is_normalizing(scale := other_operand(node, value)):
            return None
        if (shift := node.output.sole_user) is not None and is_one_of(shift, *ADDS):
            offset = other_operand(shift, node.output)
            if offset.rank == 1 and offset.shape == scale.shape:
                return _Normalized(product, unbiased, bias, shift, [scale, offset])
        return _Normalized(product, unbiased, bias, node, [scale])

    def fold(self) -> bool:
        product, norm, graph = self.product, self.norm, self.product.graph
        weight, layout = product.input(1), attribute(product, "data_format") or "NHWC"
        shape = self._factor_shape()
        if shape is None or is_quantized(weight) or layout != (attribute(norm, "data_format") or "NHWC"):
            return False
        if not is_float32(weight) or norm.controls or any(graph.is_used(value) for value in norm.outputs[1:]):
            return False
        scope = Scope(graph, dirname(product.label), DOMAIN, product)
        factor, bias = self._factor_and_bias(scope)
        if len(shape) > 1:
            factor = scope.add("Reshape", factor, np.array(shape, np.int32), name="fold/Reshape")
        graph.set_input(product, 1, scope.add("Mul", weight, factor, name="mul_fold"))
        result = self.unbiased
        if bias is not None:
            result = scope.add("BiasAdd", result, bias, name="add_fold", data_format=layout)
        graph.replace(norm.output, result)
        graph.sweep([norm.output], lambda node: not node.is_op("VariableV2", "VarHandleOp", domain=DOMAIN))
        return True

    def _factor_shape(self) -> list[int] | None:
        """How the factors of the output channels lie along the weight's last axes."""
        if self.product.is_op("DepthwiseConv2dNative", domain=DOMAIN):
            multiplier = (self.product.input(1).shape or [None])[-1]
            return [-1, multiplier] if isinstance(multiplier, int) else None
        return [-1, 1] if attribute(self.product, "transpose_b") else [-1]

    def _factor_and_bias(self, scope: Scope) -> tuple[Value, Value | None]:
        def add(op: str, *inputs: Value | float) -> Value:
            return scope.add(op, *inputs, name=f"fold/{op}")

        if not is_one_of(self.norm, *BATCH_NORMS):
            factor, *terms = self.operands
            terms += [] if self.bias is None else [add("Mul", self.bias, factor)]
            return factor, add("Add", *terms) if len(terms) == 2 else next(iter(terms), None)
        if is_one_of(self.norm, *FUSED_BATCH_NORMS):
            gain, offset, mean, variance = self.operands
            epsilon, has_gain = attribute(self.norm, "epsilon"), True
        else:
            mean, variance, offset, gain = self.operands
            epsilon = self.norm.attrs["variance_epsilon"]
            has_gain = self.norm.attrs["scale_after_normalization"]
        factor = add("Rsqrt", add("Add", variance, epsilon))
        factor = add("Mul", factor, gain) if has_gain else factor
        centre = mean if self.bias is None else add("Sub", mean, self.bias)
        return factor, add("Sub", offset, add("Mul", centre, factor))
