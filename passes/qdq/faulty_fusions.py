"""Nodes that ONNX Runtime's optimizer breaks once they lie among quantized layers."""

from graphq.dialects import Trait, node_traits
from graphq.ir import Value
from graphq.passes.qdq.carriers import dequantizer_behind
from graphq.pipeline import register
from graphq.rewrite import EXACT, Builder, Rewrite, Skip, op, rule, v

_INTEGER_LAYERS = ("DequantizeLinear", "QLinearConv")


@rule(op.AveragePool(v.x, **v._), keeps=EXACT, opset=19)
def drop_unit_dilations(b: Builder, x: Value) -> Value | Skip:
    """Dilations of 1 are the default, and the quantized kernel does not know the attribute."""
    attrs = dict(b.root.attrs)
    if set(attrs.pop("dilations", ())) != {1}:
        return Skip("the dilations are omitted, or not 1")
    return b.AveragePool(x, **attrs)


@rule(op.AveragePool(v.x, **v._), keeps=EXACT, opset=10)
def pool_in_float(b: Builder, x: Value) -> Value | Skip:
    """AveragePool(x) = AveragePool(Sum(x)), a copy through which the runtime sees no quantizer."""
    if Trait.NO_QUANTIZED_KERNEL not in node_traits(b.root):
        return Skip("the quantized kernel is right for these attributes")
    if dequantizer_behind(x) is None:
        return Skip("the operand is not quantized")
    return b.like(b.root, b.Sum(x)).output


@rule(op.QuantizeLinear(op.MaxPool(v.x, **v._).named("pooled"), *v.rest, **v._), keeps=EXACT)
def quantize_after_pooling(b: Builder, x: Value, pooled: Value, rest: list[Value | None]) -> Value | Skip:
    """Q(MaxPool(x)) = Q(Sum(MaxPool(x))), so that the runtime leaves a pool of floats in its fast layout."""
    if dequantizer_behind(x) is not None:
        return Skip("the operand is quantized")
    return b.like(b.root, b.Sum(pooled), *rest).output


@rule(op.Resize(v.x, *v._, **v._), keeps=EXACT, opset=11)
def resize_channels_first(b: Builder, x: Value) -> Value | Skip:
    """Resize(x) = Resize(Reshape(Flatten(x))), through which the runtime moves no change of layout."""
    if Trait.CHANNELS_FIRST_ONLY not in node_traits(b.root):
        return Skip("the kernel is right in either layout")
    is_shielded = (reshape := x.made_by("Reshape")) and reshape.input(0).made_by("Flatten")
    if is_shielded or not _follows_integer_layer(x):
        return Skip("no integer layer changes the operand's layout")
    return b.like(b.root, b.Reshape(b.Flatten(x), b.Shape(x)), *b.root.inputs[1:]).output


@rule(
    op.Add(
        op.Mul(op.Cast(op.MatMulInteger(v._, v.w, *v._), **v._), v._).named("product"),
        v.bias.dtype("float32", "float16"),
    ),
    keeps=EXACT,
)
def broadcast_bias_apart(b: Builder, w: Value, product: Value, bias: Value) -> Value | Skip:
    """product + bias = Sum(product) + bias, so that the runtime fuses no bias wider than the product."""
    if not w.shape or not bias.shape or w.shape[-1] != 1 or bias.shape[-1] == 1:
        return Skip("the bias does not widen the product")
    return b.Add(b.Sum(product), bias)


def _follows_integer_layer(value: Value) -> bool:
    seen, waiting = {value}, [value]
    while waiting:
        if (node := waiting.pop().producer) is not None:
            if node.is_op(*_INTEGER_LAYERS):
                return True
            waiting += (fresh := set(node.dependencies) - seen)
            seen |= fresh
    return False


@register
def avoid_faulty_fusions() -> Rewrite:
    """Keep ONNX Runtime from running a pool, a Resize or a bias in a quantized form that is wrong or slow.

    Such a node gets a copy of its operand, which the runtime does not see through. No value changes.
    """
    return Rewrite(
        drop_unit_dilations,
        pool_in_float,
        quantize_after_pooling,
        resize_channels_first,
        broadcast_bias_apart,
        name="avoid-faulty-fusions",
    )
