import io

import numpy as np
import pytest

from graphq import GraphqError, Pass, PassManager
from graphq.ir import Op, to_text
from graphq.pipeline import Observer, Pipeline, Printer, Profile, Repeat
from graphq.rewrite import EXACT, ROUNDING, Rewrite, op, rule, v
from tests.ir.sketches import operators, sketch


@rule(op.Neg(op.Neg(v.x)), keeps=EXACT)
def drop_double_negation(b, x):
    return x


class DropLastNode(Pass):
    def apply(self, model):
        for node in model.graph.nodes[-1:]:
            model.graph.replace(node.output, node.input(0))
            model.graph.remove(node)
            return True
        return False


class Explode(Pass):
    def apply(self, model):
        DropLastNode().apply(model)
        raise RuntimeError("boom")


class Diary(Observer):
    def __init__(self):
        self.entries = []

    def before_pass(self, step, model):
        self.entries.append(f"+{step.name}")

    def after_pass(self, step, model, changed):
        self.entries.append(f"-{step.name}:{changed}")

    def on_failure(self, step, model, error):
        self.entries.append(f"!{step.name}:{error}")


@pytest.fixture
def model():
    return sketch("a = Neg(x)  b = Neg(a)  y = Relu(b)")


def test_observers_hear_of_nested_passes(model):
    diary = Diary()
    inner = Pipeline(
        [Rewrite(drop_double_negation), Rewrite(drop_double_negation, name="again")], name="both"
    )
    PassManager([inner], observers=[diary]).run(model)
    assert diary.entries == ["+both", "+rewrite", "-rewrite:True", "+again", "-again:False", "-both:True"]


def test_a_pass_that_raises_leaves_the_callers_model_as_it_was(model):
    diary, before = Diary(), to_text(model)
    with pytest.raises(RuntimeError, match="boom"):
        PassManager([Pipeline([Explode()])], observers=[diary]).run(model)
    assert to_text(model) == before
    assert diary.entries[-2:] == ["!explode:boom", "!pipeline:boom"]
    PassManager([DropLastNode()]).run(model)
    assert len(diary.entries) == 4


def test_a_proto_goes_in_and_out_untouched(model):
    proto = model.to_onnx()
    result = PassManager([Rewrite(drop_double_negation)]).run(proto).to_onnx()
    assert (len(proto.graph.node), len(result.graph.node)) == (3, 1)


def test_repeat_runs_until_nothing_changes_and_names_what_never_settles(model):
    assert operators(PassManager([Repeat([DropLastNode()])]).run(model)) == []
    with pytest.raises(GraphqError, match="after 2 rounds: drop-last-node"):
        PassManager([Repeat([DropLastNode()], limit=2)]).run(model)


def test_a_pipeline_keeps_the_loosest_tolerance_of_its_passes():
    assert Pipeline([Rewrite(drop_double_negation)]).keeps == EXACT
    assert Pipeline([Rewrite(drop_double_negation), DropLastNode()]).keeps == ROUNDING


@pytest.mark.parametrize("wrong", [DropLastNode, drop_double_negation])
def test_what_is_no_pass_is_refused(wrong):
    with pytest.raises(GraphqError, match="is not a pass"):
        PassManager([wrong])


def test_an_observer_can_veto_a_rewrite(model):
    class Veto(Observer):
        def allow_rewrite(self, rule, node):
            return False

    assert len(operators(PassManager([Rewrite(drop_double_negation)], [Veto()]).run(model))) == 3


def test_a_node_that_a_pass_adds_directly_has_an_origin_too(model):
    class ReluAsMax(Pass):
        def apply(self, model):
            graph, relu = model.graph, model.graph.nodes[-1]
            graph.replace(
                relu.output, graph.add(Op("", "Max"), [relu.input(0), graph.constant(np.float32(0))]).output
            )
            graph.remove(relu)
            return True

    origin = PassManager([Pipeline([ReluAsMax()])]).run(model).graph.nodes[-1].origin
    assert (origin.made_by, origin.originals) == ("relu-as-max", ["y"])


def test_the_profile_counts_runs_and_hits(model):
    profile = Profile()
    PassManager([Repeat([Rewrite(drop_double_negation)])], [profile]).run(model)
    counts = {path: (tally.tries, tally.hits) for path, tally in profile.passes.items()}
    assert counts == {("repeat",): (1, 1), ("repeat", "rewrite"): (2, 1)}
    assert profile.rules["drop_double_negation"].hits == 1
    assert 0 < profile.rules["drop_double_negation"].seconds <= profile.passes["repeat",].seconds


def printed(model, *arguments, **options):
    file = io.StringIO()
    PassManager([Repeat([Rewrite(drop_double_negation)])], [Printer(*arguments, file=file, **options)]).run(
        model
    )
    return file.getvalue()


def test_the_printer_shows_each_change_once(model):
    assert printed(model).count("# after") == 1
    assert "Relu(%x)" in printed(model)


def test_the_printer_shows_diffs_of_named_passes(model):
    lines = printed(model, "rewrite", diff=True).splitlines()
    assert {"-  %a: float32[2,3] = Neg(%x)", "+  %y: float32[2,3] = Relu(%x)"} <= set(lines)
    assert lines[-1] == "# after rewrite: no change"
