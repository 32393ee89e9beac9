import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from graphq import PassManager, load
from graphq.cli import main
from graphq.errors import InputError
from graphq.runtime import open_session
from graphq.surgery import cut, rename, set_shapes
from tests.graphdefs import Net, normal
from tests.ir.sketches import branches
from tests.passes.texts import feeds, parse
from tests.surgery.running import assert_same, run, signature, written

NET = """(float[N,3] x, float[N,4] mask, float[3,4] W) => (float[N,4] y, int64[N] best) <float[N,4] hidden> {
    [first] product = MatMul(x, W)  hidden = Relu(product)  y = Mul(hidden, mask)
    best = ArgMax<axis=1, keepdims=0>(y) }"""

IMAGE = """(float[1,2,8,8] x, float[4,2,3,3] W) => (float[%s] y)
    <float[1,4,6,6] c, int64[2] flat = {1, 144}> { c = Conv(x, W)  y = %s }"""


def test_the_two_sides_of_a_cut_make_the_whole():
    proto = parse(NET)
    head, tail = cut(proto, outputs="hidden"), cut(proto, inputs=["hidden"])
    assert signature(head) == "x: float32[N,3] -> hidden: float32[N,4]"
    assert signature(tail) == "hidden: float32[N,4], mask: float32[N,4] -> y: float32[N,4], best: int64[N]"
    assert tail.weight_bytes == 0
    feed = feeds(proto)[0]
    assert_same(run(tail, feed | run(head, feed)), run(proto, feed))


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"inputs": "y", "outputs": "y"}, "y: float32[N,4] -> y: float32[N,4]"),
        ({"inputs": "W", "outputs": "product"}, "W: float32[3,4], x: float32[N,3] -> product: float32[N,4]"),
        ({"inputs": "mask", "outputs": "W"}, "mask: float32[N,4] -> W: float32[3,4]"),
        (
            {"outputs": "product", "add_outputs": "x"},
            "x: float32[N,3] -> product: float32[N,4], x: float32[N,3]",
        ),
    ],
)
def test_a_cut_can_lie_at_any_value(edit, expected):
    assert signature(cut(parse(NET), **edit)) == expected


def test_a_cut_reaches_what_subgraphs_capture():
    feed = {"x": normal(2, 3), "a": normal(2, 3) + 9, "c": np.array(True)}
    np.testing.assert_array_equal(run(cut(branches(), inputs="a"), feed)["y"], feed["a"])


def test_a_rank_that_inference_lacks_is_found_by_running():
    body = "b (int64 i, bool go, s) => (bool on, t) { on = Identity(go) t = Add(s, s) }"
    text = (
        f"(float[2,3] x) => (float[2,3] y) <int64 n = {{2}}> {{ r = Loop<body = {body}>(n, , x) y = Neg(r) }}"
    )
    assert signature(cut(parse(text), inputs="r")) == "r: float32[?,?] -> y: float32[2,3]"


def test_a_symbol_reaches_every_declaration():
    expected = "x: float32[5,3], mask: float32[5,4] -> y: float32[5,4], best: int64[5]"
    assert signature(set_shapes(parse(NET), dims={"N": 5})) == expected
    assert signature(set_shapes(parse(NET), {"x": [5, 3]})) == expected
    assert signature(set_shapes(parse(NET), dims={"N": "rows"})) == expected.replace("5", "rows")


@pytest.mark.parametrize(
    ("shape", "result"), [([2, 2, 10, 12], "2,4,8,10"), (["n", 2, "h", None], "n,4,?,?")]
)
def test_a_fixed_size_can_change_or_open(shape, result):
    model = set_shapes(parse(IMAGE % ("1,4,6,6", "Relu(c)")), {"x": shape})
    assert signature(model).endswith(f"y: float32[{result}]")
    assert run(model, {"x": normal(2, 2, 10, 12)})["y"].shape == (2, 4, 8, 10)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (["n", 2, 8, 8], "the dimension 'n' cannot vary, since the model has 1 built in: Reshape node 'y'"),
        ([1, 2, 9, 9], r"cannot take 'x' as float32\[1,2,9,9\]: Reshape node 'y'"),
        ([2, 8, 8], "cannot have 3 dimensions"),
        ([1, 2, 8, -8], "-8 is no size"),
    ],
)
def test_a_shape_that_the_model_cannot_take_is_refused(shape, message):
    with pytest.raises(InputError, match=message):
        set_shapes(parse(IMAGE % ("1,144", "Reshape(c, flat)")), {"x": shape})


def test_names_change_at_once():
    proto = parse(NET)
    model = rename(proto, {"x": "mask", "mask": "x", "y": "hidden", "hidden": "y", "first": "layer"})
    feed = feeds(proto)[0]
    expected = run(proto, feed)
    actual = run(model, {"x": feed["mask"], "mask": feed["x"]})
    assert_same(actual, {"hidden": expected["y"], "best": expected["best"]})
    assert written(model).graph.node[0].name == "layer"


