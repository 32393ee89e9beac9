"""Rules that are wrong only at an edge of the values, the shapes or the opsets, and their right versions."""

import math

import numpy as np
from onnx import TensorProto

from graphq.rewrite import FINITE, NO_OVERFLOW, NO_UNKNOWN_BROADCAST, NONEMPTY, ROUNDING, op, v, within
from tests.testing.planted import planter

RIGHT, WRONG = {}, {}
right, wrong = planter(RIGHT), planter(WRONG)

SINGLE, HALF = v.x.dtype("float32"), v.x.dtype("float16")
SCALAR = v.c.constant().rank(0)
LAST = np.array([-1])

# Overflow of exp


@wrong(op.Softplus(SINGLE), ROUNDING)
def spell_out_softplus(b, x):
    return b.Log(b.Add(b.Exp(x), 1))


@right(op.Softplus(SINGLE), ROUNDING, assumes=within(-50, 50))
def spell_out_softplus_of_modest_values(b, x):
    return b.Log(b.Add(b.Exp(x), 1))


@right(op.Softplus(SINGLE), ROUNDING)
def spell_out_softplus_stably(b, x):
    return b.Add(b.Relu(x), b.Log(b.Add(b.Exp(b.Neg(b.Abs(x))), 1)))


@right(op.Log(op.Add(op.Exp(SINGLE), 1)), ROUNDING)
def fuse_softplus(b, x):
    return b.Softplus(x)


@wrong(op.LogSoftmax(SINGLE, axis=v.axis), ROUNDING, assumes=FINITE)
def take_the_log_of_softmax(b, x, axis):
    return b.Log(b.Softmax(x, axis=axis))


@right(op.Log(op.Softmax(SINGLE, axis=v.axis)), ROUNDING)
def fuse_log_softmax(b, x, axis):
    return b.LogSoftmax(x, axis=axis)


@wrong(op.Reciprocal(op.Add(op.Exp(op.Neg(SINGLE)), 1)), ROUNDING, assumes=FINITE)
def turn_sigmoid_over(b, x):
    return b.Div(e := b.Exp(x), b.Add(e, 1))


@right(op.Mul(SINGLE, op.Sigmoid(v.x)), ROUNDING, assumes=FINITE)
def spell_out_swish(b, x):
    return b.Div(x, b.Add(b.Exp(b.Neg(x)), 1))


@wrong(op.Exp(op.Sub(SINGLE, v.z)), ROUNDING, assumes=FINITE)
def split_an_exponent(b, x, z):
    return b.Div(b.Exp(x), b.Exp(z))


@right(op.Softmax(SINGLE, axis=-1), ROUNDING, opset=18)
def spell_out_softmax_stably(b, x):
    e = b.Exp(b.Sub(x, b.ReduceMax(x, LAST)))
    return b.Div(e, b.ReduceSum(e, LAST))


@right(op.Sqrt(op.Mul(SINGLE, v.x)), ROUNDING)
def take_the_magnitude(b, x):
    return b.Abs(x)


# Infinities and masks


@wrong(op.Relu(SINGLE), ROUNDING, opset=9)
def gate_by_multiplying(b, x):
    return b.Mul(x, b.Cast(b.Greater(x, 0), to=TensorProto.FLOAT))


@right(op.Relu(SINGLE), opset=9, assumes=FINITE)
def gate_finite_values_by_multiplying(b, x):
    return b.Mul(x, b.Cast(b.Greater(x, 0), to=TensorProto.FLOAT))


@wrong(op.Where(op.Greater(SINGLE, v.z), v.x, v.z), opset=9)
def take_a_choice_for_a_maximum(b, x, z):
    return b.Max(x, z)


@wrong(op.Sub(SINGLE, v.x), ROUNDING, opset=9)
def cancel_a_difference(b, x):
    return b.ConstantOfShape(b.Shape(x))


@wrong(op.Max(SINGLE, SCALAR), ROUNDING, opset=8)
def take_a_maximum_by_relu(b, x, c):
    return b.Add(b.Relu(b.Sub(x, c)), c)


@wrong(op.Add(op.Mul(SINGLE, 0.125), v.mask), ROUNDING, assumes=FINITE)
def scale_after_masking(b, x, mask):
    return b.Mul(b.Add(x, b.Mul(mask, 8)), 0.125)


