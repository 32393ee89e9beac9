import pytest

from graphq.passes.simplify import pairs
from graphq.pipeline import PassManager, Profile
from graphq.rewrite import Rewrite
from graphq.testing import assert_equivalent
from tests.passes.texts import assert_declines, assert_fires, parse

CUBE = "(float[N,3,4] x) => (float[?,?,?] y)"


@pytest.mark.parametrize(
    ("first", "second", "leaving"),
    [
        ("<perm=[1,2,0]>", "<perm=[2,0,1]>", ""),
        ("<perm=[1,2,0]>", "<perm=[0,2,1]>", "Transpose"),
        ("", "<perm=[0,2,1]>", "Transpose"),
        ("", "", ""),
    ],
)
def test_transposes_merge(first, second, leaving):
    text = f"{CUBE} {{ t = Transpose{first}(x) y = Transpose{second}(t) }}"
    assert_fires(pairs.merge_transposes, text, leaving)


def test_transposes_meet_across_an_activation_but_not_a_softmax():
    text = CUBE + "{ t = Transpose<perm=[1,2,0]>(x) u = %s(t) y = Transpose<perm=[2,0,1]>(u) }"
    assert_fires(pairs.merge_transposes_around_activation, text % "Relu", "Relu")
    assert_declines(pairs.merge_transposes_around_activation, text % "Softmax")
    assert_declines(pairs.merge_transposes, text % "Relu")


def casts(source, middle, target):
    codes = {"float": 1, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "double": 11}
    nodes = f"t = Cast<to={codes[middle]}>(x) y = Cast<to={codes[target]}>(t)"
    return f"({source}[8] x) => ({target}[8] y) {{ {nodes} }}"


def test_a_cast_that_loses_nothing_merges_with_the_next():
    assert_fires(pairs.merge_casts, casts("float16", "float", "float16"), "")
    assert_fires(pairs.merge_casts, casts("bool", "int64", "float"), "Cast")


@pytest.mark.parametrize(
    "types", ["float float16 float", "float int32 float", "int64 double int64", "int32 double int8"]
)
def test_other_casts_stay(types):
    assert_declines(pairs.merge_casts, casts(*types.split()))


def test_slices_merge_only_along_different_axes():
    text = (
        CUBE + "<int64[1] s = {1}, int64[1] e = {3}, int64[1] a = {2}, int64[1] b = {%d}>"
        "{ t = Slice(x, s, e, a) y = Slice(t, s, e, b) }"
    )
    assert_fires(pairs.merge_slices, text % -2, "Slice")
    assert_declines(pairs.merge_slices, text % -1, "same axis")


def test_a_chain_of_concats_is_merged_in_one_rewrite():
    links = "  ".join(f"s{i} = Sin(s{i - 1})  t{i} = Concat<axis=0>(t{i - 1}, s{i})" for i in range(1, 30))
    text = f"(float[2] t0, float[2] s0) => (float[?] t29, float[?] t9) {{ {links} }}"
    profile = Profile()
    result = PassManager([Rewrite(pairs.merge_concats)], [profile]).run(parse(text))
    assert [tally.hits for tally in profile.rules.values()] == [2]
    assert [x.name for x in result.graph.outputs[0].producer.inputs] == [
        "t9",
        *(f"s{i}" for i in range(10, 30)),
    ]
    assert_equivalent(parse(text), result)


def test_concats_merge_only_along_the_same_axis():
    text = (
        "(float[2,2] x, float[%s] z) => (float[?,?] y) { t = Concat<axis=0>(x, x) y = Concat<axis=%d>(z, t) }"
    )
    assert_fires(pairs.merge_concats, text % ("1,2", 0), "Concat")
    assert_declines(pairs.merge_concats, text % ("4,1", 1))


def test_second_relu_goes():
    assert_fires(pairs.drop_second_relu, CUBE + "{ t = Relu(x) y = Relu(t) }", "Relu")
    assert_declines(pairs.drop_second_relu, CUBE + "{ t = LeakyRelu(x) y = Relu(t) }")


def test_two_negations_go():
    assert_fires(pairs.drop_two_negations, CUBE + "{ t = Neg(x) y = Neg(t) }", "")
    assert_declines(pairs.drop_two_negations, CUBE + "{ t = Abs(x) y = Neg(t) }")
