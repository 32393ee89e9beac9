"""What a rewrite leaves behind."""

import numpy as np
import onnx
import pytest

from graphq import GraphqError, PassManager
from graphq.ir import Graph, Op, Type, to_text
from graphq.rewrite import EXACT, ROUNDING, Builder, Rewrite, Skip, explain, op, rule, v
from graphq.testing import assert_equivalent
from tests.ir.sketches import branches, operators, producer, sketch


@rule(op.Neg(op.Neg(v.x)), keeps=EXACT)
def drop_double_negation(b, x):
    return x


@rule(op.Add(v.x, op.Neg(v.y)), keeps=EXACT)
def subtract(b, x, y):
    return b.Sub(x, y)


@rule(op.Sub(v.x, v.y), keeps=EXACT)
def add_negation(b, x, y):
    return b.Add(x, b.Neg(y))


def rewritten(model, *rules):
    """The result, once it has proved to be valid ONNX that computes the same."""
    result = PassManager([Rewrite(*rules)]).run(model)
    onnx.checker.check_model(result.to_onnx(), full_check=True)
    assert_equivalent(model, result)
    return result


def replacing_abs(function, **options):
    return rule(op.Abs(v.x), keeps=EXACT, **options)(function)


def test_one_rewrite_uncovers_the_next():
    model = sketch("a = Neg(x)  b = Neg(a)  c = Neg(b)  y = Add(x, c)")
    assert operators(rewritten(model, drop_double_negation, subtract)) == ["Sub"]


def test_the_earliest_rule_wins():
    model = sketch("y = Abs(x)")
    by_max = replacing_abs(lambda b, x: b.Max(x, b.Neg(x)))
    by_sign = replacing_abs(lambda b, x: b.Mul(x, b.Sign(x)))
    assert operators(rewritten(model, by_max, by_sign)) == ["Neg", "Max"]
    assert operators(rewritten(model, by_sign, by_max)) == ["Sign", "Mul"]


@pytest.mark.parametrize(("body", "other"), [("", "n"), ("e = Exp(n)", "e")])
def test_an_inner_value_that_is_needed_elsewhere_stays(body, other):
    signature = f"(float[2] x) => (float[2] y, float[2] {other})"
    result = rewritten(sketch(f"n = Neg(x)  y = Add(x, n)  {body}", signature), subtract)
    assert {"Neg", "Sub"} <= set(operators(result))


def test_two_outputs_may_become_one_value():
    body = "r = Relu(x)  n = Neg(r)  y = Neg(n)"
    result = rewritten(sketch(body, "(float[2] x) => (float[2] y, float[2] r)"), drop_double_negation)
    assert [output.name for output in result.to_onnx().graph.output] == ["y", "r"]


def test_names_pass_to_what_takes_their_place():
    model = sketch('n = Neg(x)  ["layer"] a = Add(x, n)  y = Relu(a)')
    node = producer(rewritten(model, subtract), "a")
    assert (node.op.name, node.name) == ("Sub", "layer")


def test_a_nodes_name_goes_to_the_new_node_of_its_kind():
    @rule(op.Relu(op.Transpose(v.x)), keeps=EXACT)
    def sink(b, x):
        return b.Transpose(b.Relu(x))

    model = sketch('t = Transpose(x)  ["act"] y = Relu(t)', "(float[2,2] x) => (float[2,2] y)")
    assert [node.name == "act" for node in rewritten(model, sink).graph.nodes] == [True, False]


def test_a_layer_keeps_its_name_whatever_is_folded_into_it():
    @rule(op.Add(op.MatMul(v.x, v.w), v.c), keeps=ROUNDING)
    def fuse_bias(b, x, w, c):
        return b.Gemm(x, w, c)

    model = sketch('["layer"] m = MatMul(x, x)  ["bias"] y = Add(m, x)', "(float[2,2] x) => (float[2,2] y)")
    assert producer(rewritten(model, fuse_bias), "y").name == "layer"


