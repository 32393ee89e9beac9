"""The standard ONNX operators."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import onnx

from graphq.dialects.traits import TRAITS, Trait, add_traits
from graphq.ir import Node, Op, Value

DOMAINS = ("", "ai.onnx.ml")

add_traits(
    "",
    {
        Trait.COMMUTATIVE: "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor",
        Trait.ELEMENTWISE: """
            Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
            Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid
            HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or
            Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum
            Swish Tan Tanh ThresholdedRelu Where Xor
        """,
        Trait.MOVES_DATA: """
            DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Reshape Slice SpaceToDepth
            Split Squeeze Tile Transpose Unsqueeze
        """,
        Trait.STATEFUL: "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    },
)


def attribute_traits(node: Node) -> Trait:
    attrs = node.attrs
    if node.is_op("AveragePool"):
        # The kernel would count the part of a last window that overhangs the padding.
        overhangs = attrs.get("ceil_mode") and attrs.get("count_include_pad")
        if overhangs or any(step != 1 for step in attrs.get("dilations", ())):
            return Trait.NO_QUANTIZED_KERNEL
    elif node.is_op("Resize"):
        crops = attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        if "axes" in attrs or attrs.get("mode") == "cubic" or (crops and attrs.get("antialias")):
            return Trait.CHANNELS_FIRST_ONLY
    return Trait.NONE


def is_pure(node: Node) -> bool:
    if node.is_op("Dropout"):
        training = node.optional_input(2)
        return training is None or (training.const is not None and not training.numpy().any())
    known = schema(node.op, node.graph.context.opsets.get(node.op.domain, 1)) is not None
    return known and Trait.STATEFUL not in TRAITS.get(node.op, Trait.NONE)


@cache
def schema(op: Op, version: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op.name, version, op.domain)
    except onnx.defs.SchemaError:
        return None


def result_count(op: Op, attrs: Mapping[str, Any]) -> int:
    if op == Op("", "Split"):
        return int(attrs.get("num_outputs") or len(attrs.get("split", ())) or 1)
    newest = schema(op, onnx.defs.onnx_opset_version())
    return max(newest.min_output, 1) if newest else 1


@cache
def attribute_defaults(op: Op, version: int) -> Mapping[str, Any]:
    found = schema(op, version)
    defaults = {}
    for name, attribute in found.attributes.items() if found else ():
        if attribute.default_value.type:
            value = onnx.helper.get_attribute_value(attribute.default_value)
            defaults[name] = value.decode() if isinstance(value, bytes) else value
    return defaults


@cache
def operands_sharing_type(op: Op, version: int, index: int, count: int) -> tuple[int, ...]:
    """The positions, among `count` operands, that must have the same type as the one at `index`."""
    found = schema(op, version)
    if found is None or not found.inputs:
        return ()
    formals = [found.inputs[min(position, len(found.inputs) - 1)] for position in range(count)]
    if not formals[index].is_homogeneous:  # as are the values that a Loop carries
        return (index,)
    return tuple(i for i, formal in enumerate(formals) if formal.type_str == formals[index].type_str)


@cache
def operand_position(op: Op, version: int, name: str) -> int | None:
    found = schema(op, version)
    names = [operand.name for operand in found.inputs] if found else []
    return names.index(name) if name in names else None


def parameter(node: Node, name: str) -> Any:
    """An attribute that later opsets made an operand, such as `axes`: its value, a `Value` or None."""
    position = operand_position(node.op, node.graph.context.opsets.get(node.op.domain, 1), name)
    return node.attrs.get(name) if position is None else node.optional_input(position)


def integers(node: Node, name: str, default: Iterable[int] | None = None) -> list[int] | None:
    """A `parameter` as a list: `default` if it is omitted, and None if it is known only at run time."""
    given = parameter(node, name)
    if isinstance(given, Value):
        return None if given.const is None else list(given.numpy().ravel().tolist())
    given = default if given is None else given
    return None if given is None else list(given)
