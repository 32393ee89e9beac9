"""Nodes that give back their operand."""

from graphq.dialects import is_pure
from graphq.dialects.onnx import integers
from graphq.formats.onnx.inference import shape_of
from graphq.formats.onnx.messages import onnx_dtype
from graphq.ir import Value
from graphq.rewrite import EXACT, Builder, Skip, op, rule, v
from graphq.rewrite.editing import only_renames

_ZERO = v.neutral.constant(lambda array: array == 0)
_ONE = v.neutral.constant(lambda array: array == 1)


def keeps_shape(b: Builder, x: Value) -> bool:
    """Whether the matched result is known to have the shape of `x`."""
    return x.shape is not None and shape_of(x) == b.root.output.shape


@rule(op.Identity(v.x), keeps=EXACT)
def drop_identity(b: Builder, x: Value) -> Value | Skip:
    """Identity(x) = x."""
    return Skip("it gives an output its name") if only_renames(b.root) else x


@rule(op.Dropout(v.x, v._.optional(), v._.optional(), ratio=v._, seed=v._), keeps=EXACT, opset=7)
def drop_dropout(b: Builder, x: Value) -> Value | Skip:
    """Outside training, Dropout(x) = x."""
    if not is_pure(b.root):
        return Skip("it may be in training mode")
    return Skip("its mask is read") if any(map(b.graph.is_used, b.root.outputs[1:])) else x


@rule(op.Cast(v.x, to=v.to), keeps=EXACT, opset=6)
def drop_cast_to_own_type(b: Builder, x: Value, to: int) -> Value | Skip:
    """Casting to the type that x has gives x."""
    if x.dtype is None or onnx_dtype(x.dtype) != to:
        return Skip("the type changes, or is unknown")
    return Skip("the cast saturates infinities") if x.dtype.name.startswith("float8") else x


@rule(op.CastLike(v.x, v.example), keeps=EXACT, opset=15)
def name_cast_type(b: Builder, x: Value, example: Value) -> Value | Skip:
    """CastLike(x, y) = Cast(x) to the type of y."""
    return Skip("the type is unknown") if example.dtype is None else b.Cast(x, to=onnx_dtype(example.dtype))


@rule(
    op.Reshape(v.x, v._, allowzero=v._) | op.Flatten(v.x, axis=v._) | op.any_of("Expand", "Tile")(v.x, v._),
    keeps=EXACT,
)
def drop_reshape_to_own_shape(b: Builder, x: Value) -> Value | Skip:
    """Reshaping, expanding or tiling to the shape that x has gives x."""
    return x if keeps_shape(b, x) else Skip("the shape changes, or is unknown")


@rule(op.Transpose(v.x, perm=v.perm), keeps=EXACT)
def drop_transpose_in_place(b: Builder, x: Value, perm: list[int] | None) -> Value | Skip:
    """A Transpose that leaves each axis where it is gives x."""
    in_place = x.rank in (0, 1) if perm is None else perm == sorted(perm)
    return x if in_place else Skip("an axis moves")


@rule(op.Slice(v.x, *v._, starts=v._, ends=v._, axes=v._), keeps=EXACT)
def drop_slice_of_everything(b: Builder, x: Value) -> Value | Skip:
    """A Slice that keeps every element, in order, gives x."""
    steps = integers(b.root, "steps", [1])
    if steps is None or any(step != 1 for step in steps):
        return Skip("it has a step")
    return x if keeps_shape(b, x) else Skip("it may leave elements out")


@rule(op.Pad(v.x, *v._, mode=v._, pads=v._, value=v._), keeps=EXACT, opset=2)
def drop_pad_of_nothing(b: Builder, x: Value) -> Value | Skip:
    """Padding by zero elements gives x."""
    pads = integers(b.root, "pads")
    return Skip("it may pad") if pads is None or any(pads) else x


@rule(op.Concat(*v.parts, axis=v.axis), keeps=EXACT, opset=4)
def drop_empty_parts(b: Builder, parts: list[Value], axis: int) -> Value | Skip:
    """Parts without elements add nothing to a Concat, and a Concat of one part is that part."""
    kept = [part for part in parts if not part.shape or part.shape[axis] != 0] or parts[:1]
    if len(kept) == 1:
        return kept[0]
    return b.Concat(*kept, axis=axis) if len(kept) < len(parts) else Skip("no part is known to be empty")


@rule(
    op.any_of("Add", "Sub", "Or")(v.x, _ZERO) | op.any_of("Mul", "Div", "Pow", "And")(v.x, _ONE),
    keeps=EXACT,
)
def drop_neutral_operand(b: Builder, x: Value, neutral: Value) -> Value | Skip:
    """x + 0 = x - 0 = x * 1 = x / 1 = x ** 1 = x, and likewise for Or and And."""
    return x if neutral.rank == 0 or keeps_shape(b, x) else Skip("the constant may broadcast x")


RULES = (
    drop_identity,
    drop_dropout,
    drop_cast_to_own_type,
    name_cast_type,
    drop_reshape_to_own_shape,
    drop_transpose_in_place,
    drop_slice_of_everything,
    drop_pad_of_nothing,
    drop_empty_parts,
    drop_neutral_operand,
)