def test_origins_go_back_to_the_loaded_nodes():
    @rule(op.Sub(v.x, op.Abs(v.x)), keeps=ROUNDING)
    def double_the_negative_part(b, x):
        return b.Mul(b.Min(x, 0), 2)

    model = sketch('["one"] a = Abs(x)  ["two"] n = Neg(a)  ["three"] y = Add(x, n)')
    result = rewritten(model, subtract, double_the_negative_part)
    origin = producer(result, "y").origin
    assert (origin.root, origin.originals) == ("three", ["three", "two", "one"])
    assert "# double_the_negative_part, from three, two, one" in to_text(result.copy(), origins=True)


def test_rules_apply_in_subgraphs_and_across_their_edge():
    assert "Neg" not in operators(rewritten(branches(), drop_double_negation))
    arms = (
        "then_branch = t () => (float[2] t) { t = Neg(n) }, else_branch = e () => (float[2] e) { e = Exp(x) }"
    )
    model = sketch(f"n = Neg(x)  y = If(c) <{arms}>", "(float[2] x, bool c) => (float[2] y)")
    assert operators(rewritten(model, drop_double_negation)) == ["If", "Exp"]


@pytest.mark.parametrize(("last", "left"), [("Relu(m)", 1), ("Elu<alpha: float = @alpha>(m)", 3)])
def test_rules_apply_in_functions_that_take_no_attributes(last, left):
    function = (
        f'<domain: "local", opset_import: ["": 21]> F<alpha>(a) => (r) {{ n = Neg(a) m = Neg(n) r = {last} }}'
    )
    result = rewritten(sketch("y = local.F<alpha=0.5>(x)", functions=function), drop_double_negation)
    assert len(result.functions[0].graph.nodes) == left


def test_every_result_of_a_node_can_be_replaced_at_once():
    @rule(op.Split(op.Concat(v.p, v.q, axis=0), num_outputs=2), keeps=EXACT)
    def unpack(b, p, q):
        return p, q

    body = "n = Neg(x)  c = Concat<axis=0>(x, n)  a, b = Split<num_outputs=2>(c)  y = Sub(b, a)"
    assert operators(rewritten(sketch(body), unpack)) == ["Neg", "Sub"]


def test_several_roots_are_replaced_together():
    @rule([op.MatMul(v.x, v.u.constant()), op.MatMul(v.x, v.w.constant())], keeps=ROUNDING)
    def multiply_once(b, x, u, w):
        both = b.MatMul(x, np.hstack([u.numpy(), w.numpy()]))
        return b.node("Split", both, [u.shape[1], w.shape[1]], axis=-1, outputs=2).outputs

    stored = "float[3,1] u = {1,2,3}, float[3,1] w = {4,5,6}"
    body = "p = MatMul(x, u)  e = Tanh(p)  q = MatMul(x, w)  y = Sub(e, q)"
    result = rewritten(sketch(body, "(float[2,3] x) => (float[2,1] y)", stored=stored), multiply_once)
    assert operators(result) == ["MatMul", "Split", "Tanh", "Sub"]
    assert len(result.graph.constants) == 2


def test_replacing_only_an_unread_result_is_no_change():
    @rule(op.Dropout(v.x).named("kept"), keeps=EXACT)
    def fill_mask(b, x, kept):
        return kept, b.constant(True)

    assert not Rewrite(fill_mask).apply(sketch("y, mask = Dropout(x)"))


def test_a_declining_rule_leaves_no_trace():
    def hesitate(b, x):
        b.Add(x, b.constant(1.0))
        return Skip()

    model = sketch("y = Abs(x)")
    before = model.to_onnx()
    assert not Rewrite(replacing_abs(hesitate)).apply(model)
    assert model.to_onnx() == before and model.graph.inputs[0].users == [producer(model, "y")]


