"""Reductions, and the softmax and normalizations that are made of them."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphq.ir import Array
from graphq.testing.proving.semantics.elementwise import cast, exp, is_number, log, sqrt
from graphq.testing.proving.semantics.table import Call, NotCovered, defines, each
from graphq.testing.proving.terms import Dtype, Term, apply, as_terms, constant, given, pairwise, total

Reduction = Callable[[Sequence[Term], Dtype], Term]


def mean(terms: Sequence[Term], dtype: Dtype) -> Term:
    if dtype.kind != "f" or not terms:
        raise NotCovered
    return total(terms, dtype) / len(terms)


def largest(terms: Sequence[Term], dtype: Dtype) -> Term:
    return _extreme(Term.at_least, terms, dtype)


def _extreme(choose: Callable[[Term, Term], Term], terms: Sequence[Term], dtype: Dtype) -> Term:
    """Runtimes differ in what they make of NaN here."""
    if dtype.kind == "b" or not terms:
        raise NotCovered
    result = pairwise(choose, terms)
    return given(is_number(result), result) if dtype.kind == "f" else result


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda xs, dtype: total((apply("abs", x) for x in xs), dtype),
    "ReduceL2": lambda xs, dtype: sqrt(total((x * x for x in xs), dtype)),
    "ReduceLogSum": lambda xs, dtype: log(total(xs, dtype)),
    "ReduceLogSumExp": lambda xs, dtype: log(total(map(exp, xs), dtype)),
    "ReduceMax": largest,
    "ReduceMean": mean,
    "ReduceMin": lambda xs, dtype: _extreme(Term.at_most, xs, dtype),
    "ReduceProd": lambda xs, dtype: pairwise(operator.mul, xs or [constant(1, dtype)]),
    "ReduceSum": total,
    "ReduceSumSquare": lambda xs, dtype: total((x * x for x in xs), dtype),
}
_EXTREMES = ("ReduceMax", "ReduceMin")


def reduced(reduction: Reduction, x: Array, axes: Iterable[int], dtype: Dtype) -> Array:
    """The reduced axes stay, with size 1."""
    over = sorted({axis % x.ndim for axis in axes})
    shape = [1 if axis in over else size for axis, size in enumerate(x.shape)]
    rows = np.moveaxis(x, over, range(x.ndim - len(over), x.ndim))
    rows = rows.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in over))
    return as_terms([reduction(row, dtype) for row in rows.tolist()], shape)


@defines(*_EXTREMES, bit_exact=True)
@defines(*(name for name in _REDUCTIONS if name not in _EXTREMES))
def reduce_axes(call: Call, x: Array, _: Array | None = None) -> Array:
    # Runtimes add and multiply integers in other types, so an overflow need not wrap around.
    call.require(call.dtype().kind == "f" or call.name in _EXTREMES)
    is_idle = call.attribute("noop_with_empty_axes")
    axes = call.integers("axes") or ([] if is_idle else list(range(x.ndim)))
    call.require(x.ndim or not axes)
    result = reduced(_REDUCTIONS[call.name], x, axes, call.dtype())
    return result if call.attribute("keepdims") else result.squeeze(tuple({axis % x.ndim for axis in axes}))


@defines("GlobalMaxPool", bit_exact=True)
@defines("GlobalAveragePool")
def global_pool(call: Call, x: Array) -> Array:
    return reduced(largest if call.name == "GlobalMaxPool" else mean, x, range(2, x.ndim), call.dtype())


@defines("Softmax", "LogSoftmax")
def softmax(call: Call, x: Array) -> Array:
    axis = call.attribute("axis") % x.ndim
    powers = each(exp, x)
    sums = reduced(total, powers, [axis] if call.opset >= 13 else range(axis, x.ndim), call.dtype())
    return powers / sums if call.name == "Softmax" else x - each(log, sums)


def _standardized(call: Call, x: Array, axes: range, *, centred: bool = True) -> Array:
    deviations = x - reduced(mean, x, axes, call.dtype()) if centred else x
    variance = reduced(mean, deviations * deviations, axes, call.dtype())
    return as_terms(deviations / each(sqrt, variance + call.attribute("epsilon")))


def by_channel(vector: Array, rank: int) -> Array:
    return vector.reshape(len(vector), *[1] * (rank - 2))


@defines("LayerNormalization", "RMSNormalization")
def normalize_rows(call: Call, x: Array, gain: Array, bias: Array | None = None) -> Array:
    call.require(call.attribute("stash_type") == 1 and call.dtype(1) == call.dtype())
    axes = range(call.attribute("axis") % x.ndim, x.ndim)
    result = _standardized(call, x, axes, centred=call.name == "LayerNormalization") * gain
    return as_terms(result if bias is None else result + bias)


@defines("InstanceNormalization")
def normalize_instances(call: Call, x: Array, gain: Array, bias: Array) -> Array:
    normal = _standardized(call, x, range(2, x.ndim))
    return as_terms(normal * by_channel(gain, x.ndim) + by_channel(bias, x.ndim))


@defines("BatchNormalization")
def normalize_batch(call: Call, x: Array, *statistics: Array) -> Array:
    call.ignore("momentum")
    call.require(call.opset >= 7 and len(call.node.outputs) == 1 and not call.attribute("training_mode"))
    call.require(call.attribute("spatial", 1) and x.ndim >= 2)
    gain, offset, centre, variance = (
        by_channel(each(lambda term: cast(term, call.dtype()), vector), x.ndim) for vector in statistics
    )
    return as_terms((x - centre) / each(sqrt, variance + call.attribute("epsilon")) * gain + offset)
