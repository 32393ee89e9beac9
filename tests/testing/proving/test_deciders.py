"""Each way of reasoning about terms agrees with evaluating them."""

import contextlib
import itertools
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from graphq.testing.proving import bits, reals
from graphq.testing.proving.claims import Claim, OutOfScope, Undecided
from graphq.testing.proving.evaluation import evaluate
from graphq.testing.proving.lemmas import simplified
from graphq.testing.proving.semantics.elementwise import cast
from graphq.testing.proving.terms import (
    BOOL,
    Term,
    apply,
    constant,
    fold,
    make,
    pairwise,
    subterms,
    variables,
    where,
)

FLOATS = [np.dtype(name) for name in ("float16", "float32", "float64")]
INTEGERS = [np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")]
HALF, SINGLE, DOUBLE = FLOATS


def edges(dtype):
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        numbers = [
            np.nan,
            np.inf,
            -np.inf,
            0.0,
            -0.0,
            0.5,
            -1.5,
            2.5,
            0.1,
            limits.max,
            limits.smallest_subnormal,
        ]
        return np.array(numbers, dtype)
    if dtype == BOOL:
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.max, limits.max // 2 + 2, 0, 3, *([-7] * (dtype.kind == "i"))], dtype)


def assert_z3_computes_the_same(terms):
    """Wherever they are defined. The terms hold only constants, and no lemma folds them."""
    goals = []
    for claim in (Claim(term, term).with_conditions() for term in terms):
        is_defined = bool(evaluate(claim.expected_defined))
        goals.append(claim.expected_defined.equals(is_defined))
        if is_defined:
            term, value = claim.expected, evaluate(claim.expected)
            goals.append(apply("isnan", term) if value != value else term.equals(value.item()))
            if term.dtype.kind == "f" and value == 0:
                goals.append((1 / term).below(0).equals(bool(np.signbit(value))))
    assert bits.falsify(pairwise(Term.__and__, goals)) is None


@pytest.mark.parametrize("dtype", [HALF, SINGLE, *INTEGERS[:2], INTEGERS[5]], ids=str)
def test_z3_is_given_each_operation_as_numpy_computes_it(dtype):
    values = [constant(x, dtype) for x in edges(dtype)]
    unary = ["neg", "abs", *(["sqrt", "floor", "ceil", "round", "isnan"] * (dtype.kind == "f"))]
    terms = [apply(op, x) for op in unary for x in values]
    for op, a, b in itertools.product(("add", "sub", "mul", "div", "max", "min", "lt", "eq"), values, values):
        if op != "div" or dtype.kind == "f" or b.payload:
            terms.append(apply(op, a, b))
    assert_z3_computes_the_same(terms)


def test_z3_is_given_each_conversion_as_numpy_computes_it():
    dtypes = [*FLOATS, *INTEGERS, BOOL]
    terms = [
        cast(constant(x, source), target) for source in dtypes for x in edges(source) for target in dtypes
    ]
    terms += [make("nearest", np.int32, [constant(x, SINGLE)]) for x in edges(SINGLE)[1:]]
    terms += [
        make("saturate", to, [constant(x, np.int32)]) for x in edges(INTEGERS[3]) for to in INTEGERS[:3]
    ]
    assert_z3_computes_the_same(terms)


def test_a_counterexample_comes_back_with_its_bits():
    [x], [n] = variables("x", SINGLE, (1,)), variables("n", INTEGERS[3], (1,))
    found = bits.falsify(~(x.equals(-0.1) & n.equals(-5)))
    assert (found[x], found[n]) == (np.float32(-0.1), -5)


def random_term(random, leaves, depth, numbers, operations):
    """A float term, which may pass through integers."""
    if not depth:
        return random.choice(leaves)
    dtype = leaves[0].dtype
    a = random_term(random, leaves, depth - 1, numbers, operations)
    b = random_term(random, leaves, random.randrange(depth), numbers, operations)
    a, b = random.sample([a, b if random.random() < 0.4 else constant(random.choice(numbers), dtype)], 2)
    match op := random.choice(operations):
        case "neg" | "abs" | "floor" | "round" | "sqrt" | "exp":
            return apply(op, b if a.op == "constant" else a)
        case "where":
            return where(
                random.choice([a.below(b), a.equals(b), apply("isnan", a)]),
                *random.sample([a, b, *leaves], 2),
            )
        case "quantize":
            to = random.choice(INTEGERS[:3])
            steps = make("nearest", np.int32, [b if a.op == "constant" else a]) + random.choice(
                [0, 3, -128, 2**31 - 9]
            )
            quantized = make("saturate", to, [steps]) if random.random() < 0.6 else cast(steps, to)
            return cast(quantized - random.choice([0, 5]), dtype)
    return apply(op, a, b)


def test_lemmas_keep_every_bit():
    random, leaves = Random(0), list(variables("x", HALF, (2,)))
    numbers = [1, 0, -0.0, -1, 0.3, 7, -2.5, 60000, 1e-7, np.inf, -np.inf, np.nan]
    operations = ["max", "min"] * 2 + [
        "add",
        "sub",
        "mul",
        "div",
        "neg",
        "floor",
        "round",
        "where",
        "quantize",
    ]
    values = np.append(edges(HALF), np.random.default_rng(0).normal(0, 100, 20).astype(HALF))
    cases = dict(zip(leaves, np.meshgrid(values, values), strict=True))
    changed = 0
    for _ in range(800):
        term = random_term(random, leaves, 3, numbers, operations)
        simple = fold(term, simplified, {})
        changed += simple is not term
        expected, actual = (
            np.broadcast_to(evaluate(x, cases), cases[leaves[0]].shape) for x in (term, simple)
        )
        # `nearest` is only ever applied to numbers.
        counts = np.ones(expected.shape, bool)
        for inner in subterms([term]):
            if inner.op == "nearest":
                counts &= ~np.isnan(evaluate(inner.args[0], cases))
        is_nan = np.isnan(expected) & np.isnan(actual)
        assert ((expected.view("u2") == actual.view("u2")) | is_nan)[counts].all()
    assert changed > 150


@pytest.mark.parametrize("pairs", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_terms_that_are_proved_equal_over_the_reals_have_equal_values(pairs):
    """Random terms are compared where their values are alike on a few points, so that the pairs are hard."""
    random, leaves = Random(0), list(variables("x", DOUBLE, (2,)))
    operations = ["add", "sub", "mul", "div", "max", "min", "neg", "abs", "sqrt", "exp", "where"]
    points = np.array([-3, -1, -0.5, 0, 0.25, 0.5, 1, 2, 5.5])
    cases = dict(zip(leaves, np.meshgrid(points, points), strict=True))
    alike, tried, proved, refuted = {}, set(), 0, 0
    while len(tried) < pairs:
        term = random_term(random, leaves, random.choice((2, 3)), [0, 1, 2, -1, 0.5], operations)
        values = np.broadcast_to(evaluate(term, cases), (len(points),) * 2)
        other, its_values = alike.setdefault(values[7, 5:7].round(9).tobytes(), (term, values))
        if other is term or (term, other) in tried or not np.isfinite(values[7, 5:7]).all():
            continue
        tried.add((term, other))
        with contextlib.suppress(Undecided, OutOfScope):
            if next(reals.counterexamples(Claim(term, other)), None) is not None:
                refuted += 1
                continue
            proved += 1
            is_real = np.ones(values.shape, bool)
            for inner in subterms([term]):
                is_real &= np.isfinite(evaluate(inner, cases))
            np.testing.assert_allclose(its_values[is_real], values[is_real], atol=1e-9)
    assert min(proved, refuted) > pairs / 10


@pytest.mark.parametrize(("shift", "is_proved"), [(0.0, True), (0.9, True), (1.1, False)])
def test_the_rounding_model_allows_one_step_and_no_more(shift, is_proved):
    [code] = variables("code", INTEGERS[1], (1,))
    steps = cast(code, SINGLE) * 0.37
    a, b = (make("saturate", np.uint8, [make("nearest", np.int32, [x])]) for x in (steps, steps + shift))
    assert (next(reals.counterexamples(Claim(a, b), Fraction(1)), None) is None) == is_proved


def test_the_rounding_model_sees_that_floats_round():
    """Over the reals the two sides are equal, but adding 2^26 in float32 loses up to four steps."""
    [code] = variables("code", INTEGERS[1], (1,))
    x = cast(code, SINGLE)
    a, b = (make("saturate", np.uint8, [make("nearest", np.int32, [y])]) for y in (x, x + 2**26 - 2**26))
    assert next(reals.counterexamples(Claim(a, b), Fraction(1)), None) is not None