@wrong(op.Softmax(op.Where(v.m, SINGLE, SCALAR), axis=-1), ROUNDING, opset=13, assumes=FINITE)
def make_a_large_penalty_infinite(b, m, x, c):
    return b.Softmax(b.Where(m, x, -math.inf), axis=-1) if c.numpy() <= -1e9 else None


@wrong(op.Clip(SINGLE, v.low.constant(), v.high.constant()), opset=11)
def take_wide_limits_for_none(b, x, low, high):
    return x if low.numpy() < -1e30 and high.numpy() > 1e30 else None


# The limits of float16


@wrong(op.Mul(op.Mul(HALF, v.a.constant()), SCALAR), ROUNDING, assumes=FINITE)
def merge_half_factors(b, x, a, c):
    with np.errstate(all="ignore"):
        return b.Mul(x, np.asarray(a.numpy() * c.numpy()))


@wrong(
    op.Div(op.Div(HALF, v.a.constant(lambda a: a > 1)), v.c.constant(lambda c: c > 1)),
    ROUNDING,
    assumes=FINITE,
)
def merge_half_divisors_until_they_underflow(b, x, a, c):
    return b.Mul(x, np.asarray(1 / (a.numpy().astype(float) * c.numpy()), np.float16))


@wrong(op.Add(op.Add(HALF, v.a.constant()), v.c.constant()), ROUNDING, assumes=FINITE)
def merge_half_addends(b, x, a, c):
    return b.Add(x, np.asarray(a.numpy() + c.numpy()))


@wrong(op.Add(op.Mul(HALF, 0.5), op.Mul(v.z, 0.5)), ROUNDING)
def add_before_halving(b, x, z):
    return b.Mul(b.Add(x, z), 0.5)


@right(op.Mul(op.Add(HALF, v.z), 0.5), ROUNDING)
def halve_before_adding(b, x, z):
    return b.Add(b.Mul(x, 0.5), b.Mul(z, 0.5))


@wrong(
    op.Cast(op.ReduceMean(op.Mul(*[op.Cast(HALF, to=1)] * 2), axes=v.axes), to=10), ROUNDING, opset=range(18)
)
def square_in_half_precision(b, x, axes):
    return b.ReduceMean(b.Mul(x, x), axes=axes)


@wrong(op.Mul(op.MatMul(HALF, v.w.constant().rank(2)), SCALAR), ROUNDING, assumes=FINITE)
def fold_a_factor_into_half_weights(b, x, w, c):
    with np.errstate(all="ignore"):
        return b.MatMul(x, np.asarray(w.numpy() * c.numpy()))


@wrong(op.Add(op.Cast(HALF, to=1), SCALAR), ROUNDING, assumes=FINITE)
def add_before_widening_halves(b, x, c):
    with np.errstate(all="ignore"):
        narrow = c.numpy().astype(np.float16)
    return b.Cast(b.Add(x, narrow), to=1) if narrow == c.numpy() == 0 or np.isinf(narrow) else None


@right(op.Div(v.x.dtype("float16", "float32"), SCALAR), ROUNDING)
def multiply_by_a_normal_reciprocal(b, x, c):
    limits = np.finfo(c.dtype)
    is_normal = limits.tiny <= abs(c.numpy()) <= 1 / limits.tiny
    return b.Mul(x, np.asarray(1 / c.numpy())) if is_normal else None


@wrong(
    op.ReduceMean(op.Pow(op.Sub(SINGLE, op.ReduceMean(v.x, [-1])), 2), [-1]),
    ROUNDING,
    opset=18,
    assumes=NO_OVERFLOW & FINITE,
)
def take_the_variance_in_one_pass(b, x):
    mean = b.ReduceMean(x, LAST)
    return b.Sub(b.ReduceMean(b.Mul(x, x), LAST), b.Mul(mean, mean))


# Integers


@wrong(op.Equal(op.Cast(v.x.dtype("int64"), to=1), op.Cast(v.z.dtype("int64"), to=1)), opset=11)
def compare_before_rounding(b, x, z):
    return b.Equal(x, z)


@wrong(op.Cast(op.Cast(v.x.dtype("int64"), to=TensorProto.DOUBLE), to=TensorProto.INT64))
def take_float64_to_hold_any_int64(b, x):
    return x


