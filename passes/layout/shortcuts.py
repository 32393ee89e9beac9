"""Readers that do not need the Transpose before them."""

from graphq.ir import Value
from graphq.passes.layout.permutations import keeps_order
from graphq.passes.simplify.reshapes import constant_target
from graphq.rewrite import EXACT, Builder, Skip, op, rule, v

_TRANSPOSED = op.Transpose(v.x, perm=v.perm).named("turned")


@rule(op.Shape(_TRANSPOSED, **v.bounds), keeps=EXACT)
def measure_before_transpose(
    b: Builder, x: Value, perm: list[int] | None, turned: Value, bounds: dict[str, int]
) -> Value | Skip:
    """The shape of a Transpose is its operand's, permuted."""
    axes = (perm or [])[bounds.get("start") : bounds.get("end")]
    if not axes or turned.is_output or not all(node.is_op("Shape") for node in turned.users):
        return Skip("the Transpose would stay")
    return b.Gather(b.Shape(x), axes)


@rule(
    op.Reshape(_TRANSPOSED, v._, allowzero=v._)
    | op.Flatten(_TRANSPOSED, axis=v._)
    | op.Squeeze(_TRANSPOSED, v._.optional(), axes=v._),
    keeps=EXACT,
    opset=5,
)
def reshape_before_transpose(b: Builder, x: Value, perm: list[int] | None, turned: Value) -> Value | Skip:
    """A Transpose that moves only axes of size 1, as after a global pool, keeps the elements in order."""
    result = b.root.output.shape
    if perm is None or not keeps_order(x.shape, perm):
        return Skip("the Transpose may reorder the elements")
    target = None if result is None else constant_target(x, result)
    return Skip("no constant target gives the result's sizes") if not target else b.Reshape(x, target)


RULES = (measure_before_transpose, reshape_before_transpose)
