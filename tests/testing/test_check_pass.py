import numpy as np
import pytest
from hypothesis import find, given, settings

from graphq.ir import verify
from graphq.numerics import EXACT
from graphq.pipeline import Pass
from graphq.rewrite import Builder, Rewrite
from graphq.testing import check_pass, random_models
from tests.testing.planted import RIGHT, WRONG


class Replace(Pass):
    """Replaces the result of each node of one operator."""

    keeps = EXACT

    def __init__(self, name, make, *, admits=True):
        self._name, self._make, self._admits = name, make, admits

    def apply(self, model):
        nodes = [x for x in model.graph.all_nodes() if x.is_op(self._name) and x.graph.is_used(x.output)]
        for node in nodes:
            b = Builder(node, self.name)
            b.replace([node.output], [self._make(b, node.input(0))])
        return bool(nodes) and self._admits


class ForgetCeil(Pass):
    """No random graph has a Ceil unless the pass's code names it."""

    def apply(self, model):
        nodes = [node for node in model.graph.nodes if node.is_op("Ceil")]
        for node in nodes:
            Builder(node, self.name).replace([node.output], [node.input(0)])
        return bool(nodes)


def as_max(b, x):
    return b.Max(x, np.float32(0))


def test_right_passes_raise_no_alarm():
    assert check_pass(Replace("Relu", as_max), count=20) is None
    assert check_pass(Rewrite(RIGHT["fold_batch_norm"]), count=10) is None


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (Replace("Relu", lambda b, x: x), "breaks EXACT"),
        (Replace("Relu", lambda b, x: b.Relu(b.Identity(x))), "a second run changes"),
        (Replace("Relu", as_max, admits=False), "says that it does not"),
        (Replace("Relu", lambda b, x: 1 / 0), "raises ZeroDivisionError"),
        (ForgetCeil(), "breaks ROUNDING"),
        (Rewrite(WRONG["forget_negative_numbers"]), "breaks ROUNDING"),
    ],
)
def test_wrong_pass_is_caught_and_its_counterexample_can_be_pasted(step, complaint, monkeypatch):
    monkeypatch.setattr("graphq.testing.search._SHRINKING_ATTEMPTS", 10)
    with pytest.raises(AssertionError, match=complaint) as raised:
        check_pass(step)
    code = str(raised.value).partition("To reproduce it:")[2].partition("It becomes:")[0]
    with pytest.raises(AssertionError, match=complaint):
        exec(code, {"check_pass": lambda *args, **given: check_pass(*args, **given, count=0), "step": step})


@pytest.mark.parametrize("claims", [False, True])
def test_a_pass_that_never_fires_fails(claims, monkeypatch):
    monkeypatch.setattr("graphq.testing.passes._MAX_UNGUIDED_DRAWS", 4)
    step = Replace("Hardmax", as_max)
    monkeypatch.setattr(step, "apply", lambda model: claims)
    with pytest.raises(AssertionError, match="never fires"):
        check_pass(step, count=2, idempotent=False)


@settings(max_examples=10)
@given(random_models())
def test_random_models_are_valid(model):
    verify(model)
    assert model.to_onnx().graph.output


@pytest.mark.parametrize(
    "has",
    [
        lambda graph: any(subgraph.captures for node in graph.nodes for subgraph in node.subgraphs),
        lambda graph: any(value.users for value in graph.outputs),
        lambda graph: any(len(node.output.users) > 1 for node in graph.nodes),
        lambda graph: any(node.is_op("QuantizeLinear") for node in graph.nodes),
    ],
    ids=["an If that reads from outside", "an output that is read", "a shared tensor", "a quantizer"],
)
def test_random_models_include(has):
    search = settings(max_examples=400, phases=["generate"])
    assert has(find(random_models(), lambda model: has(model.graph), settings=search).graph)
