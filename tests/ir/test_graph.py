import networkx as nx
import numpy as np
import onnx
import pytest

from graphq import load
from graphq.errors import CheckError, InputError
from graphq.ir import Context, Graph, Model, Op, Type, to_text, verify
from tests.ir.sketches import branches, operators, producer, sketch


def everything(node):
    return True


def test_a_value_knows_its_readers_result_by_result():
    model = sketch("a, b = Split<num_outputs=2>(x)  c = Add(a, a)  y = Concat<axis=0>(c, b)")
    values = model.values()
    assert values["a"].users == [producer(model, "c")]
    assert values["b"].sole_user is producer(model, "y")
    assert values["y"].sole_user is None and values["y"].is_output


def test_nodes_are_put_in_running_order_and_otherwise_left_as_they_are():
    assert operators(sketch("b = Abs(x)  a = Neg(x)  y = Add(a, b)")) == ["Abs", "Neg", "Add"]
    assert operators(sketch("y = Add(a, b)  b = Abs(a)  a = Neg(x)")) == ["Neg", "Abs", "Add"]


def test_a_cycle_is_refused():
    with pytest.raises(InputError, match="cycle"):
        sketch("a = Add(x, y)  y = Neg(a)")


def test_networkx_sees_the_nodes_live_and_cannot_edit_them():
    model = sketch("a = Neg(x)  b = Abs(a)  y = Add(a, b)")
    view = model.graph.as_networkx()
    assert [node.label for node in nx.dag_longest_path(view)] == ["a", "b", "y"]
    assert nx.number_connected_components(view.to_undirected()) == 1
    model.graph.set_input(producer(model, "y"), 1, model.values()["a"])
    assert nx.dag_longest_path_length(view) == 1
    with pytest.raises(nx.NetworkXError):
        view.remove_node(producer(model, "a"))


def test_an_output_keeps_its_name_when_an_input_comes_to_feed_it():
    model = sketch("y = Neg(x)")
    values = model.values()
    model.graph.replace(values["y"], values["x"])
    model.graph.sweep([values["y"]], everything)
    proto = model.to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    assert [(node.op_type, *node.input, *node.output) for node in proto.graph.node] == [
        ("Identity", "x", "y")
    ]


def test_what_a_subgraph_captures_is_an_edge_into_its_owner():
    model = branches()
    assert model.values()["a"].users == [producer(model, "y")]
    assert {value.name for value in producer(model, "y").dependencies} == {"a", "c", "x"}


def test_replacement_reaches_nested_graphs_and_releases_the_old_capture():
    model = branches()
    values = model.values()
    model.graph.replace(values["a"], values["b"])
    model.graph.sweep([values["a"]], everything)
    assert producer(model, "n").inputs == (values["b"],)
    assert operators(model)[:2] == ["Abs", "If"]


def test_a_new_capture_puts_its_producer_before_the_owner():
    model = branches()
    late = model.graph.add(Op("", "Sin"), [model.values()["x"]])
    inner = producer(model, "w")
    inner.graph.set_input(inner, 0, late.output)
    assert operators(model)[:4] == ["Relu", "Abs", "Sin", "If"]


def test_editing_a_removed_subgraph_does_not_bring_its_owner_back():
    model = branches()
    values, inner = model.values(), producer(model, "e")
    model.graph.replace(values["y"], values["b"])
    model.graph.sweep([values["y"]], everything)
    inner.graph.set_input(inner, 0, values["b"])
    assert operators(model) == ["Abs"]


def looped():
    graph = Graph(Context())
    x = graph.add_input("x")
    merge = graph.add(Op("tf", "Merge"), [x, x])
    step = graph.add(Op("tf", "NextIteration"), [merge.output])
    graph.set_inputs(merge, [x])
    merge.back_edges = (1,)
    merge.inputs = (x, step.output)
    graph.insert(merge)
    graph.add_output(merge.output)
    return Model(graph), merge, step


def test_a_back_edge_counts_as_a_use_but_not_for_the_order():
    model, merge, step = looped()
    assert model.graph.nodes == (merge, step)
    assert step.output.users == [merge] and model.graph.is_used(step)
    other = model.graph.add(Op("tf", "NextIteration"), [merge.output])
    model.graph.replace(step.output, other.output)
    model.graph.sweep([step.output], everything)
    assert model.graph.nodes == (merge, other)
    copied_merge, copied_step = model.copy().graph.nodes
    assert copied_step.output.users == [copied_merge]


def test_a_control_input_orders_and_keeps_a_node_without_reading_it():
    model = sketch("y = Neg(x)  a = Abs(x)")
    graph, first, second = model.graph, producer(model, "a"), producer(model, "y")
    graph.set_inputs(second, second.inputs, [first])
    graph.sweep(first.outputs, everything)
    assert graph.nodes == (first, second)
    assert first.output.users == [] and graph.waiters(first) == [second]
    copy = model.copy()
    assert producer(copy, "y").controls == (producer(copy, "a"),)


