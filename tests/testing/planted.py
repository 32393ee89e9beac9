"""Rules whose truth is known: each wrong one has a fault of its own kind, and most have a right version."""

import math

import numpy as np
from onnx import TensorProto

from graphq.rewrite import DQ, EXACT, NO_OVERFLOW, ROUNDING, Q, Skip, op, rule, steps, v

RIGHT, WRONG = {}, {}
FLOATS = ("float32", "float16", "float64")


def planter(collection):
    def plant(pattern, keeps=EXACT, **options):
        def decorate(function):
            collection[function.__name__] = rule(pattern, keeps=keeps, **options)(function)
            return collection[function.__name__]

        return decorate

    return plant


right, wrong = planter(RIGHT), planter(WRONG)

TRANSPOSES = op.Transpose(op.Transpose(v.x, perm=v.p), perm=v.q)
REQUANTIZE = Q(DQ(v.q, v.old), v.new)
CONV_NORM = op.BatchNormalization(
    op.Conv(v.x, v.w.constant(), **v.attrs),
    *(capture.constant() for capture in (v.gamma, v.beta, v.mean, v.var)),
    epsilon=v.eps,
)


def folded_conv(b, x, w, attrs, gamma, beta, mean, var, eps):
    factor = gamma.numpy().astype(float) / np.sqrt(var.numpy().astype(float) + eps)
    weight = w.numpy() * factor.reshape(-1, *[1] * (w.rank - 1))
    bias = beta.numpy() - mean.numpy() * factor
    return b.Conv(x, weight.astype(w.dtype), bias.astype(w.dtype), **attrs)


@right(op.Neg(op.Neg(v.x)))
def drop_double_negation(b, x):
    return x


@right(op.MatMul(op.Neg(v.x), op.Neg(v.w)))
def cancel_signs_of_factors(b, x, w):
    return b.MatMul(x, w)


@right(TRANSPOSES)
def merge_transposes(b, x, p, q):
    return b.Transpose(x, perm=[p[i] for i in q])


@wrong(TRANSPOSES)
def compose_in_the_wrong_order(b, x, p, q):
    return b.Transpose(x, perm=[q[i] for i in p])


@right(REQUANTIZE)
def drop_requantize(b, q, old, new):
    return q if old == new and old.round_trips else None


@wrong(REQUANTIZE)
def forget_that_float16_is_coarse(b, q, old, new):
    return q if old == new else None


@wrong(REQUANTIZE)
def forget_the_zero_point(b, q, old, new):
    same = old.per_tensor and new.per_tensor and old.scale == new.scale and old.dtype == new.dtype
    return q if same and old.round_trips else None


@wrong(DQ(Q(v.x, v.qparams), v.qparams), steps(1))
def forget_saturation(b, x, qparams):
    return x


@right(Q(op.Relu(v.x), v.qparams))
def absorb_relu(b, x, qparams):
    return b.Q(x, qparams) if (qparams.bounds[0] == 0).all() else None


@wrong(Q(op.Relu(v.x), v.qparams))
def take_int8_to_start_at_zero(b, x, qparams):
    return None if qparams.zero_point.any() else b.Q(x, qparams)


@wrong(Q(op.Relu(v.x), v.qparams), steps(1))
def allow_a_zero_point_of_two(b, x, qparams):
    return b.Q(x, qparams) if qparams.dtype == np.uint8 and (qparams.zero_point <= 2).all() else None


@wrong(op.Transpose(DQ(v.q, v.qparams), perm=v.perm))
def forget_the_channel_axis(b, q, qparams, perm):
    return b.DQ(b.Transpose(q, perm=perm), qparams)


@right(
    Q(op.Mul(v.x.dtype("float32"), v.c.constant(lambda c: (c > 0.01) & (c < 100)).rank(0)), v.qparams),
    steps(1),
)
def fold_factor_into_scale(b, x, c, qparams):
    return b.Q(
        x,
        type(qparams)(
            np.asarray(qparams.scale / c.numpy()), qparams.zero_point, qparams.axis, qparams.block_size
        ),
    )


@wrong(Q(op.Add(v.x, v.c.constant()), v.qparams), steps(1))
def allow_two_steps(b, x, c, qparams):
    small = c.rank == 0 and qparams.per_tensor and abs(c.numpy()) <= 2 * qparams.scale
    return b.Q(x, qparams) if small else None


@wrong(op.Round(v.x))
def round_ties_upwards(b, x):
    return b.Floor(b.Add(x, 0.5))