def test_recorded_scales_follow_a_new_name():
    text = """(float[2] x) => (float[2] y) <float s = {0.5}, uint8 z = {3}> {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    model = rename(PassManager(["integer-io"]).run(parse(text)), {"x": "codes"})
    assert list(json.loads(written(model).metadata_props[0].value)["inputs"]) == ["codes"]


def test_a_graphdef_is_cut_shaped_and_renamed():
    net = Net()
    net.Neg("y", net.Relu("hidden", net.MatMul("first", net.input("x", 2, 3), normal(3, 4))))
    model = set_shapes(cut(net.proto, "first", "hidden"), {"first": [5, 4]})
    model = load(rename(model, {"first": "a", "hidden": "b"}).to_graphdef())
    assert [(x.name, x.shape) for x in (*model.graph.inputs, *model.graph.outputs)] == [
        ("a", (5, 4)),
        ("b", (5, 4)),
    ]
    x = normal(5, 4)
    np.testing.assert_array_equal(open_session(model).run({"a": x})["b"], np.maximum(x, 0))


def edit(tmp_path, flags, proto=None):
    onnx.save(proto or parse(NET), tmp_path / "in.onnx")
    arguments = ["edit", str(tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx"), *flags.split()]
    return CliRunner().invoke(main, arguments)


def test_the_command_makes_every_edit_at_once(tmp_path):
    flags = "--inputs product --outputs y --add-outputs hidden --dim N=2 --shape product=1,4 --rename y=z"
    result = edit(tmp_path, f"{flags} --opset 11")
    assert result.exit_code == 0, result.output
    model = load(tmp_path / "out.onnx")
    expected = "product: float32[1,4], mask: float32[2,4] -> z: float32[2,4], hidden: float32[1,4]"
    assert (signature(model), model.opsets[""]) == (expected, 11)
    assert "z: float32[2,4]" in result.output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--outputs hiden", "no value 'hiden'; did you mean 'hidden'?"),
        ("--inputs y,prodcut", "no value 'prodcut'; did you mean 'product'?"),
        ("--add-outputs first", "a node of that name; did you mean its result 'product'?"),
        ("--inputs product,hidden", "cannot cut at 'product': no output depends on it"),
        ("--outputs ,", "each need a name"),
        ("--rename masc=m", "no value 'masc'; did you mean 'mask'?"),
        ("--rename x=hidden", "cannot rename 'x' to 'hidden': that name is taken"),
        ("--rename x=a --rename y=a", "that name is taken"),
        ("--rename x=", "not empty"),
        ("--outputs hidden --rename y=z", "cannot rename 'y': the cut removes it"),
        ("--rename x", "--rename takes OLD=NEW"),
        ("--dim N1=2", "no dimension 'N1'; did you mean 'N'?"),
        ("--dim N=-2", "'-2' is neither a size nor a name"),
        ("--dim N=1 --dim N=2", "given twice"),
        ("--shape masks=1,4", "no input 'masks'; did you mean 'mask'?"),
        ("--shape x=1,5", "MatMul node 'first' cannot take"),
        ("--shape x=1x3", "neither a size nor a name"),
        ("--opset 3", "lowered to 9 at the least"),
        ("--opset 999", "the opset must be"),
        ("", "Name an edit"),
    ],
)
def test_a_bad_edit_is_named_and_nothing_is_written(tmp_path, flags, message):
    result = edit(tmp_path, flags)
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["in.onnx"])
    assert message in result.output


def test_a_value_in_a_subgraph_is_refused(tmp_path):
    assert "'e' lies inside If node 'y'" in edit(tmp_path, "--outputs e", branches().to_onnx()).output


def test_a_layer_that_is_cut_off_does_not_refuse_a_shape(tmp_path):
    proto = parse(IMAGE % ("1,144", "Reshape(c, flat)"))
    assert edit(tmp_path, "--shape x=1,2,16,16", proto).exit_code == 2
    assert edit(tmp_path, "--shape x=1,2,16,16 --outputs c", proto).exit_code == 0
    assert signature(load(tmp_path / "out.onnx")) == "x: float32[1,2,16,16] -> c: float32[1,4,14,14]"


def test_one_flag_takes_several_pairs(tmp_path):
    assert edit(tmp_path, "--shape x=2,3,mask=2,4 --rename x=a,y=b --outputs y").exit_code == 0
    assert signature(load(tmp_path / "out.onnx")) == "a: float32[2,3], mask: float32[2,4] -> b: float32[2,4]"


def test_a_cut_takes_names():
    model = load(parse(NET))
    with pytest.raises(InputError, match="expected a name, not %y"):
        cut(model, outputs=model.graph.outputs[0])
