"""ONNX Runtime GenAI generates from a quantized decoder what greedy decoding by hand does."""

import json

import numpy as np
import pytest

import graphq
from tests.language.decoders import GROUPS, HEAD, HEADS, WIDTH, WORDS, decoder, logits_in_pieces, write_folder

pytestmark = pytest.mark.slow

PROMPT, LENGTH = [3, 14, 15, 9], 16


@pytest.mark.parametrize("options", [{}, {"mode": "weights4"}, {"int8_cache": True}], ids=str)
def test_genai_generates_text(tmp_path, monkeypatch, options):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    genai = pytest.importorskip("onnxruntime_genai")
    path, text = write_folder(tmp_path, decoder(layers=2))
    result = graphq.quantize(path, graphq.Data(text, max_tokens=24), target="onnxruntime-contrib", **options)
    graphq.save(result.model, tmp_path / "small.onnx")
    sizes = {
        "head_size": HEAD,
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": GROUPS,
    }
    model = {"type": "llama", "vocab_size": WORDS, "context_length": 64, "eos_token_id": 0, "pad_token_id": 0}
    model["decoder"] = {"filename": "small.onnx", "num_hidden_layers": 2, **sizes}
    config = {"model": model, "search": {"max_length": LENGTH, "past_present_share_buffer": False}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))

    client = genai.Model(str(tmp_path))
    generator = genai.Generator(client, genai.GeneratorParams(client))
    generator.append_tokens(PROMPT)
    scores = []
    while not generator.is_done():
        scores.append(generator.get_logits().ravel().copy())
        generator.generate_next_token()
    ids = np.array([generator.get_sequence(0)], np.int64)[:, :-1]

    stops = range(len(PROMPT), LENGTH)
    expected = logits_in_pieces(result.model, ids, np.ones_like(ids), stops)[0, len(PROMPT) - 1 :]
    assert len(scores) == LENGTH - len(PROMPT)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
