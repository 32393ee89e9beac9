"""Text and bare token ids as samples."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from tokenizers import Tokenizer, models

import graphq
from graphq import Data
from graphq.errors import InputError
from graphq.runtime.samples import read_samples
from tests.language.decoders import (
    WORDS,
    attending_encoder,
    decoder,
    encoder,
    session,
    write_folder,
    write_tokenizer,
)


def samples_of(model_path, data):
    return list(read_samples(data, graphq.load(model_path)))


@pytest.mark.parametrize("layout", ["cache", "merged", "genai"])
def test_a_decoder_gets_running_text_and_an_empty_cache(tmp_path, layout):
    model, text = write_folder(tmp_path, decoder(layout), lines=4)
    feeds = samples_of(model, Data(text, max_tokens=32))
    expected = [int(word[1:]) for word in text.read_text().split()]
    assert np.concatenate([x["input_ids"][0] for x in feeds]).tolist() == expected
    assert feeds[0]["past_key_values.0.key"].shape == (1, 2, 0, 16)
    assert session(onnx.load(model)).run(None, feeds[0])[0].shape == (1, 32, WORDS)


def test_running_text_keeps_every_line_break_and_indent(tmp_path):
    model, text = write_folder(tmp_path, decoder())
    Tokenizer(models.BPE({"a": 0, " ": 1, "\n": 2}, [])).save(str(tmp_path / "tokenizer.json"))
    text.write_bytes(b"aaaa\r\n\r\n     a")
    feeds = samples_of(model, Data(text, max_tokens=4))
    assert [x["input_ids"][0].tolist() for x in feeds] == [[0, 0, 0, 0], [2, 2, 1, 1], [1, 1, 1, 0]]


def test_an_encoder_gets_one_line_a_sample(tmp_path):
    model, text = write_folder(tmp_path, encoder())
    text.write_bytes(b"\xef\xbb\xbfw3 w4\r\n\r\nw5 w6 w7")
    feeds = samples_of(model, text)
    assert [x["input_ids"].tolist() for x in feeds] == [[[3, 4]], [[5, 6, 7]]]
    assert feeds[1]["attention_mask"].tolist() == [[1, 1, 1]]


@pytest.mark.parametrize(
    ("mask_type", "additive", "attended"),
    [(TensorProto.INT64, False, 1), (TensorProto.FLOAT, False, 1), (TensorProto.FLOAT, True, 0)],
)
def test_a_mask_hides_no_token(tmp_path, mask_type, additive, attended):
    model, text = write_folder(tmp_path, attending_encoder(mask_type, additive=additive))
    text.write_text("w3 w4")
    for data in (text, [{"input_ids": [[3, 4]]}]):
        assert samples_of(model, data)[0]["attention_mask"].tolist() == [[attended] * 2]


def test_a_fixed_length_is_padded_and_masked(tmp_path):
    fixed = encoder()
    for value in fixed.graph.input:
        value.type.tensor_type.shape.dim[1].dim_value = 4
    model, text = write_folder(tmp_path, fixed)
    text.write_text("w3 w4\nw1 w2 w3 w4 w5 w6")
    feeds = samples_of(model, text)
    assert [x["attention_mask"].tolist() for x in feeds] == [[[1, 1, 0, 0]], [[1, 1, 1, 1]]]


@pytest.mark.parametrize(
    ("item", "columns"),
    [
        ("w3 w4", None),
        ({"id": "a", "text": "w3 w4"}, None),
        ({"sentence": "w3 w4", "label": 1}, None),
        ({"input_ids": [3, 4]}, None),
        ({"messages": [{"role": "user", "content": "w3"}, {"role": "assistant", "content": "w4"}]}, None),
        ({"messages": [{"content": [{"type": "text", "text": "w3 w4"}]}, {"content": None}]}, None),
        ({"a": "w3", "b": "w4", "c": "w5"}, "a,b"),
    ],
)
def test_json_lines(tmp_path, item, columns):
    model, _ = write_folder(tmp_path, encoder())
    (tmp_path / "rows.jsonl").write_text(json.dumps(item) + "\n")
    [feed] = samples_of(model, Data(tmp_path / "rows.jsonl", columns=columns))
    assert feed["input_ids"].tolist() == [[3, 4]]


def test_bare_ids_are_enough_and_positions_follow_a_mask(tmp_path):
    model, _ = write_folder(tmp_path, decoder())
    np.save(tmp_path / "stream.npy", np.arange(1280) % WORDS)
    assert [x["position_ids"].shape for x in samples_of(model, tmp_path / "stream.npy")] == [(1, 128)] * 10
    [feed] = samples_of(model, [{"input_ids": [[0, 0, 5, 6]], "attention_mask": [[0, 0, 1, 1]]}])
    assert feed["position_ids"].tolist() == [[0, 0, 0, 1]]
    with pytest.raises(InputError, match=r"'attention_mask'.* missing"):
        samples_of(model, [{"input_ids": [[5, 6]], "mask": [[0, 1]]}])
    with pytest.raises(InputError, match="the token id 64 is outside the model's 64 tokens"):
        samples_of(model, [np.array([[5, 64]])])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "there is no text"),
        ("a.txt", b" \n\n", "there is no text"),
        ("a.txt", b"w1", "too short"),
        ("a.txt", "w1 w2".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", b'{"text": "w1"}\n{"text": ', "line 2: this is not JSON"),
        ("a.jsonl", b'{"a": "w1", "b": "w2"}', "unclear which field"),
    ],
)
def test_a_bad_text_is_refused(tmp_path, name, content, message):
    model, _ = write_folder(tmp_path, decoder())
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        graphq.quantize(model, tmp_path / name)


def test_a_text_with_another_suffix_is_told_the_known_ones(tmp_path):
    model, text = write_folder(tmp_path, decoder())
    with pytest.raises(InputError, match=r"The suffix tells which: .*\.txt \.jsonl"):
        graphq.quantize(model, text.rename(tmp_path / "corpus.md"))


def test_a_missing_or_unfit_tokenizer_is_refused(tmp_path):
    model, text = write_folder(tmp_path, decoder())
    write_tokenizer(tmp_path / "large.json", 100)
    with pytest.raises(InputError, match="does not fit the model: it has 100 tokens, and the model 64"):
        graphq.quantize(model, Data(text, tokenizer=tmp_path / "large.json"))
    with pytest.raises(InputError, match=r"is not a tokenizer\.json"):
        graphq.quantize(model, Data(text, tokenizer=tmp_path / "config.json"))
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="give --tokenizer"):
        graphq.quantize(model, text)
