"""The advice is the planner's, and holds only what the model lacks."""

import pytest

import graphq
from graphq.debug import diagnose
from graphq.debug.advice import Advice, advise
from graphq.errors import InputError
from graphq.recipe import load_recipe
from tests.debug.models import by_onnxruntime, perceptron, sequences
from tests.quantizer.models import NO_FLOOR, sqnr


def test_the_recipe_gives_the_model_that_was_promised(tmp_path):
    model, feeds = perceptron(), sequences(8)
    findings = diagnose(model, by_onnxruntime(model, sequences(scale=0.1), tmp_path), feeds)
    advised = graphq.quantize(model, feeds, recipe=findings.recipe)
    assert findings.comparison.sqnr_db < 10 and sqnr(model, advised.model.to_onnx(), feeds) > 30
    assert advised.report.sqnr_db == findings.advice.comparison.sqnr_db
    assert not load_recipe(findings.recipe).HasField("target")


def test_a_layer_that_has_the_planned_scheme_is_not_listed():
    model, feeds = perceptron(), sequences(8)
    pins = graphq.quantize(model, feeds).report.recipe + 'layers { name: "second" exclude: true }'
    findings = diagnose(model, graphq.quantize(model, sequences(8, 0.1), recipe=pins).model, feeds)
    [change] = findings.advice.changes
    assert (change.layer, str(change.current)) == ("second", "float") and change.line in findings.recipe
    assert findings.causes[0].layers == ("first",) and findings.advice.lines(["first"]) == []


def test_the_planners_own_model_gets_no_advice(tmp_path):
    model, feeds = graphq.load(perceptron()), sequences(8)
    graphq.save(graphq.quantize(model, feeds).model, tmp_path / "planned.onnx")
    assert advise(model, graphq.load(tmp_path / "planned.onnx"), {}, feeds, None, None) == Advice()


def test_the_advice_keeps_an_integer_interface_and_follows_the_target():
    model, feeds = perceptron(), sequences(8)
    quantized = graphq.quantize(model, sequences(scale=0.1), integer_io=True, **NO_FLOOR).model
    recipe = load_recipe(diagnose(model, quantized, feeds, target="integer").recipe)
    assert recipe.integer_io and recipe.target == "integer"
    with pytest.raises(InputError, match="one of the targets"):
        diagnose(model, quantized, feeds, target="integers")
