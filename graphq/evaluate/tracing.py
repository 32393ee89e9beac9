"""What a graph's structure says about its outputs. No name plays a part."""

from graphq.dialects import Trait, has_trait, standard_name
from graphq.ir import Model, Node, Value

LINEAR_OPS = ("Conv", "Conv2D", "Gemm", "MatMul", "MatMulNBits")

_KEEP_THE_MEANING = ("Cast", "DequantizeLinear", "GlobalAveragePool", "QuantizeLinear", "ZipMap")
_MIXING = ("BatchMatMul", "BatchMatMulV2", "Einsum", "MatMul")
_READ_ONLY_THE_SHAPE = ("Shape", "Size")

_SIZE_OPERANDS = {
    **dict.fromkeys(("ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"), slice(None)),
    **dict.fromkeys(("Compress", "Expand", "Resize", "Slice", "Tile"), slice(1, None)),
    "Loop": slice(0, 2),
    "Pad": slice(1, 2),
}
"""The operands whose values set the size of an operator's result."""


def variable_operands(node: Node) -> list[Value]:
    return [x for x in node.inputs if x is not None and x.const is None]


def source_of(value: Value) -> Value:
    """The value before any bias, cast, reshaping or pooling."""
    while (node := value.producer) is not None:
        variable = variable_operands(node)
        is_bias = standard_name(node.op) in ("Add", "AddV2", "BiasAdd") and len(variable) == 1
        passes_on = has_trait(node.op, Trait.MOVES_DATA) or standard_name(node.op) in _KEEP_THE_MEANING
        if not variable or not (is_bias or passes_on):
            break
        value = variable[0]
    return value


def maker_of(value: Value) -> str:
    """The operator that computes a value's source."""
    node = source_of(value).producer
    return "" if node is None else standard_name(node.op)


def is_attention_map(value: Value) -> bool:
    """Whether these probabilities weight a sum of computed values, so that none of them is chosen."""
    source = source_of(value)
    pending = [source] if maker_of(source) == "Softmax" else []
    while pending:
        for user in pending.pop().users:
            if standard_name(user.op) in _MIXING and len(variable_operands(user)) > 1:
                return True
            if has_trait(user.op, Trait.MOVES_DATA) or user.is_op("Cast", "Dropout"):
                pending += user.outputs[:1]
    return False


def moving_values(model: Model) -> set[Value]:
    """The values whose size depends on what a layer computes, so that rounding may change it."""
    inexact: set[Value] = set()
    moving: set[Value] = set()
    for node in model.graph.nodes:
        operands = node.dependencies
        sizes = node.inputs[_SIZE_OPERANDS.get(node.op.name, slice(0))]
        # A scatter gives back the size of its first operand, however many rows a router has picked.
        sized_by = operands[:1] if node.op.name.startswith("Scatter") else operands
        if not moving.isdisjoint(sized_by) or not inexact.isdisjoint(sizes):
            moving.update(node.outputs)
        is_layer = node.op.name.removesuffix("Integer").removeprefix("QLinear") in LINEAR_OPS
        if is_layer or (node.op.name not in _READ_ONLY_THE_SHAPE and not inexact.isdisjoint(operands)):
            inexact.update(node.outputs)
    return moving
