"""An edit of a graph leaves a model that ONNX accepts, or raises and changes nothing."""

import networkx as nx
import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st

from graphq.errors import InputError
from graphq.ir import Op, Port, Type, verify
from tests.ir.sketches import branches, sketch

CHAIN = "a = Relu(x)  b = Add(a, x)  i = ArgMax<axis=1>(a)  y = Neg(b)"


def written(model):
    verify(model)
    proto = model.to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    return proto


def interface(model):
    return onnx.printer.to_text(written(model).graph).partition("{")[0]


def foreign():
    return sketch(CHAIN).values()["a"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g, x: g.remove(x["a"].producer), "<Add 'b'> still reads %a"),
        (lambda g, x: g.remove(x["y"].producer), "%y is an output"),
        (lambda g, x: g.remove(x["x"]), "still reads %x"),
        (lambda g, x: g.remove(x["i"]), "remove the node"),
        (lambda g, x: g.remove(foreign().producer), "another model"),
        (lambda g, x: g.replace(x["a"], foreign()), "another model"),
        (lambda g, x: g.replace(foreign(), x["a"]), "another model"),
        (lambda g, x: g.set_input(x["y"].producer, 0, foreign()), "another model"),
        (lambda g, x: g.set_outputs([foreign()]), "another model"),
        (lambda g, x: g.add(Op("", "Neg"), [foreign()]), "another model"),
        (lambda g, x: g.set_input(x["a"].producer, 0, x["y"]), "cycle"),
        (lambda g, x: g.replace(x["a"], x["b"]), "cycle; to insert a node, pass it in `sparing`"),
        (lambda g, x: g.set_inputs(x["a"].producer, [x["x"]], [x["y"].producer]), "cycle"),
        (lambda g, x: g.set_input(x["b"].producer, 1, x["i"]), r"Add node 'b' cannot take \(a: float32"),
        (lambda g, x: g.set_input(x["b"].producer, 2, x["x"]), r"takes the operands \(A, B\)"),
        (lambda g, x: g.set_input(x["b"].producer, 1, 2.0), "wrap numbers in graph.constant"),
        (lambda g, x: g.replace(x["y"], x["i"]), "the output 'y' is declared as float32"),
        (lambda g, x: g.set_input(x["y"].producer, 0, x["i"]), "the output 'y' is declared as float32"),
        (lambda g, x: g.add(Op("", "Rellu"), [x["x"]]), "did you mean 'Relu'"),
        (lambda g, x: g.add(Op("", "Cast"), [x["x"]]), "lacks its attribute 'to'"),
        (lambda g, x: g.add(Op("", "Softmax"), [x["x"]], {"axes": 1}), "did you mean 'axis'"),
        (lambda g, x: g.add(Op("", "MatMul"), [x["x"], x["x"]]), "Incompatible dimensions"),
        (lambda g, x: g.set_outputs([]), "at least one output"),
        (lambda g, x: g.set_outputs([x["a"], x["b"]], [Port("p")]), "2 values cannot be returned"),
        (lambda g, x: g.add_output(x["a"], Port("y")), "'y' is taken"),
        (lambda g, x: g.add_output(x["a"], Port("p", Type(np.dtype(bool)))), "declared as bool"),
        (lambda g, x: g.add_input("x", x["x"].type), "a name of its own"),
        (lambda g, x: g.add_input("z"), "needs a type"),
        (lambda g, x: setattr(x["y"], "name", "x"), "needs its own name"),
    ],
)
def test_a_bad_edit_raises_and_changes_nothing(edit, message):
    model = sketch(CHAIN)
    before = model.to_onnx()
    with pytest.raises(InputError, match=message):
        edit(model.graph, model.values())
    assert written(model) == before


def test_scopes_hold():
    model = branches()
    values = model.values()
    with pytest.raises(InputError, match="inside the subgraph 'other'"):
        model.graph.set_input(values["b"].producer, 0, values["e"])
    with pytest.raises(InputError, match="cycle"):
        values["n"].graph.set_input(values["n"].producer, 0, values["y"])
    with pytest.raises(InputError, match="needs 1 outputs"):
        values["e"].graph.set_outputs([])
    with pytest.raises(InputError, match="another graph"):
        model.graph.set_input(values["e"].producer, 0, values["a"])


def test_a_new_output_is_declared_with_its_own_type():
    model = sketch(CHAIN)
    values = model.values()
    model.graph.set_outputs([values["i"]])
    assert "=> (int64[2,1] y)" in interface(model)
    model.graph.set_outputs([values["a"], values["i"]])
    assert "=> (float[2,3] a, int64[2,1] y)" in interface(model)
    model.graph.set_outputs(model.graph.outputs[::-1])
    assert "=> (int64[2,1] y, float[2,3] a)" in interface(model)


def test_naming_an_input_or_an_output_renames_it_for_callers():
    model = sketch(CHAIN)
    model.graph.outputs[0].name = "logits"
    model.graph.inputs[0].name = "a"
    assert "(float[2,3] a) => (float[2,3] logits)" in interface(model)


def test_declared_shapes_follow_an_edit():
    model = sketch("a = Relu(x)  y = Neg(a)", stored="float[2,3] a")
    model.graph.replace(model.graph.inputs[0], model.graph.constant(np.ones(5, np.float32)))
    assert "=> (float[5] y)" in interface(model)


def test_types_can_change_in_several_steps():
    model = sketch("a = Abs(x)  b = Neg(x)  c = Add(a, b)  y = Cast<to=1>(c)")
    graph, values = model.graph, model.values()
    half = graph.add(Op("", "Cast"), [values["x"]], {"to": onnx.TensorProto.FLOAT16}).output
    with graph.retyping():
        graph.set_input(values["a"].producer, 0, half)
        graph.set_input(values["b"].producer, 0, half)
    written(model)
    with pytest.raises(InputError, match="Add node 'c'"), graph.retyping():
        graph.set_input(values["a"].producer, 0, values["x"])


@settings(max_examples=40)
@given(st.data())
def test_any_edit_raises_or_leaves_a_valid_model(data):
    model = sketch(f"{CHAIN}  m = MatMul(y, w)  s = Mul(m, m)", stored="float[3,1] w = {1, 2, 3}")
    graph = model.graph
    for _ in range(12):
        value, other = (data.draw(st.sampled_from(graph.all_values())) for _ in range(2))
        node = data.draw(st.sampled_from(graph.nodes))
        edits = {
            "replace": lambda: graph.replace(value, other),  # noqa: B023
            "rewire": lambda: graph.set_input(node, 0, value),  # noqa: B023
            "add": lambda: graph.add(Op("", "Add"), [value, other]),  # noqa: B023
            "return": lambda: graph.set_outputs([value, node.output]),  # noqa: B023
        }
        before = str(model)
        try:
            edits[data.draw(st.sampled_from(sorted(edits)))]()
        except InputError:
            assert sorted(str(model).split("\n")) == sorted(before.split("\n"))
        written(model)
        last = graph.nodes[-1]
        assert graph.leads_to(node, last) == nx.has_path(graph.as_networkx(), node, last)


def test_the_search_for_a_cycle_stays_near_the_edit():
    model = sketch(" ".join(f"t{i + 1} = Neg(t{i})" for i in range(200)), "(float[2] t0) => (float[2] t200)")
    graph = model.graph
    for node in graph.nodes:
        inserted = graph.add(Op("", "Abs"), [node.output])
        graph.replace(node.output, inserted.output, sparing=[inserted])
    assert len(set(graph._wiring._levels.values())) >= 399  # nodes of one level would all be searched
