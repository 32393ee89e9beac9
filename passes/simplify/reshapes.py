"""Reshape, Flatten, Squeeze and Unsqueeze, which all keep the elements in order."""

from graphq.dialects.onnx import integers
from graphq.formats.onnx.inference import elements_of, shape_of
from graphq.ir import Shape, Value
from graphq.passes.simplify.no_ops import keeps_shape
from graphq.rewrite import EXACT, Builder, Pattern, Skip, op, rule, v
from graphq.rewrite.editing import producer, stage


def _with_axes(name: str, x: Pattern) -> Pattern:
    return op.any_of(name)(x, v._.constant().optional(), axes=v._)


def _reshaped(x: Pattern) -> Pattern:
    plain = op.Reshape(x, v._, allowzero=v._) | op.Flatten(x, axis=v._)
    return plain | _with_axes("Squeeze", x) | _with_axes("Unsqueeze", x)


def constant_target(x: Value, result: Shape, present: Shape = ()) -> list[int] | None:
    """A target that reshapes `x` to `result`, with 0 for a size to copy and -1 for what is left.

    Reshape cannot work out a -1 when another size is zero. So beside sizes that vary, it is used only
    where the `present` target has it already.
    """
    source, target = shape_of(x) or (), []
    for axis, dim in enumerate(result):
        if isinstance(dim, int) and dim > 0:
            target.append(dim)
        else:
            target.append(0 if source[axis : axis + 1] == (dim,) else -1)
    if -1 not in target:
        return target
    has_it_already = bool(present) and present[target.index(-1)] == -1
    return target if target.count(-1) == 1 and (0 not in target or has_it_already) else None


def _reshape_directly(b: Builder, x: Value) -> Value | Skip:
    result = b.root.output.shape
    copies_sizes = b.root.is_op("Reshape") and not b.root.attrs.get("allowzero")
    present = elements_of(b.root.input(1)) if copies_sizes else None
    if result is None or (target := constant_target(x, result, present or ())) is None:
        return Skip("no constant target gives the result's sizes")
    return stage(b, "Reshape", x, shape=target).output


@rule(op.Reshape(v.x, v.target, allowzero=v._), keeps=EXACT, opset=5)
def fix_reshape_target(b: Builder, x: Value, target: Value) -> Value | Skip:
    """A target that is computed from the operand's own sizes is a constant, in which 0 copies a size."""
    return _reshape_directly(b, x) if target.const is None else Skip("the target is a constant")


@rule(_reshaped(_reshaped(v.x)), keeps=EXACT)
def drop_reshape_and_back(b: Builder, x: Value) -> Value | Skip:
    """Two changes of shape that end in the shape of x give x."""
    return x if keeps_shape(b, x) else Skip("the shape changes, or is unknown")


@rule(_with_axes("Unsqueeze", _with_axes("Unsqueeze", v.x).single_use().named("inner")), keeps=EXACT)
def merge_unsqueezes(b: Builder, x: Value, inner: Value) -> Value | Skip:
    """One Unsqueeze can add the axes of two."""
    first, second = integers(producer(inner), "axes") or [], integers(b.root, "axes") or []
    if inner.rank:
        first = [axis % inner.rank for axis in first]
        second = [axis % (inner.rank + len(second)) for axis in second]
    if min(first + second, default=0) < 0:
        return Skip("an axis counts from the end, and the rank is unknown")
    for added in sorted(second):
        first = [axis + (axis >= added) for axis in first]
    return stage(b, "Unsqueeze", x, axes=sorted(first + second)).output


@rule(_reshaped(_reshaped(v.x).single_use()), keeps=EXACT, opset=5)
def merge_reshapes(b: Builder, x: Value) -> Value | Skip:
    """Of two changes of shape, only the last matters."""
    if b.root.is_op("Reshape") and (given := integers(b.root, "shape")) is not None and 0 not in given:
        return b.like(b.root, x, b.root.input(1)).output
    return _reshape_directly(b, x)


RULES = (fix_reshape_target, drop_reshape_and_back, merge_unsqueezes, merge_reshapes)
