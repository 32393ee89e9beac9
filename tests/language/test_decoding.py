"""Decoders are calibrated and judged by decoding."""

import numpy as np
import onnx
import pytest
from scipy.special import log_softmax

import graphq
from graphq import Data
from graphq.runtime.decoding import with_steps
from graphq.runtime.samples import read_samples
from tests.language.decoders import WORDS, decoder, encoder, logits_in_pieces, session, write_folder

IDS = np.random.default_rng(0).integers(0, WORDS, (1, 20))


@pytest.mark.parametrize(("layout", "mode"), [("cache", "auto"), ("merged", "auto"), ("genai", "weights4")])
def test_each_layout_is_quantized_from_text(tmp_path, layout, mode):
    model, text = write_folder(tmp_path, decoder(layout), lines=12)
    report = graphq.quantize(model, Data(text, max_tokens=24), mode=mode).report
    [logits] = report.comparison
    assert (logits.name, logits.kind) == ("logits", "language")
    assert 0 < logits.kl_divergence < 0.2 and logits.perplexity == pytest.approx(logits.float_perplexity, 0.2)
    assert len(report.layers) == (18 if layout == "merged" else 6)


def test_perplexity_is_that_of_one_run_on_the_whole_sample():
    log_p = log_softmax(logits_in_pieces(decoder(), IDS, np.ones_like(IDS), [20])[0], -1)
    [logits] = graphq.compare(decoder(), decoder(), [IDS])
    assert logits.float_perplexity == pytest.approx(np.exp(-log_p[np.arange(19), IDS[0, 1:]].mean()), 1e-4)


@pytest.mark.parametrize(("gain", "is_surprised"), [(1, False), (10, True)])
def test_few_or_unlikely_tokens_are_warned_of(gain, is_surprised):
    model = decoder()
    [last] = [x for x in model.graph.initializer if x.name == "last_gain"]
    last.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(last) * gain, last.name))
    warnings = " ".join(graphq.quantize(model, [IDS], mode="weights").report.warnings)
    assert "So few samples" in warnings
    assert ("the tokenizer may be another model's" in warnings) == is_surprised


def test_a_wrong_cache_shows_in_the_logits():
    swapped = decoder()
    keys, values = swapped.graph.node[-2:]
    keys.input[0], values.input[0] = values.input[0], keys.input[0]
    [logits] = graphq.compare(decoder(), swapped, [IDS])
    assert logits.kl_divergence > 0.01


def test_a_merged_decoder_is_calibrated_on_both_branches():
    model = graphq.load(decoder("merged"))
    feeds = with_steps(model, read_samples([IDS], model))
    assert [x["use_cache_branch"].item() for x in feeds] == [False] + [True] * 8
    steps = [session(model).run(None, x)[0] for x in feeds]
    expected = logits_in_pieces(decoder(), IDS, np.ones_like(IDS), [20])
    np.testing.assert_allclose(np.concatenate(steps, 1), expected, atol=1e-4)


@pytest.mark.parametrize("layout", ["merged", "first", "later"])
def test_a_decoder_is_calibrated_on_its_encoder(tmp_path, layout):
    model, text = write_folder(tmp_path, decoder(layout, cross=True), lines=6)
    with pytest.raises(graphq.GraphqError, match=r"there is no \w+_model\.onnx beside the model"):
        graphq.quantize(model, text)
    onnx.save(encoder(), tmp_path / "encoder_model.onnx")
    onnx.save(first := decoder("first", cross=True), tmp_path / "decoder_model.onnx")
    data = Data(text, max_tokens=12)
    feed = read_samples(data, graphq.load(model))[0]
    if layout != "later":  # the tokens are those that the model writes
        inputs = {x.name: feed[x.name] for x in first.graph.input}
        written = session(first).run(None, inputs)[0][0].argmax(-1)
        assert feed["input_ids"][0].tolist() == [1, *written[:-1]]
    report = graphq.quantize(model, data, mode="weights").report
    assert report.comparison["logits"].kl_divergence < 0.01
