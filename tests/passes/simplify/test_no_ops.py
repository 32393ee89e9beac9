import pytest

from graphq.passes.simplify import no_ops
from tests.passes.texts import assert_declines, assert_fires


def before_relu(nodes, constants=""):
    return f"(float[N,3] x) => (float[?,?] y) <{constants}> {{ {nodes} y = Relu(t) }}"


def test_identity_goes_unless_it_names_an_output():
    assert_fires(no_ops.drop_identity, before_relu("t = Identity(x)"), "Relu")
    assert_declines(no_ops.drop_identity, "(float[3] x) => (float[3] y) { y = Identity(x) }", "its name")


def test_dropout_goes_outside_training():
    assert_fires(no_ops.drop_dropout, before_relu("t, mask = Dropout(x)"), "Relu")
    training = before_relu("t = Dropout(x, ratio, on)", "float ratio = {0.5}, bool on = {1}")
    assert_declines(no_ops.drop_dropout, training)
    masked = "(float[3] x) => (float[3] y, bool[3] mask) { y, mask = Dropout(x) }"
    assert_declines(no_ops.drop_dropout, masked, "mask is read")


def test_cast_goes_if_the_type_stays():
    assert_fires(no_ops.drop_cast_to_own_type, before_relu("t = Cast<to=1>(x)"), "Relu")
    assert_declines(no_ops.drop_cast_to_own_type, "(float[3] x) => (int32[3] y) { y = Cast<to=6>(x) }")


def test_cast_like_becomes_cast_if_the_type_is_known():
    text = "(float[3] x, int32[2] k) => (int32[3] y) { like = %s(k) y = CastLike(x, like) }"
    assert_fires(no_ops.name_cast_type, text % "Abs", "Cast")
    assert_declines(no_ops.name_cast_type, text % "local.Mystery", "unknown")


@pytest.mark.parametrize(
    ("node", "same", "other"),
    [("Reshape", "0, 3", "3, -1"), ("Expand", "1, 3", "2, 3"), ("Tile", "1, 1", "1, 2")],
)
def test_reshaping_goes_if_the_shape_stays(node, same, other):
    rule, nodes = no_ops.drop_reshape_to_own_shape, f"t = {node}(x, s)"
    assert_fires(rule, before_relu(nodes, f"int64[2] s = {{{same}}}"), "Relu")
    assert_declines(rule, before_relu(nodes, f"int64[2] s = {{{other}}}"))


def test_two_unknown_sizes_are_not_the_same():
    text = "(float[?,?] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }"
    assert_declines(no_ops.drop_reshape_to_own_shape, text, "unknown")


def test_transpose_goes_if_no_axis_moves():
    assert_fires(no_ops.drop_transpose_in_place, before_relu("t = Transpose<perm=[0,1]>(x)"), "Relu")
    assert_declines(no_ops.drop_transpose_in_place, before_relu("t = Transpose(x)"))


def test_slice_goes_if_it_keeps_everything_in_order():
    def sliced(start, end, axis, step):
        bounds = f"int64[1] s = {{{start}}}, int64[1] e = {{{end}}}, int64[1] a = {{{axis}}}"
        return before_relu("t = Slice(x, s, e, a, k)", f"{bounds}, int64[1] k = {{{step}}}")

    assert_fires(no_ops.drop_slice_of_everything, sliced(0, 2**63 - 1, 0, 1), "Relu")
    assert_fires(no_ops.drop_slice_of_everything, sliced(-3, 3, 1, 1), "Relu")
    assert_declines(no_ops.drop_slice_of_everything, sliced(0, 512, 0, 1))
    assert_declines(no_ops.drop_slice_of_everything, sliced(2, -9, 1, -1))


def test_pad_goes_if_it_adds_nothing():
    assert_fires(no_ops.drop_pad_of_nothing, before_relu("t = Pad(x, p)", "int64[4] p = {0,0,0,0}"), "Relu")
    assert_declines(no_ops.drop_pad_of_nothing, before_relu("t = Pad(x, p)", "int64[4] p = {0,1,0,-1}"))


def test_empty_parts_leave_a_concat():
    rule = no_ops.drop_empty_parts
    assert_fires(rule, before_relu("t = Concat<axis=0>(none, x)", "float[0,3] none = {}"), "Relu")
    assert_declines(rule, before_relu("t = Concat<axis=0>(x, x)"))


@pytest.mark.parametrize(("node", "neutral"), [("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1), ("Pow", 1)])
def test_neutral_operand_goes_unless_it_broadcasts(node, neutral):
    rule, nodes = no_ops.drop_neutral_operand, f"t = {node}(x, c)"
    assert_fires(rule, before_relu(nodes, f"float[1] c = {{{neutral}}}"), "Relu")
    assert_declines(rule, before_relu(nodes, f"float[2,1] c = {{{neutral}, {neutral}}}"))


def test_zero_minus_x_stays():
    assert_declines(no_ops.drop_neutral_operand, before_relu("t = Sub(c, x)", "float c = {0}"))
