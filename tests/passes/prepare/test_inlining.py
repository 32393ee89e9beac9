import numpy as np
import pytest

from graphq import PassManager
from graphq.passes.prepare import Inline, UpgradeOpset
from graphq.runtime import open_session
from tests.passes.texts import ops, parse, rewritten


def header(opset=17):
    return f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]>'


def test_each_call_gets_its_own_attributes_or_the_defaults():
    text = f"""(float[N,3] x) => (float[N,3] y) {{ t = local.Leak<slope=0.5, by=3.0>(x) y = local.Leak(t) }}
        {header()} Leak <slope, by: float = 2.0> (a) => (b)
        {{ c = Constant<value_float: float = @by>() d = LeakyRelu<alpha: float = @slope>(a)
        b = Mul(c, d) }}"""
    model = rewritten(Inline(), text)
    assert [node.attrs.get("alpha") for node in model.graph.nodes if node.is_op("LeakyRelu")] == [0.5, None]
    assert not model.functions
    assert list(model.opsets) == [""]


def test_calls_nest_and_reach_into_branches():
    text = f"""(bool c, float[3] x) => (float[3] y) {{ y = local.Choose<slope=0.25>(c, x) }}
        {header()} Choose <slope> (c, a) => (b) {{ b = If(c) <
            then_branch = one () => (float[3] p) {{ p = local.Leak<alpha: float = @slope>(a) }},
            else_branch = other () => (float[3] q) {{ q = Elu<alpha: float = @slope>(a) }}> }}
        {header()} Leak <alpha> (a) => (b) {{ b = LeakyRelu<alpha: float = @alpha>(a) }}"""
    assert ops(rewritten(Inline(), text)) == "If LeakyRelu Elu"


def test_a_call_may_leave_out_operands_and_ignore_results():
    text = f"""(float[8] x) => (float[8] y) <float top = {{0.5}}> {{ y, unread = local.Limit(x, "", top) }}
        {header()} Limit (a, low, high) => (b, c) {{ b = Clip(a, low, high) c = Neg(a) }}"""
    assert ops(rewritten(Inline(), text)) == "Clip"


@pytest.mark.parametrize(
    ("outer", "inner", "in_model", "in_function"),
    [
        (13, 11, "Unsqueeze(t, zero)", "Unsqueeze<axes=[0]>(a)"),
        (11, 13, "Unsqueeze<axes=[0]>(t)", "Unsqueeze(a, z)"),
    ],
)
def test_the_older_of_two_opsets_is_upgraded(outer, inner, in_model, in_function):
    text = f"""(float[3] x) => (float[1,1,3] y) <int64[1] zero = {{0}}> {{ t = local.Lift(x) y = {in_model} }}
        {header(inner)} Lift (a) => (b) {{ z = Constant<value = int64[1] {{0}}>() b = {in_function} }}"""
    model = PassManager([Inline()]).run(parse(text, outer))
    assert model.opsets == {"": 13}
    assert open_session(model).run({"x": np.float32([1, 2, 3])})["y"].tolist() == [[[1, 2, 3]]]


def test_upgrading_inlines_only_a_function_that_changes():
    text = "(float[2,3] x) => (float[2,1] y) { y = local.Mean(x) }" + header()
    text += "Mean (a) => (b) { b = %s }"
    assert ops(rewritten(UpgradeOpset(18), text % "ReduceMean<axes=[1]>(a)")) == "ReduceMean"
    assert ops(rewritten(UpgradeOpset(18), text % "ReduceSum(a)")) == "Mean"