@right(op.Cast(op.Cast(v.x.dtype("int32"), to=TensorProto.DOUBLE), to=TensorProto.INT32))
def drop_a_passage_through_float64(b, x):
    return x


@wrong(op.Floor(SINGLE), opset=9, assumes=within(0, 1e30))
def floor_by_casting(b, x):
    return b.Cast(b.Cast(x, to=TensorProto.INT64), to=TensorProto.FLOAT)


@wrong(op.Greater(op.Sub(v.x.dtype("int32"), v.z), 0), opset=9)
def compare_without_subtracting(b, x, z):
    return b.Greater(x, z)


@right(op.Greater(op.Sub(v.x.dtype("int32"), v.z), 0), opset=9, assumes=NO_OVERFLOW)
def compare_small_numbers_without_subtracting(b, x, z):
    return b.Greater(x, z)


@wrong(op.Abs(op.Sub(v.x, v.z)), opset=14)
def swap_an_unsigned_difference(b, x, z):
    return None if b.root.origin else b.Abs(b.Sub(z, x))


@wrong(op.Div(op.Mul(v.x.dtype("int64"), 4), 2))
def shorten_a_fraction_that_wraps(b, x):
    return b.Mul(x, 2)


@right(op.Add(op.Add(v.x.dtype("int32", "int64", "uint8"), v.a.constant()), v.c.constant()))
def merge_addends_that_wrap_alike(b, x, a, c):
    return b.Add(x, np.asarray(np.add(a.numpy(), c.numpy())))


@wrong(op.Add(op.Add(v.x.dtype("int64"), v.a.constant().rank(0)), SCALAR))
def merge_addends_in_floats(b, x, a, c):
    total = float(a.numpy()) + float(c.numpy())
    return b.Add(x, int(total)) if abs(total) < 2**62 else None


@wrong(op.Less(op.Cast(v.x.dtype("uint8"), to=6), SCALAR), opset=9)
def narrow_the_constant(b, x, c):
    return b.Less(x, c.numpy().astype(np.uint8)) if c.numpy() >= 0 else None


@wrong(op.Relu(op.Abs(v.x).named("magnitude")), opset=14)
def take_a_magnitude_for_positive(b, x, magnitude):
    return magnitude


@right(op.Div(v.x.dtype("int32"), v.z), opset=7)
def divide_again(b, x, z):
    return None if b.root.origin else b.Div(x, z)


# Shapes


@wrong(op.Reshape(v.x.rank(2), op.Shape(v.z.rank(2))), opset=7)
def leave_the_last_size_to_be_inferred(b, x, z):
    return b.Reshape(x, [0, -1]) if isinstance(x.shape[0], str) and x.shape[0] == z.shape[0] else None


@wrong(op.ReduceMean(SINGLE.rank(1), keepdims=0), ROUNDING, assumes=NO_OVERFLOW)
def take_an_open_size_for_one(b, x):
    return None if isinstance(x.shape[0], int) else b.ReduceSum(x, keepdims=0)


@wrong(op.Flatten(v.x.rank(3)))
def flatten_by_reshaping(b, x):
    return b.Reshape(x, [0, -1])


@right(op.Flatten(v.x.rank(3)), assumes=NONEMPTY)
def flatten_what_is_there_by_reshaping(b, x):
    return b.Reshape(x, [0, -1])


@wrong(op.Add(v.x.shape(1), v.zero.constant(lambda c: c == 0).rank(1)))
def forget_that_an_empty_constant_is_all_zeros(b, x, zero):
    return x if zero.numpy().size <= 1 else None


@wrong(op.GlobalAveragePool(SINGLE), ROUNDING, opset=18)
def pool_at_most_two_axes(b, x):
    return x.rank and b.ReduceMean(x, [2] if x.rank == 3 else [2, 3])


@right(op.GlobalAveragePool(SINGLE), ROUNDING, opset=18)
def pool_by_reducing(b, x):
    return x.rank and b.ReduceMean(x, list(range(2, x.rank)))


@wrong(op.Transpose(v.x, perm=v.perm))
def look_at_three_axes_only(b, x, perm):
    return x if perm and len(perm) > 2 and perm[:3] == [0, 1, 2] else None