@right(op.Add(v.x, v.zero.constant(lambda c: c == 0).rank(0)))
def drop_zero(b, x, zero):
    return x


@wrong(op.Add(v.x, v.zero.constant(lambda c: c == 0)))
def forget_broadcasting(b, x, zero):
    return x


@wrong(op.Mul(v.x, v.c.constant().rank(0)))
def take_nearly_one_for_one(b, x, c):
    return x if np.allclose(c.numpy(), 1) else None


@wrong(op.Mul(v.x, v.c.constant()))
def read_only_the_first_element(b, x, c):
    return x if c.numpy().flat[0] == 1 and c.shape == x.shape else None


@right(op.Add(op.Add(v.x, v.a.constant()), v.c.constant()), ROUNDING, assumes=NO_OVERFLOW)
def merge_addends(b, x, a, c):
    return b.Add(x, np.asarray(a.numpy() + c.numpy()))


@wrong(op.Add(op.Add(v.x, v.a.constant()), v.c.constant()))
def call_reassociation_exact(b, x, a, c):
    return b.Add(x, np.asarray(a.numpy() + c.numpy()))


@right(op.Div(v.x.dtype(*FLOATS), v.c.constant(lambda c: c != 0)), ROUNDING, assumes=NO_OVERFLOW)
def multiply_by_reciprocal(b, x, c):
    return b.Mul(x, np.asarray(1 / c.numpy()))


@wrong(op.Div(op.Mul(v.x, v.a.constant()), v.c.constant(lambda c: c != 0)), ROUNDING)
def forget_integer_division(b, x, a, c):
    return b.Mul(x, np.asarray(a.numpy() / c.numpy()).astype(x.dtype))


@right(op.Add(op.Mul(v.x, v.a), op.Mul(v.x, v.c)), ROUNDING, assumes=NO_OVERFLOW)
def factor_out(b, x, a, c):
    return b.Mul(x, b.Add(a, c))


@wrong(op.Not(op.Less(v.x, v.y)))
def forget_nan(b, x, y):
    return b.GreaterOrEqual(x, y)


@wrong(op.Where(op.Greater(v.x, v.y), v.p, v.q))
def forget_equality(b, x, y, p, q):
    return b.Where(b.Less(x, y), q, p)


@wrong(op.Sqrt(op.Mul(v.x, v.x)), ROUNDING)
def forget_negative_numbers(b, x):
    return x


@right(op.Cast(v.x, to=v.to))
def drop_idle_cast(b, x, to):
    return x if x.dtype == b.root.output.dtype else None


@wrong(op.Cast(op.Cast(v.x.dtype("int32"), to=TensorProto.FLOAT), to=TensorProto.INT32))
def take_float32_to_hold_any_int32(b, x):
    return x


@wrong(op.Cast(op.Cast(v.x, to=v.middle), to=v.to))
def skip_a_narrowing_cast(b, x, middle, to):
    return b.Cast(x, to=to)


@right(op.Reshape(op.Reshape(v.x, v._), v.shape.constant(lambda dims: dims != 0)))
def merge_reshapes(b, x, shape):
    return b.Reshape(x, shape)


@wrong(op.Reshape(op.Reshape(v.x, v._), v.shape.constant()))
def forget_that_zero_copies_a_dimension(b, x, shape):
    return b.Reshape(x, shape)


@wrong(op.Slice(v.x, *v._))
def take_unknown_sizes_for_equal(b, x):
    return x if x.shape == b.root.output.shape else None


@right(op.Concat(op.Concat(*v.inner, axis=v.axis), *v.rest, axis=v.axis))
def flatten_concat(b, inner, rest, axis):
    return b.Concat(*inner, *rest, axis=axis)


@wrong(op.Concat(op.Concat(*v.inner, axis=v._), *v.rest, axis=v.axis))
def forget_the_inner_axis(b, inner, rest, axis):
    return b.Concat(*inner, *rest, axis=axis)


@right(CONV_NORM, ROUNDING)
def fold_batch_norm(b, x, w, attrs, gamma, beta, mean, var, eps):
    return folded_conv(b, x, w, attrs, gamma, beta, mean, var, eps)


@wrong(CONV_NORM, ROUNDING)
def assume_the_default_epsilon(b, x, w, attrs, gamma, beta, mean, var, eps):
    return folded_conv(b, x, w, attrs, gamma, beta, mean, var, 1e-5)


@right(op.Add(op.MatMul(v.x.rank(2), v.w.rank(2)), v.bias.rank(1)), ROUNDING)
def fuse_gemm(b, x, w, bias):
    fits = isinstance(w.shape[1], int) and bias.shape == w.shape[1:]
    return b.Gemm(x, w, bias) if fits else None