def test_a_rule_can_build_subgraphs_that_read_staged_values():
    def arm(b, name, *operands):
        graph = Graph(b.graph.context)
        graph.add_output(graph.add(Op("", name), operands).output)
        return graph

    def branch(b, x):
        then = arm(b, "Max", x, b.Neg(x))
        return b.If(np.True_, then_branch=then, else_branch=arm(b, "Mul", x, b.constant(0.0)))

    assert operators(rewritten(sketch("y = Abs(x)"), replacing_abs(branch))) == ["Neg", "If", "Max", "Mul"]


def test_a_node_with_subgraphs_can_be_repeated_while_the_old_one_lives():
    @rule(op.Neg(op.If(op.Not(v.c), **v.arms)), keeps=EXACT)
    def swap_arms(b, c, arms):
        return b.Neg(b.If(c, then_branch=arms["else_branch"], else_branch=arms["then_branch"]))

    arms = (
        "then_branch = t () => (float[2] t) { t = Sin(x) }, else_branch = e () => (float[2] e) { e = Cos(x) }"
    )
    body = f"n = Not(c)  i = If(n) <{arms}>  y = Neg(i)"
    model = sketch(body, "(float[2] x, bool c) => (float[2] y, float[2] i)")
    assert sorted(operators(rewritten(model, swap_arms))) == [
        *["Cos"] * 2,
        "If",
        "If",
        "Neg",
        "Not",
        "Sin",
        "Sin",
    ]


def test_control_inputs_are_handed_on():
    model = sketch("first = Exp(x)  n = Neg(x)  y = Add(x, n)  last = Sin(x)")
    first, negation, addition, last = model.graph.nodes
    model.graph.set_inputs(negation, negation.inputs, [first])
    model.graph.set_inputs(last, last.inputs, [addition])
    assert Rewrite(subtract).apply(model)
    assert operators(model) == ["Exp", "Sub", "Sin"]
    assert producer(model, "y").controls == (first,) and last.controls == (producer(model, "y"),)


def test_a_wait_is_never_dropped():
    model = sketch("first = Exp(x)  n = Neg(x)  y = Neg(n)")
    first, inner, outer = model.graph.nodes
    model.graph.set_inputs(inner, inner.inputs, [first])
    assert "waits for control inputs" in explain(drop_double_negation, outer)


def test_tensorflow_results_go_by_their_nodes_name():
    model = sketch("y = Abs(x)")
    root = producer(model, "y")
    b = Builder(root, "test")
    split = b["tf"].Split(0, root.input(0), num_split=2).producer
    b.replace([root.output], [split.output])
    assert [split.name, *(value.name for value in split.outputs)] == ["y", "y", "y:1"]
    assert split.input(0).dtype == np.int32


@pytest.mark.parametrize("dtype", ["float16", "double", "int32"])
def test_python_numbers_take_the_type_of_their_siblings(dtype):
    model = sketch("y = Abs(x)", f"({dtype}[4] x) => ({dtype}[4] y)")
    result = rewritten(model, replacing_abs(lambda b, x: b.Max(x, b.Mul(-1, x))))
    assert result.graph.constants[0].type == Type(model.graph.inputs[0].dtype, ())


