from pathlib import Path

import numpy as np
import pytest

import graphq
from graphq.dialects.qdq import qparams_of
from graphq.formats import to_bytes
from tests.quantizer.models import NO_FLOOR, encoder, mlp, residual_network, samples, sentences, sqnr

PLAIN = "activations { granularity: PER_TENSOR move_outliers: false %s } "


def operand_qparams(model, layer):
    """Of the layer's input and of its weight."""
    node = next(node for node in model.graph.nodes if node.name == layer)
    return [qparams_of(node.input(index).producer) for index in (0, 1)]


def quantized(recipe, proto=None):
    proto = proto or mlp()
    return graphq.quantize(proto, samples(proto), recipe=recipe, **NO_FLOOR)


@pytest.mark.parametrize(
    ("proto", "data"),
    [(encoder(), sentences(20)), (residual_network(30), samples(residual_network())), (mlp(), None)],
)
def test_the_written_recipe_gives_the_same_file(proto, data, tmp_path):
    first = graphq.quantize(proto, data)
    (tmp_path / "recipe.txtpb").write_text(first.report.recipe)
    second = graphq.quantize(proto, data, recipe=tmp_path / "recipe.txtpb")
    assert to_bytes(second.model) == to_bytes(first.model)
    assert second.report.recipe == first.report.recipe


@pytest.mark.parametrize("kind", ["UINT8", "INT8", "UINT16", "INT16"])
@pytest.mark.parametrize("symmetric", ["true", "false"])
def test_types(kind, symmetric):
    proto, fields = residual_network(), f"type: {kind} symmetric: {symmetric}"
    model = quantized(f"activations {{ {fields} }} weights {{ {fields} }}", proto).model
    for qparams in operand_qparams(model, "head"):
        middle = (np.iinfo(kind.lower()).min + np.iinfo(kind.lower()).max + 1) // 2
        assert qparams.dtype == kind.lower()
        assert (qparams.zero_point == middle).all() == (symmetric == "true")
    assert sqnr(proto, model, samples(proto)) > (60 if "16" in kind else 28)


def test_later_overrides_win_field_by_field():
    model = quantized(
        PLAIN % ""
        + """layers { op_type: "Gemm" weights { granularity: PER_TENSOR } }
        layers { name: "th*" weights { granularity: PER_CHANNEL }
                 activations { range { min: 0 max: 5.1 } } }"""
    ).model
    assert [operand_qparams(model, name)[1].per_tensor for name in ("first", "second", "third")] == [
        False,
        True,
        False,
    ]
    assert operand_qparams(model, "third")[0].scale == pytest.approx(0.02)


def test_a_result_can_have_a_fixed_range():
    model = quantized(
        'layers { name: "shortcut" result_range { min: 0 max: 25.5 } }', residual_network()
    ).model
    assert operand_qparams(model, "last")[0].scale == pytest.approx(0.1)


def test_a_matmul_is_excluded_as_one_though_it_has_become_a_gemm():
    assert list(quantized('layers { op_type: "MatMul" exclude: true }').report.float_layers) == ["first"]


def test_calibration_methods():
    def step(method):
        return operand_qparams(quantized(PLAIN % f"calibration: {method}").model, "first")[0].scale

    x = np.concatenate([feed["x"] for index, feed in enumerate(samples(mlp())) if index % 4 < 3])
    assert step("MINMAX") == pytest.approx((x.max() - x.min()) / 255)
    assert step("PERCENTILE percentile: 90") < 0.6 * step("MINMAX")
    assert max(step("MSE"), step("ENTROPY")) <= step("MINMAX")


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("mode: STATIC\nactivatons {}", r"line 2.*did you mean 'activations'"),
        ("weights {\n\n type: INT9 }", r"line 3.*did you mean 'INT8'"),
        ('layers { name: "secnd" exclude: true }', "matches no node; did you mean 'second'"),
        ('layers { op_type: "Gem" exclude: true }', "matches no node; did you mean 'Gemm'"),
        ("activations { range { min: 2 max: 1 } }", "min below its max"),
        ("activations { percentile: 200 }", "percentile 200"),
        ('target: "tensorrt" activations { type: UINT8 }', "cannot take uint8"),
        ("version: 3 novelty: 1", "format version 3"),
        ("missing.txtpb", "missing.txtpb"),
    ],
)
def test_mistakes_are_named(recipe, message):
    with pytest.raises(graphq.GraphqError, match=message):
        quantized(recipe)


def test_a_recipe_as_windows_saves_it(tmp_path):
    proto = mlp()
    proto.graph.node[0].name = "größe[0]"
    path = tmp_path / "my recipe.txt"
    path.write_bytes('\ufeff# für später\r\nlayers {\r\n name: "größe[0]"\r\n exclude: true }\r\n'.encode())
    assert list(quantized(path, proto).report.float_layers) == ["größe[0]"]


def test_a_version_1_recipe_opens():
    proto = residual_network()
    result = quantized(Path(__file__).with_name("version1.txtpb"), proto)
    assert list(result.report.float_layers) == ["stem"]
    assert operand_qparams(result.model, "head")[1].dtype == np.uint8
