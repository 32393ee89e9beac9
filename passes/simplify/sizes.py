"""The integer arithmetic with which exporters compute shapes at run time."""

from graphq.dialects.onnx import integers
from graphq.formats.onnx.inference import shape_of
from graphq.formats.onnx.inference.symbols import broadcast_shapes
from graphq.ir import Value
from graphq.rewrite import EXACT, Builder, Skip, op, rule, v

_SCALAR_PICK = op.Gather(v.x, v.index.constant().rank(0)).single_use()
_EXPANDED = op.Expand(v.x, v._).named("expanded")


@rule(op.Unsqueeze(_SCALAR_PICK, v._.constant().optional(), axes=v._), keeps=EXACT)
def gather_with_axis_kept(b: Builder, x: Value, index: Value) -> Value | Skip:
    """x[i][None] = x[[i]]."""
    if integers(b.root, "axes") != [0]:
        return Skip("the new axis is not the one that was dropped")
    return b.Gather(x, index.numpy().reshape(1))


@rule(
    op.Where(
        v.condition.constant().rank(1), v.fixed.constant().rank(1), op.Concat(*v.parts, axis=0).single_use()
    ),
    keeps=EXACT,
)
def choose_among_sizes(b: Builder, condition: Value, fixed: Value, parts: list[Value]) -> Value | Skip:
    """A Where that overwrites some entries of a concatenated shape is a Concat of other parts."""
    if not condition.shape == fixed.shape == b.root.input(2).shape:
        return Skip("the operands broadcast")
    chosen, start = [], 0
    for part in parts:
        length = part.shape[0] if part.shape else None
        if not isinstance(length, int):
            return Skip("a part's length is unknown")
        span = slice(start, start := start + length)
        overwritten = condition.numpy()[span]
        if overwritten.any() and not overwritten.all():
            return Skip("a part is overwritten only in places")
        chosen.append(b.constant(fixed.numpy()[span]) if overwritten.any() else part)
    return b.Concat(*chosen, axis=0)


@rule(
    op.any_of("Add", "Mul", "Sub", "Div")(_EXPANDED, v._) | op.any_of("Sub", "Div")(v._, _EXPANDED),
    keeps=EXACT,
    opset=8,
)
def leave_expand_to_broadcasting(b: Builder, x: Value, expanded: Value) -> Value | Skip:
    """An operand need not be expanded to sizes that the other one has."""
    operands = [x if value is expanded else value for value in b.root.inputs if value]
    shape = broadcast_shapes([shape_of(value) for value in operands])
    if shape is None or shape != b.root.output.shape:
        return Skip("the result may be smaller without the Expand")
    return b.like(b.root, *operands).output


RULES = (gather_with_axis_kept, choose_among_sizes, leave_expand_to_broadcasting)
