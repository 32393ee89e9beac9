"""Work around a matrix product or a convolution that the layer can do itself."""

from typing import Any

import numpy as np

from graphq.dialects.onnx import integers, parameter
from graphq.formats.onnx.inference import shape_of
from graphq.formats.onnx.inference.symbols import product
from graphq.ir import Value
from graphq.passes.prepare.affine import FLOATS
from graphq.passes.simplify.reshapes import constant_target
from graphq.rewrite import ROUNDING, Builder, Skip, op, rule, v
from graphq.rewrite.editing import producer, stage

_WEIGHT = v.weight.constant().dtype(*FLOATS).rank(2)
_ROWS = (op.Reshape(v.x, v._, allowzero=v._) | op.Flatten(v.x, axis=v._)).named("rows")
_PRODUCT = op.Gemm(_ROWS, _WEIGHT, v.bias.constant().rank(1).optional()) | op.MatMul(_ROWS, _WEIGHT)
_SWAPPED = op.Transpose(v.x, perm=[1, 0]).named("swapped")


@rule(op.Reshape(_PRODUCT.single_use(), v._, allowzero=v._), keeps=ROUNDING, opset=7)
def multiply_without_flattening(
    b: Builder, x: Value, rows: Value, weight: Value, bias: Value | None
) -> Value | Skip:
    """Flattening x to rows, multiplying, and restoring its leading axes is MatMul(x, W)."""
    (depth, columns), shape = weight.shape or (), b.root.output.shape or ()
    if shape[-1:] != (columns,) or rows.shape != (product(shape[:-1]), depth):
        return Skip("the result may not keep the product's rows")
    if shape_of(x) != (unflattened := (*shape[:-1], depth)):
        if rows.sole_user is None or (target := constant_target(x, unflattened)) is None:
            return Skip("x does not have the result's leading axes")
        x = stage(b, "Reshape", x, shape=target).output
    result = b.MatMul(x, weight)
    return result if bias is None else b.Add(result, bias)


@rule(op.Add(op.MatMul(v.x.rank(2), _WEIGHT).single_use(), v.bias.constant()), keeps=ROUNDING, opset=7)
def fuse_gemm(b: Builder, x: Value, weight: Value, bias: Value) -> Value | Skip:
    """MatMul(x, W) + c = Gemm(x, W, c) for a matrix x."""
    columns = (weight.shape or ())[-1]
    return b.Gemm(x, weight, bias) if bias.shape in ((columns,), (1, columns)) else Skip("c is not one row")


@rule(
    op.Gemm(_SWAPPED, v._, v._.optional(), **v.attrs) | op.Gemm(v._, _SWAPPED, v._.optional(), **v.attrs),
    keeps=ROUNDING,
)
def fold_transpose_into_gemm(b: Builder, x: Value, swapped: Value, attrs: dict[str, Any]) -> Value | Skip:
    """Gemm can transpose either factor itself."""
    if x.made_by("DequantizeLinear"):
        return Skip("the runtime expects the quantized weight in this layout")
    operands = list(b.root.inputs)
    index = operands.index(swapped)
    flag, operands[index] = ("transA", "transB")[index], x
    return b.Gemm(*operands, **{**attrs, flag: int(not attrs.get(flag))})


@rule(
    op.Conv(
        op.Pad(v.x, *v._, pads=v._, value=v._).single_use().named("padded"),
        v.weight,
        v.bias.optional(),
        pads=v.pads,
        **v.attrs,
    ),
    keeps=ROUNDING,
    opset=2,
)
def fold_pad_into_conv(
    b: Builder,
    x: Value,
    padded: Value,
    weight: Value,
    bias: Value | None,
    pads: list[int] | None,
    attrs: dict[str, Any],
) -> Value | Skip:
    """A Conv can pad its spatial axes with zeros itself."""
    node = producer(padded)
    added, filling = integers(node, "pads"), node.optional_input(2)
    if added is None or min(added) < 0 or parameter(node, "axes") is not None:
        return Skip("the padding is not a constant for each axis, or crops")
    if node.attrs.get("value") or (filling and (filling.const is None or filling.numpy().any())):
        return Skip("it may not pad with zeros")
    sides = np.reshape(added, (2, -1))
    if sides[:, :2].any() or attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return Skip("it pads the batch or the channels, or the Conv chooses its own padding")
    merged = sides[:, 2:].ravel() + (pads or 0)
    return b.Conv(x, weight, bias, **{**attrs, "auto_pad": None, "pads": merged.tolist()})


RULES = (multiply_without_flattening, fuse_gemm, fold_transpose_into_gemm, fold_pad_into_conv)
