"""Calls of local functions have the types that their bodies give them."""

import numpy as np
import onnx

import graphq
from graphq.ir import Op
from graphq.rewrite import Builder

MODEL = """
<ir_version: 10, opset_import: ["": 18, "local": 1]>
main (float[N,6] x, float[M,4] z, int64[K] ids) => (float[?,?] out) <int64[3] halves = {0, 2, -1}> {
    folded = local.Fold(x, halves)
    narrow = local.Convert<to = 10>(folded)
    wide = local.Convert(z)
    nested = local.Twice(x)
    some = local.Nonzeros(x)
    others = local.Nonzeros(z)
    unclipped = local.Limit(ids)
    out = Identity(x)
}
<domain: "local", opset_import: ["": 18]>
Fold (a, target) => (r) { r = Reshape(a, target) }
<domain: "local", opset_import: ["": 18]>
Convert <to: int = 11> (a) => (r) { r = Cast<to: int = @to>(a) }
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice (a) => (r) { both = Concat<axis = 0>(a, a)  r = local.Convert<to = 6>(both) }
<domain: "local", opset_import: ["": 18]>
Nonzeros (a) => (r) { r = NonZero(a) }
<domain: "local", opset_import: ["": 18]>
Limit (a, least) => (r) { r = Clip(a, least) }
"""


def load():
    return graphq.load(onnx.parser.parse_model(MODEL))


def test_each_call_has_its_own_types():
    types = {name: str(value.type) for name, value in load().copy().values().items()}
    assert types["folded"] == "float32[N,2,3]"
    assert types["narrow"] == "float16[N,2,3]"
    assert types["wide"] == "float64[M,4]"
    assert types["nested"] == "int32[(N+N),6]"
    assert types["unclipped"] == "int64[K]"


def test_a_size_that_depends_on_the_data_differs_between_calls():
    values = load().values()
    assert values["some"].shape[0] == 2
    assert values["some"].shape[1] != values["others"].shape[1]


def test_a_staged_node_of_another_domain_has_its_name_results_and_types():
    model = load()
    b = Builder(model.graph.nodes[-1], "test")
    node = b["acme"].node("Foo", model.graph.inputs[0], outputs=2, name="kept")
    assert (node.op, len(node.outputs), node.attrs) == (Op("acme", "Foo"), 2, {"name": "kept"})
    assert b["local"].Convert(model.graph.inputs[0]).dtype == np.float64
