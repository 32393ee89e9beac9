import itertools

import networkx as nx
import numpy as np
import pytest

from graphq import PassManager, load
from graphq.errors import InputError
from graphq.passes.partition.regions import find_stages, node_test
from graphq.rewrite import EXACT, Rewrite, op, rule, v
from graphq.surgery import ModelBuilder, partition, split
from graphq.testing import check_rule
from tests.graphdefs import normal
from tests.ir.sketches import branches
from tests.passes.texts import feeds, ops, parse, rewritten
from tests.surgery.running import assert_same, run

DIAMOND = (
    "(float[N,3] x, float[3] W) => (float[N,3] y) { a = Add(x, W) b = Tanh(a) c = Relu(a) y = Add(b, c) }"
)


def bodies(model):
    return [" ".join(node.op.name for node in function.graph.nodes) for function in model.functions]


def run_parts(parts, feed):
    for part in parts:
        feed = feed | run(part.model, feed)
    return feed


def test_a_region_stops_where_it_would_make_a_cycle():
    proto = parse(DIAMOND, 11)
    proto.ir_version = 6
    model = partition(proto, ["Add", "Relu"], domain="acme")
    assert (ops(model), bodies(model)) == ("Region Tanh Region_1", ["Add Relu", "Add"])
    assert [value.name for value in model.graph.constants] == ["W"]
    assert_same(run(model, feeds(proto)[0]), run(proto, feeds(proto)[0]))
    assert ops(partition(proto, ["Add", "Relu"], min_nodes=2)) == "Region Tanh Add"


def test_a_weight_is_dequantized_in_each_region_that_reads_it():
    text = """(float[2] x) => (float[2] y) <int8[2] w = {1, 2}, float s = {0.5}> {
        d = DequantizeLinear(w, s) a = Mul(x, d) b = Tanh(a) y = Mul(b, d) }"""
    proto = parse(text)
    assert bodies(partition(proto, ["Mul", "DequantizeLinear"])) == ["DequantizeLinear Mul"] * 2
    parts = split(proto, "Mul")
    assert [ops(part.model) for part in parts] == ["DequantizeLinear", "Mul", "Tanh", "Mul"]
    np.testing.assert_allclose(run_parts(parts, feeds(proto)[0])["y"], run(proto, feeds(proto)[0])["y"])


@pytest.mark.parametrize(
    ("takes", "expected"),
    [(["Neg", "If"], "Relu If If Region Exp Tanh"), (lambda node: True, "Region")],
)
def test_control_flow_is_taken_whole_or_entered(takes, expected):
    model, feed = partition(branches(), takes), {"x": normal(2, 3), "c": np.array(True)}
    assert sorted(ops(model).split()) == sorted(expected.split())
    assert_same(run(model, feed), run(branches(), feed))


def test_a_slip_in_an_operator_is_refused():
    with pytest.raises(InputError, match="did you mean 'Relu'"):
        partition(parse(DIAMOND), ["Rellu"])
    with pytest.raises(InputError, match="not one operator"):
        partition(parse(DIAMOND), "Relu,Neg")
    with pytest.raises(InputError, match="a domain of your own"):
        partition(parse(DIAMOND), "Relu", domain="ai.onnx")


def random_model(seed):
    random, b = np.random.default_rng(seed), ModelBuilder(17)
    values = [b.input("x", "float32", ["N", 3]), b.Neg(normal(3))]
    for _ in range(16):
        left, right = (values[i] for i in random.integers(max(len(values) - 6, 0), len(values), 2))
        values.append(b.node(str(random.choice(["Add", "Sub", "Max"])), left, right).output)
    return b.model(y=values[-1], z=values[-4], again=values[-1], stored=values[1], fed=values[0])


@pytest.mark.parametrize("seed", range(12))
def test_regions_are_the_largest_and_compute_the_same(seed):
    model, takes, feed = random_model(seed), ["Add", "Sub", "Neg"][: 2 + seed % 2], {"x": normal(2, 3)}
    expected = run(model, feed)
    assert_same(run(partition(model, takes), feed), expected)
    results = run_parts(split(partition(model, "Sub"), ["Add", "backend.*"]), feed)
    assert_same({name: results[name] for name in expected}, expected)
    graph = model.graph.as_networkx()
    regions = [set(stage.nodes) for stage in find_stages(model.graph, node_test(takes)) if stage.taken]
    for first, second in itertools.combinations(regions, 2):
        after = set().union(*(nx.descendants(graph, node) for node in first))
        before = set().union(*(nx.ancestors(graph, node) for node in second))
        assert (after & before) - first - second, "two regions could be one"


@rule(op.Relu(op.Conv(v._, v._, v._.optional(), **v._)), keeps=EXACT)
def outline_conv_relu(b):
    return b["acme"].outline("ConvRelu").output


def test_a_rule_outlines_its_match_and_equal_bodies_share_a_function():
    text = """(float[N,2,6,6] x, float[2,2,1,1] A, float[2,2,1,1] B) => (float[N,2,3,3] y, float[N,2,6,6] a) {
        a = Conv(x, A) r = Relu(a)  b = Conv(r, B) s = Relu(b)  c = Conv<strides=[2,2]>(s, B) y = Relu(c) }"""
    model = rewritten(Rewrite(outline_conv_relu), text)
    assert ops(model) == "Conv ConvRelu ConvRelu ConvRelu_1"
    assert bodies(model) == ["Conv Relu"] * 2
    assert str(load(model.to_onnx()).graph.nodes[-1].output.type) == "float32[N,2,3,3]"
    assert ops(PassManager(["inline"]).run(model)).count("Relu") == 3


def test_an_outlining_rule_passes_its_check():
    check_rule(outline_conv_relu, count=8)
