from graphq.passes.simplify import reshapes, sizes
from tests.passes.texts import SYMBOLS, assert_declines, assert_fires

SIZES = """
    <int64[1] first = {0}, int64[1] second = {1}, int64[2] heads = {2, 3}, int64[1] six = {6},
    int64[1] rest = {-1}>
    { shape = Shape(x) n = Gather(shape, first) s = Gather(shape, second)
"""


def computed_reshape(parts, rank, attributes=""):
    nodes = f"target = Concat<axis=0>({parts}) y = Reshape{attributes}(x, target)"
    return f"(float[N,S,6] x) => (float[{','.join('?' * rank)}] y) {SIZES} {nodes} }}"


def test_a_target_of_the_operands_own_sizes_becomes_constant():
    assert_fires(reshapes.fix_reshape_target, computed_reshape("n, s, heads", 4), "Reshape")
    assert_fires(reshapes.fix_reshape_target, computed_reshape("n, s, heads", 4, "<allowzero=1>"), "Reshape")
    assert_fires(
        reshapes.fix_reshape_target, computed_reshape("n, s, rest", 3), "Reshape", symbols=SYMBOLS[:2]
    )


def test_sizes_that_change_places_stay_computed():
    assert_declines(reshapes.fix_reshape_target, computed_reshape("s, n, six", 3), "no constant")


def test_no_minus_one_is_introduced_beside_a_size_that_may_be_zero():
    assert_declines(reshapes.fix_reshape_target, computed_reshape("n, six, s", 3), "no constant")


def test_squeeze_undoes_unsqueeze_only_on_the_same_axis():
    text = """(float[1,N] x) => (float[?,?] y) <int64[1] a = {2}, int64[1] b = {%d}>
        { t = Unsqueeze(x, a) y = Squeeze(t, b) }"""
    assert_fires(reshapes.drop_reshape_and_back, text % -1, "")
    assert_declines(reshapes.drop_reshape_and_back, text % 0, "shape changes")


def test_unsqueezes_merge_in_either_form():
    text = (
        "(float[N,3] x) => (float[?,?,?,?,?] y) { t = Unsqueeze<axes=[1]>(x) y = Unsqueeze<axes=[-1,0]>(t) }"
    )
    assert_fires(reshapes.merge_unsqueezes, text, "Unsqueeze", opset=11)
    text = "(float%s x) => (float[?,?,?,?] y) <int64[1] a = {-1}> { t = Unsqueeze(x, a) y = Unsqueeze(t, a) }"
    assert_fires(reshapes.merge_unsqueezes, text % "[N,3]", "Unsqueeze")
    assert_declines(reshapes.merge_unsqueezes, text % "[]", "rank is unknown")


def test_reshapes_merge_unless_the_second_copies_a_size_that_is_unknown():
    text = """(float[N,6] x, int64[2] z) => (float[?,?] y) <int64[3] a = {0,2,3}, int64[2] b = {%s}>
        { t = Reshape(x, %s) y = Reshape(t, b) }"""
    assert_fires(reshapes.merge_reshapes, text.replace(", int64[2] z", "") % ("-1,2", "a"), "Reshape")
    assert_declines(reshapes.merge_reshapes, text % ("0,-1", "z"), "no constant")


def test_a_copied_size_is_read_from_the_first_reshape():
    text = """(float[4,6] x) => (float[?,?] y) <int64[3] a = {2,2,6}, int64[2] b = {0,-1}>
        { t = Reshape(x, a) y = Reshape(t, b) }"""
    assert_fires(reshapes.merge_reshapes, text, "Reshape")


def test_gather_keeps_the_axis_that_unsqueeze_would_add():
    text = """(float[3,2] x) => (float[?,?] y) <int64 i = {-1}, int64[1] a = {%d}>
        { t = Gather(x, i) y = Unsqueeze(t, a) }"""
    assert_fires(sizes.gather_with_axis_kept, text % 0, "Gather")
    assert_declines(sizes.gather_with_axis_kept, text % 1, "new axis")


def test_where_chooses_whole_parts_of_a_shape():
    text = """(int64[1] n, int64[2] m) => (int64[3] y) <bool[3] c = {%s}, int64[3] ones = {1,1,1}>
        { t = Concat<axis=0>(n, m) y = Where(c, ones, t) }"""
    assert_fires(sizes.choose_among_sizes, text % "0,1,1", "Concat")
    assert_declines(sizes.choose_among_sizes, text % "0,1,0", "in places")


def test_expand_goes_where_broadcasting_does_the_same():
    text = "(float[N,3] x, float[3] row) => (float[?,?] y) { s = Shape(x) t = Expand(row, s) y = Sub(%s, t) }"
    assert_fires(sizes.leave_expand_to_broadcasting, text % "x", "Sub")
    assert_declines(sizes.leave_expand_to_broadcasting, text % "row", "smaller")