@wrong(op.MatMul(op.Transpose(SINGLE, perm=v.perm), v.w.constant().rank(2)), ROUNDING, opset=12)
def expect_at_most_two_batch_axes(b, x, perm, w):
    rank = len(perm or ())
    if rank < 2 or perm[-2:] != [rank - 1, rank - 2] or (rank == 4 and perm[0] != 0):
        return None
    return b.Einsum(x, w, equation="...ji,jk->...ik")


@wrong(op.Expand(v.x, op.Shape(v.z)), opset=8)
def take_unknown_shapes_for_equal(b, x, z):
    return x if x.shape is not None and x.shape == z.shape else None


@wrong(op.Reshape(v.x, op.Shape(v.z)), assumes=NONEMPTY)
def take_unknown_shapes_of_one_size_for_equal(b, x, z):
    return x if x.shape is not None and x.shape == z.shape else None


@right(op.Shape(op.Add(v.x.rank(1), v.z.rank(1))), assumes=NO_UNKNOWN_BROADCAST)
def take_unknown_sizes_not_to_broadcast(b, x, z):
    return None if x.shape == (1,) else b.Shape(x)


@wrong(op.Expand(v.x.rank(1), op.Shape(v.z.rank(1))), opset=8)
def take_any_two_symbols_for_equal(b, x, z):
    return x if all(isinstance(y.shape[0], str) for y in (x, z)) else None


@wrong(op.ReduceSum(v.x, keepdims=0), ROUNDING)
def take_an_unknown_rank_for_a_scalar(b, x):
    return None if x.shape else x


@wrong(op.ArgMax(SINGLE.rank(1), keepdims=0), opset=9)
def pass_positions_through_eight_bits(b, x):
    return None if b.root.origin else b.Cast(b.Cast(b.ArgMax(x, keepdims=0), to=TensorProto.UINT8), to=7)


@wrong(op.Gather(v.x, v.i.dtype("int64"), axis=v.axis))
def pass_indices_through_sixteen_bits(b, x, i, axis):
    return b.Gather(x, b.Cast(b.Cast(i, to=TensorProto.INT16), to=TensorProto.INT32), axis=axis)


@wrong(op.Sum(*v.xs), ROUNDING, opset=8, assumes=NO_OVERFLOW & FINITE)
def expect_at_most_three_addends(b, xs):
    return b.Add(b.Add(xs[0], xs[1]), xs[2]) if len(xs) > 2 else None


