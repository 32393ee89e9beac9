"""A decoder is fused, and may get an int8 cache. Either must leave padded batches right."""

import numpy as np
import onnxruntime
import pytest

import graphq
from graphq.algorithms.blocks import block_qparams
from graphq.debug import diagnose
from graphq.errors import InputError
from graphq.formats import to_bytes
from tests.language.decoders import WORDS, decoder, logits_in_pieces

CONTRIB = "onnxruntime-contrib"
SAMPLES = list(np.random.default_rng(0).integers(0, WORDS, (8, 1, 24)))
IDS = np.random.default_rng(1).integers(0, WORDS, (3, 12))
MASK = np.ones_like(IDS)
MASK[0, :3] = MASK[1, 4:7] = 0  # on the left, and on the right of a prompt of seven
HAS_INT8_CACHE = pytest.mark.skipif(
    int(onnxruntime.__version__.split(".")[1]) < 32, reason="this ONNX Runtime has no such kernel"
)


def operators(model):
    return [node.op.name for node in model.graph.all_nodes()]


def sqnr_db(model, ids=IDS, mask=MASK, stops=(7, 10, 11, 12), **options):
    expected, actual = (logits_in_pieces(x, ids, mask, stops) for x in (decoder(layers=2, **options), model))
    error, signal = (np.square(x[mask == 1]).sum(-1) for x in (actual - expected, expected))
    return float(10 * np.log10(signal / error).min())


@pytest.mark.parametrize("int8_cache", [False, pytest.param(True, marks=HAS_INT8_CACHE)])
def test_padded_batches_stay_right(int8_cache):
    model = graphq.quantize(
        decoder(layers=2), SAMPLES, mode="weights", target=CONTRIB, int8_cache=int8_cache
    ).model
    assert operators(model).count("GroupQueryAttention" if int8_cache else "Attention") == 2
    assert operators(model).count("MatMul") == 9
    assert (
        model.graph.inputs[-1].dtype
        == model.graph.outputs[-1].dtype
        == (np.int8 if int8_cache else np.float32)
    )
    assert sqnr_db(model) > 20


@HAS_INT8_CACHE
def test_the_scales_of_keys_hold_at_positions_that_the_samples_do_not_reach():
    model = graphq.quantize(decoder(layers=2), SAMPLES, mode="weights", target=CONTRIB, int8_cache=True).model
    [scale, _] = [x.input(12).numpy() for x in model.graph.nodes if x.op.name == "GroupQueryAttention"]
    np.testing.assert_array_equal(scale[..., :8], scale[..., 8:])
    ids = np.random.default_rng(2).integers(0, WORDS, (1, 300))
    assert sqnr_db(model, ids, np.ones_like(ids), (299, 300)) > 25


@HAS_INT8_CACHE
def test_unscaled_attention_on_split_heads_gets_an_int8_cache():
    original = decoder(layers=2, normed_heads=True)
    model = graphq.quantize(original, SAMPLES, mode="weights", target=CONTRIB, int8_cache=True).model
    assert operators(model).count("GroupQueryAttention") == 2
    assert sqnr_db(model, normed_heads=True) > 20


def test_a_genai_model_gets_an_int8_cache():
    result = graphq.quantize(decoder("genai"), SAMPLES, mode="weights", int8_cache=True)
    assert result.model.graph.inputs[-1].dtype == np.int8
    assert result.report.comparison["logits"].sqnr_db > 25


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        ("cache", {"data": SAMPLES}, "--target onnxruntime-contrib"),
        ("cache", {"target": CONTRIB}, "needs text"),
        ("merged", {"data": SAMPLES, "target": CONTRIB}, "cannot be int8"),
    ],
)
def test_an_int8_cache_is_refused_where_it_cannot_work(layout, options, message):
    with pytest.raises(InputError, match=message):
        graphq.quantize(decoder(layout), int8_cache=True, **options)


@pytest.mark.parametrize("mode", ["auto", "weights4"])
def test_a_tied_table_is_stored_once_and_a_saved_recipe_repeats_the_result(mode):
    result = graphq.quantize(decoder(layers=2), SAMPLES, mode=mode, target=CONTRIB)
    names = [x.name for x in result.model.graph.constants if x.shape == (64, 64)]
    assert len([name for name in names if name.startswith(("table", "head"))]) == 1
    assert sqnr_db(result.model) > 9
    again = graphq.quantize(decoder(layers=2), SAMPLES, recipe=result.report.recipe)
    assert to_bytes(again.model) == to_bytes(result.model)


def test_a_product_that_the_recipe_names_is_not_merged():
    [key] = [x.name for x in decoder().graph.node if "k0" in x.input]
    recipe = f'layers {{ name: "{key}" exclude: true }} layers {{ op_type: "Softmax" exclude: true }}'
    result = graphq.quantize(decoder(), SAMPLES, mode="weights", recipe=recipe)
    assert list(result.report.float_layers) == [key]
    assert sum("+" in name for name in result.report.layers) == 2


@pytest.mark.parametrize("options", [{"recipe": "fuse: false"}, {"target": "openvino"}])
def test_nothing_is_fused_for_other_runtimes_or_on_request(options):
    assert "Softmax" in operators(graphq.quantize(decoder(), SAMPLES, mode="weights", **options).model)


@pytest.mark.parametrize("mode", ["dynamic", "weights4"])
def test_the_debugger_measures_merged_layers_behind_scaled_gains(mode):
    result = graphq.quantize(decoder(), SAMPLES, mode=mode, target=CONTRIB)
    findings = diagnose(decoder(), result.model, SAMPLES)
    products = [x for x in findings.layers if "MatMul" in x.name]
    assert len(products) == 5
    assert min(x.own_sqnr_db for x in products) > (35 if mode == "dynamic" else 15)


@pytest.mark.parametrize("layout", ["cache", "merged", "genai"])
def test_a_decoder_is_fused_without_samples_too(layout):
    result = graphq.quantize(decoder(layout), mode="weights", target=CONTRIB)
    assert "Softmax" not in operators(result.model)
    assert graphq.compare(decoder(layout), result.model, SAMPLES[:2])["logits"].sqnr_db > 30


def test_scales_of_either_sign_give_symmetric_blocks_a_sixteenth_level():
    matrix, energy = (
        np.random.default_rng(0).normal(size=(64, 256)).astype(np.float32),
        np.ones(64, np.float32),
    )
    plain, signed = (block_qparams(matrix, energy, 32, symmetric=True, signed=x) for x in (False, True))
    assert (plain.scale > 0).all() and not signed.zero_point.any()
    assert np.square(signed.snap(matrix) - matrix).sum() < 0.92 * np.square(plain.snap(matrix) - matrix).sum()