@wrong(op.Add(op.Gemm(v.x, v.w, beta=v.beta), v.bias.constant().rank(0)), ROUNDING)
def forget_beta(b, x, w, beta, bias):
    return b.Gemm(x, w, bias, beta=beta)


GELU = op.Mul(op.Mul(v.x, op.Add(op.Erf(op.Div(v.x, v.root.constant().rank(0))), 1)), 0.5)
ROOT_OF_TWO = math.sqrt(2)


@right(GELU, ROUNDING, opset=20)
def fuse_gelu(b, x, root):
    return b.Gelu(x) if root.numpy() == root.dtype.type(ROOT_OF_TWO) else Skip("not the root of 2")


@wrong(GELU, ROUNDING, opset=20)
def approximate_gelu(b, x, root):
    return b.Gelu(x, approximate="tanh") if root.numpy() == root.dtype.type(ROOT_OF_TWO) else None


@right(op.Div(op.Exp(v.x), op.ReduceSum(op.Exp(v.x), v.axes.constant().shape(1))), ROUNDING, opset=13)
def fuse_softmax(b, x, axes):
    return b.Softmax(x, axis=int(axes.numpy()[0]))


@right(op.Reciprocal(op.Add(op.Exp(op.Neg(v.x)), 1)), ROUNDING)
def fuse_sigmoid(b, x):
    return b.Sigmoid(x)


@right(op.MaxPool(op.Relu(v.x), **v.attrs))
def pool_before_relu(b, x, attrs):
    return b.Relu(b.MaxPool(x, **attrs))


@wrong(op.AveragePool(op.Relu(v.x), **v.attrs), ROUNDING)
def average_before_relu(b, x, attrs):
    return b.Relu(b.AveragePool(x, **attrs))


@wrong(op.Max(v.x, op.Mul(v.x, v.slope.constant().rank(0).dtype("float32"))))
def forget_steep_slopes(b, x, slope):
    return b.LeakyRelu(x, alpha=float(slope.numpy()))


@right([op.Split(v.x, num_outputs=2)[0], op.Neg(v.x)], opset=18)
def keep_two_roots(b, x):
    return (
        None
        if x.producer
        else [b.node("Split", b.Identity(x), outputs=2, num_outputs=2).output, b.Neg(b.Identity(x))]
    )


@wrong([op.Sin(v.x), op.Cos(v.x)], ROUNDING)
def swap_two_roots(b, x):
    return None if x.producer else [b.Cos(b.Identity(x)), b.Sin(b.Identity(x))]


@right(op.any_of("Floor", "Ceil", "Round")(op.any_of("Floor", "Ceil")(v._).named("whole")))
def drop_second_rounding(b, whole):
    return whole


@wrong(op.Relu(op.Neg(v.x).named("negated")))
def edit_a_value_that_others_read(b, x, negated):
    result = b.Relu(b.Mul(x, -1))
    if negated.is_output:
        negated.graph.set_outputs([x if value is negated else value for value in negated.graph.outputs])
    return result


@wrong(op.Clip(v.x, v.low.optional(), v.high.optional()), opset=13)
def assume_both_limits(b, x, low, high):
    return (
        x
        if low.const and high.const and np.isinf([low.numpy(), high.numpy()]).all()
        else b.Min(b.Max(x, low), high)
    )


@wrong(op.Neg(v.x))
def hard_code_float32(b, x):
    return b.Mul(x, np.float32(-1))


@wrong(op.Softmax(op.Transpose(v.x, perm=v.perm), axis=v.axis), ROUNDING, opset=range(11, 22))
def forget_that_old_softmax_flattens(b, x, perm, axis):
    return b.Transpose(b.Softmax(x, axis=perm[axis]), perm=perm)


@wrong(op.Add(v.x, v.y))
def commute_for_ever(b, x, y):
    return b.Add(y, x)


@wrong(op.ReduceSum(v.x, v.axes.constant()), ROUNDING)
def give_up_on_long_rows(b, x, axes):
    return b.ReduceMean(x, axes) if isinstance(x.shape[-1], int) and x.shape[-1] > 16 else None


@wrong(op.Mul(v.x, v.c.constant(lambda c: np.isclose(c, 1, atol=1e-3)).rank(0)), keeps=ROUNDING)
def drop_factor_within_a_wide_margin(b, x, c):
    return x


@wrong(op.Div(op.Mul(v.x, 2), 2))
def cancel_a_doubling_that_overflows(b, x):
    return x