def test_a_rule_declines_where_a_number_has_no_type_to_take():
    node = producer(sketch("u = local.Unknown(x)  y = Abs(u)"), "y")
    assert "the type of %u is unknown" in explain(replacing_abs(lambda b, x: b.Mul(x, 2)), node)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x: b.Multiply(x, x), "no operator 'Multiply'"),
        (lambda b, x: b.Gelu(x), "opset 17 has no Gelu"),
        (lambda b, x: b.Squeeze(x, axes=[0]), "Squeeze in opset 17 has no attribute 'axes'"),
        (lambda b, x: b.Add(x), r"takes the operands \(A, B\), but was given 1"),
        (lambda b, x: b.Mul(x, 0.5), "needs 0.5 as int64, which cannot hold it"),
        (lambda b, x: b.Neg(v.x), "a pattern is no value"),
        (lambda b, x: b.Concat([x, x], axis=0), "star a list of values"),
        (lambda b, x: op.Neg(x), "an operand in a pattern"),
        (lambda b, x: v.x, "build with b"),
        (lambda b, x: np.zeros(2), "wrap a constant"),
        (lambda b, x: b.node("Neg", x), "return its .output"),
        (lambda b, x: (x, x), "returned 2 values in place of 1"),
    ],
)
def test_a_mistake_in_a_rule_is_named_and_changes_nothing(function, message):
    model = sketch("y = Abs(x)", "(int64[2] x) => (int64[2] y)", opset=17)
    with pytest.raises(GraphqError, match=message) as caught:
        Rewrite(replacing_abs(function)).apply(model)
    assert __file__ in caught.value.__notes__[0] and "<Abs 'y'>" in caught.value.__notes__[0]
    assert operators(model) == ["Abs"]


def test_rules_that_undo_each_other_are_named():
    model = sketch("a = Neg(x)  b = Neg(a)  y = Sub(x, b)")
    with pytest.raises(GraphqError, match="does not end") as caught:
        Rewrite(drop_double_negation, subtract, add_negation).apply(model)
    blamed = [each.name in str(caught.value) for each in (drop_double_negation, subtract, add_negation)]
    assert blamed == [False, True, True]


def test_a_rule_that_grows_the_graph_for_ever_is_stopped():
    with pytest.raises(GraphqError, match="after 50 rewrites"):
        Rewrite(replacing_abs(lambda b, x: b.Abs(b.Abs(x))), limit=50).apply(sketch("y = Abs(x)"))


def test_a_wide_node_is_still_offered_its_rules():
    @rule(op.Sum(op.Neg(v.x), *v.rest), keeps=ROUNDING)
    def subtract_last(b, x, rest):
        return b.Sub(b.Sum(*rest), x)

    model = sketch(f"n = Neg(x)  y = Sum({'x, ' * 20} n)")
    assert operators(rewritten(model, subtract_last)) == ["Sum", "Sub"]


def test_a_loop_is_stopped_as_early_in_a_large_graph():
    nodes = " ".join(f"t{index + 1} = Sub(t{index}, x)" for index in range(500))
    with pytest.raises(GraphqError, match="at node 't1'; after 1000 rewrites"):
        Rewrite(subtract, add_negation).apply(sketch(f"t0 = Abs(x) {nodes} y = Abs(t500)"))


def test_a_node_may_be_moved_past_any_number_of_others():
    @rule(op.Neg(op.Sin(v.x)), keeps=EXACT)
    def negate_first(b, x):
        return b.Sin(b.Neg(x))

    nodes = " ".join(f"t{index + 1} = Sin(t{index})" for index in range(1100))
    model = sketch(f"t0 = Abs(x) {nodes} y = Neg(t1100)")
    assert Rewrite(negate_first).apply(model)
    assert operators(model)[:3] == ["Abs", "Neg", "Sin"]


def test_a_rule_that_makes_a_cycle_is_named():
    def read_own_reader(b, x):
        return b.Sin(b.root.output.sole_user.output)

    with pytest.raises(GraphqError, match=r"cycle .* made by read_own_reader"):
        PassManager([Rewrite(replacing_abs(read_own_reader))]).run(sketch("a = Abs(x) y = Cos(a)")).to_onnx()


@pytest.mark.parametrize(
    ("pattern", "ending"),
    [(op.Mul(v.x, 0.5), "its shape is [1], not []"), (op.Mul(v.x.rank(3), v._), "%x is float32[2,3]")],
)
def test_an_explanation_says_what_was_found_instead(pattern, ending):
    model = sketch("y = Mul(x, half)", stored="float[1] half = {0.5}")
    assert explain(rule(pattern, keeps=EXACT)(lambda b, x: x), producer(model, "y")).endswith(ending)
