"""`check_rule` grows shape variables, optional nodes and approximate constants."""

import pytest

from graphq.rewrite import ROUNDING, approx, op, rule, v
from graphq.testing import check_rule

X = v.x.dtype("float32")


def test_shape_variables_are_grown_equal():
    @rule(op.Add(X.shape(*v.front, 5, v.N), v.y.shape(v.N, 1, 5, v.N)), keeps=ROUNDING)
    def add_as_sum(b, x, y, N):
        assert x.shape[-1] == y.shape[0] == N
        return b.Sum(x, y)

    check_rule(add_as_sum, count=10)


@pytest.mark.parametrize("result", [lambda b, x: b.Relu(x), lambda b, x: b.Relu(b.Neg(x))])
def test_an_optional_node_is_grown_both_ways(result):
    @rule(op.Max(op.Neg(X).maybe(), 0.0), keeps=ROUNDING)
    def forget_a_case(b, x):
        return result(b, x)

    with pytest.raises(AssertionError, match="is wrong"):
        check_rule(forget_a_case)


def test_the_margin_of_a_constant_counts_against_the_rule():
    def doubling(**margin):
        return rule(op.Mul(X, approx(2, **margin)), keeps=ROUNDING)(lambda b, x: b.Add(x, x))

    check_rule(doubling(), count=20)
    with pytest.raises(AssertionError, match="is wrong"):
        check_rule(doubling(rtol=1e-2))