@wrong(op.ReduceSum(SINGLE.rank(1), keepdims=0), ROUNDING, opset=13, assumes=NO_OVERFLOW)
def sum_long_rows_in_two_halves(b, x):
    if not isinstance(n := x.shape[0], int) or n <= 512:
        return None
    return b.ReduceSum(b.Add(b.Slice(x, [0], [n // 2]), b.Slice(x, [n - n // 2], [n])), keepdims=0)


@wrong(op.Slice(v.x.rank(1), [0], v.end.constant()), opset=10)
def take_a_far_end_for_the_end(b, x, end):
    return x if end.numpy()[0] >= 100_000 else None


@wrong(op.Range(0, op.Size(v.x.rank(1)), 1), opset=11)
def look_positions_up_in_a_short_table(b, x):
    return b.Slice(np.arange(512), [0], b.Shape(x))


# Opsets and attributes


@wrong(op.Mul(SINGLE, op.Tanh(op.Softplus(v.x))), ROUNDING)
def fuse_mish_in_any_opset(b, x):
    return b.Mish(x)


@right(op.Mul(SINGLE, op.Tanh(op.Softplus(v.x))), ROUNDING, opset=18)
def fuse_mish(b, x):
    return b.Mish(x)


@wrong(op.GlobalMaxPool(SINGLE.rank(3)), opset=11)
def be_one_opset_late(b, x):
    return b.ReduceMax(x, [2]) if b.opset > 18 else b.ReduceMax(x, axes=[2])


@wrong(op.Exp(op.LogSoftmax(SINGLE)), ROUNDING)
def forget_the_old_default_axis(b, x):
    return b.Softmax(x, axis=-1)


@wrong(op.Relu(op.Clip(SINGLE, **v._)), opset=7)
def forget_the_old_limits(b, x):
    return b.Relu(x) if x.sole_user and len(x.sole_user.inputs) == 1 and b.opset < 13 else None


@wrong(
    op.ReduceSum(op.Neg(SINGLE), v.axes.constant(), keepdims=v.keep, noop_with_empty_axes=v._),
    ROUNDING,
    opset=13,
)
def forget_that_no_axes_can_mean_none(b, x, axes, keep):
    return b.Neg(b.ReduceSum(x, axes, keepdims=keep))


@wrong(op.Pad(op.Pad(SINGLE, v.p.constant(), mode=v.mode), v.q.constant(), mode=v.mode), opset=11)
def merge_pads_that_reflect(b, x, p, mode, q):
    is_padding = min(p.numpy().min(), q.numpy().min()) >= 0
    return b.Pad(x, p.numpy() + q.numpy(), mode=mode) if is_padding else None


@wrong(op.Resize(SINGLE, None, v.scales.constant(), **v.attrs), opset=13)
def drop_a_resize_to_the_same_shape(b, x, scales, attrs):
    is_cubic = attrs.get("mode") == "cubic"
    return x if is_cubic and b.root.output.shape[3:] == x.shape[3:] else None


@wrong(op.Relu(op.LSTM(SINGLE, v.w, v.r, hidden_size=v.n, direction=v._)), ROUNDING)
def forget_the_direction(b, x, w, r, n):
    return None if b.root.origin else b.Relu(b.LSTM(x, w, r, hidden_size=n))


@wrong(op.Dropout(SINGLE, v._, v._), opset=12)
def forget_the_training_mode(b, x):
    return x


@wrong(op.Resize(SINGLE, None, v.scales, mode="linear", antialias=v._), opset=18)
def forget_to_antialias(b, x, scales):
    return None if b.root.origin else b.Resize(x, None, scales, mode="linear")


@wrong(op.Conv(SINGLE, v.w.constant(), auto_pad="SAME_UPPER"), ROUNDING, assumes=NO_OVERFLOW & FINITE)
def pad_by_one_for_any_kernel(b, x, w):
    kernel = w.shape[2:]
    return b.Conv(x, w, pads=[int(n > 1) for n in kernel] * 2) if all(n % 2 for n in kernel) else None


# A large pattern


def _heads(name, perm):
    projected = op.Add(
        op.MatMul(SINGLE, getattr(v, f"w{name}").constant()), getattr(v, f"b{name}").constant()
    )
    return op.Transpose(op.Reshape(projected.named(name), getattr(v, f"s{name}").constant()), perm=perm)


_SCORES = op.Div(op.MatMul(_heads("q", [0, 2, 1, 3]), _heads("k", [0, 2, 3, 1])), v.root.constant().rank(0))
_CONTEXT = op.MatMul(op.Softmax(op.Add(_SCORES, v.mask), axis=v.axis), _heads("u", [0, 2, 1, 3]))
ATTENTION = op.Reshape(op.Transpose(_CONTEXT, perm=[0, 2, 1, 3]), v.merged.constant())


def attend(b, depth_of, *, x, q, k, u, sq, sk, su, root, mask, axis, merged, **_):
    """As exporters spell it: the targets copy the batch and the length, and the scale is the usual one."""
    target = sq.numpy().tolist()
    if (
        target[:2] != [0, 0]
        or min(target[2:]) < 1
        or not target == sk.numpy().tolist() == su.numpy().tolist()
    ):
        return None
    heads, depth = target[2:]
    if (
        axis not in (-1, 3)
        or x.rank != 3
        or not np.isclose(root.numpy(), math.sqrt(depth), rtol=1e-7, atol=0)
    ):
        return None
    q, k, u = (b.Transpose(b.Reshape(y, sq), perm=[0, 2, 1, 3]) for y in (q, k, u))
    scores = b.Mul(b.Einsum(q, k, equation="bhid,bhjd->bhij"), depth_of(heads, depth) ** -0.5)
    context = b.Einsum(b.Softmax(b.Add(scores, mask), axis=-1), u, equation="bhij,bhjd->bihd")
    return b.Reshape(context, merged)


@right(ATTENTION, ROUNDING, opset=13, assumes=NONEMPTY)
def attend_by_einsum(b, **captures):
    return attend(b, lambda heads, depth: depth, **captures)


@wrong(ATTENTION, ROUNDING, opset=13, assumes=NONEMPTY)
def scale_by_the_whole_width(b, **captures):
    return attend(b, lambda heads, depth: heads * depth, **captures)