def test_a_copy_shares_tensors_and_nothing_else():
    model = sketch("y = Add(x, w)", stored="float w = {2}")
    text, copy = to_text(model), model.copy()
    assert to_text(copy) == text and copy.values()["w"].const is model.values()["w"].const
    copy.graph.set_input(producer(copy, "y"), 1, copy.graph.constant(np.float32(3)))
    assert to_text(model) == text != to_text(copy)


def test_a_sparse_initializer_is_copied_too():
    proto = sketch("y = Add(x, w)", stored="float w = {2}").to_onnx()
    values, indices = onnx.helper.make_tensor("w", 1, [1], [2]), onnx.helper.make_tensor("i", 7, [1], [0])
    del proto.graph.initializer[:]
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3]))
    assert operators(load(proto).copy()) == ["Add"]


def test_types_follow_an_edit_downstream_and_through_subgraphs():
    model = sketch(
        """a = Relu(x)
        i = If(c) <then_branch = t () => (t) { t = Neg(a) }, else_branch = e () => (e) { e = Abs(a) }>
        j = Neg(i)  y = Identity(x)""",
        "(float[2,3] x, bool c) => (float[2,3] y)",
    )
    values = model.values()
    assert str(values["j"].type) == "float32[2,3]"
    model.graph.set_input(values["a"].producer, 0, model.graph.constant(np.ones(5, np.float64)))
    assert str(values["j"].type) == "float64[5]"


def test_a_type_sharpens_when_an_operand_becomes_constant():
    model = sketch(
        "a = Reshape(x, s)  b = Neg(a)  y = Neg(x)", "(float[2,3] x, int64[2] s) => (float[2,3] y)"
    )
    values = model.values()
    assert values["b"].shape != (3, 2)
    model.graph.replace(values["s"], model.graph.constant(np.array([3, 2])))
    assert values["b"].shape == (3, 2)


def test_a_wide_nodes_type_follows_its_operands_too():
    model = sketch(f"a = Neg(x)  c = Concat<axis=0>({'x, ' * 20} a)  y = Neg(x)")
    values = model.values()
    assert values["c"].shape == (42, 3)
    model.graph.replace(values["a"], model.graph.constant(np.ones((5, 3), np.float32)))
    assert values["c"].shape == (45, 3)


def test_asking_for_a_type_in_a_cycle_ends():
    model = sketch("a = Neg(x)  b = Neg(a)  y = Neg(b)")
    values = model.values()
    model.graph.rewire(values["a"].producer, [values["b"]], ())
    assert values["b"].dtype is None
    model.graph.rewire(values["a"].producer, [values["x"]], ())
    assert values["b"].type == Type(np.dtype("float32"), (2, 3))


def test_depth_needs_no_recursion():
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(1500)))
    model = sketch(chain, "(float[2] t0) => (t1500)").copy()
    assert model.graph.outputs[0].shape == (2,)
    last = model.graph.outputs[0]
    model.graph.replace(last, model.graph.inputs[0])
    model.graph.sweep([last], everything)
    assert operators(model) == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph, x: graph.links.discard(x["a"].producer), "reads %a, which is not defined there"),
        (lambda graph, x: graph.links.discard(x["y"].producer), "output 'y' is %y, which is not defined"),
        (lambda graph, x: graph.rewire(x["b"].producer, [x["e"]], ()), "reads %e, which is not defined"),
        (lambda graph, x: graph.rewire(x["a"].producer, [x["y"]], ()), "cycle"),
        (lambda graph, x: graph.redirect(x["y"], x["c"]), r"declared as float32\[2,3\] but is bool"),
        (lambda graph, x: graph.return_values([], graph.ports), "0 values are returned through 1 outputs"),
        (lambda graph, x: setattr(x["b"].producer, "inputs", (x["a"],)), "behind the graph's back"),
    ],
)
def test_the_verifier_names_the_fault(damage, message):
    model = branches()
    damage(model.graph, model.values())
    with pytest.raises(CheckError, match=message):
        verify(model)


def test_the_text_form():
    model = sketch(
        """["first one"] "a b" = Clip(x, , top)
        y = If(c) <then_branch = t () => (t) { t = Elu<alpha=0.1>("a b") }, else_branch = e () => (x) {}>""",
        "(float[n] x, bool c) => (float[n] y)",
        stored="float top = {6}",
    )
    assert to_text(model).split("\n") == [
        "onnx model (ai.onnx 21, local 1)",
        "graph sketch(%x: float32[n], %c: bool[]) {",
        "  %top = float32[] {6.0}",
        '  %"a b": float32[n] = Clip(%x, _, %top)',
        "  %y: float32[n] = If(%c)",
        "    then_branch() {",
        '      %t: float32[n] = Elu(%"a b", alpha=0.1)',
        "      return %t",
        "    }",
        "    else_branch() {",
        "      return %x",
        "    }",
        "  return %y",
        "}",
    ]
