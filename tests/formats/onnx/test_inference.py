import numpy as np
import pytest

from graphq import load
from graphq.runtime.taps import open_taps
from tests.passes.texts import feeds, parse

SIZES = """int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[1] two = {2},
    int64[1] rest = {-1}, int64[1] end = {9223372036854775807}"""


def text(nodes):
    return f"""(float[N,S,6] x, float[N,T,6] z, float[1,512,6] Table) => (float[] y) <{SIZES}>
        {{ shape = Shape(x) n = Gather(shape, first) s = Slice(shape, second, two) {nodes} }}"""


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("t = Concat<axis=0>(n, s, rest, two) y = Reshape(x, t)", ("N", "S", 3, 2)),
        ("y = Flatten<axis=2>(x)", ("(N*S)", 6)),
        ("f = Flatten<axis=2>(x) t = Concat<axis=0>(rest, s, two) y = Reshape(f, t)", ("(3*N)", "S", 2)),
        ("m = Mul(s, two) t = Concat<axis=0>(n, m, rest) y = Reshape(x, t)", ("N", "(2*S)", 3)),
        ("y = Concat<axis=1>(x, z)", ("N", "(S+T)", 6)),
        ("k = Gather(shape, one) r = Range(zero, k, one) y = Cast<to=1>(r)", ("S",)),
        ("y = ConstantOfShape(shape)", ("N", "S", 6)),
        ("t = Concat<axis=0>(second, two, second) y = Tile(x, t)", ("N", "(2*S)", 6)),
        ("p = Slice(Table, first, s, second) y = Add(x, p)", ("N", "S", 6)),
        ("y = Slice(x, first, end, second)", ("N", "S", 6)),
        ("t = Transpose<perm=[0,2,1]>(z) y = MatMul(x, t)", ("N", "S", "T")),
        (
            "t = Concat<axis=0>(n, rest, rest) e = Equal(t, rest) w = Where(e, second, t)"
            " y = Expand(Table, w)",
            ("N", 512, 6),
        ),
    ],
)
def test_sizes_are_followed_as_symbols_and_agree_with_the_runtime(nodes, shape):
    proto = parse(text(nodes))
    model = load(proto)
    assert model.graph.outputs[0].shape == shape
    sizes = {"N": 2, "S": 5, "T": 3}
    ran = open_taps(model, ["y"]).run(feeds(proto, [sizes])[0])["y"]
    assert ran.shape == tuple(eval(str(dim), sizes) for dim in shape)


def test_sizes_that_depend_on_data_get_symbols_of_their_own():
    values = load(parse(text("a = NonZero(x) b = NonZero(z) y = Cast<to=1>(a)"))).values()
    assert values["y"].shape == values["a"].shape != values["b"].shape
    assert isinstance(values["y"].shape[1], str)


def test_broadcasting_two_symbols_gives_neither():
    assert load(parse(text("y = Add(x, z)"))).graph.outputs[0].shape[1] not in ("S", "T", None)


def test_a_difference_of_sizes_may_be_negative_and_so_is_unknown():
    assert load(parse(text("d = Sub(n, s) y = Cast<to=1>(d)"))).values()["d"].type.elements == (None,)


def test_a_weight_tells_the_type_after_an_unknown_operator():
    assert (
        load(parse(text("u = local.Mystery(x) y = Add(u, Table)").replace("float[] y", "y")))
        .values()["y"]
        .dtype
        == np.float32
    )
