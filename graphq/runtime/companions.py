"""Samples for a decoder that goes on from another file: an encoder, or the model that reads the prompt."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphq.errors import InputError
from graphq.files import naming, read_bytes
from graphq.formats import load
from graphq.formats.samples import Data, Samples
from graphq.formats.samples.decoding import Inventory
from graphq.formats.samples.language import Language
from graphq.formats.samples.processors import file_beside
from graphq.formats.samples.roles import Role
from graphq.ir import Array, Model
from graphq.progress import progress
from graphq.runtime.base import Feed
from graphq.runtime.decoding import DECODED_TOKENS, Run, SpooledFeeds
from graphq.runtime.session import open_session

_ENCODER, _FIRST_STEP = "encoder_model.onnx", "decoder_model.onnx"
_MAX_ENCODED_SAMPLES = 32
_MAX_GENERATED_TOKENS = 48

_Read = Callable[[Data, Model], Samples]


def companion_samples(data: Data, model: Model, read: _Read) -> Samples | None:
    """Samples that another model must help to make.

    None if the model takes the data by itself, as it does arrays that were saved for it.
    """
    language = Language.of(model)
    if language is None or (language.takes_prompts and not language.having(Role.ENCODED)):
        if data.encoder is not None:
            raise InputError("--encoder is for a decoder that takes encoder_hidden_states")
        return None
    kind = Inventory(Path(data.path).expanduser()).kind
    if data.encoder is None and (kind is None or ".safetensors" in kind.suffixes):
        return None
    if not language.takes_prompts:
        return _steps(data, model, language, read)
    encoder = load(data.encoder or _beside(model, _ENCODER, "; give --encoder"))
    limit = data.max_samples or _MAX_ENCODED_SAMPLES
    sources = read(replace(data, encoder=None, max_samples=limit), encoder)
    return _generated(sources, encoder, model, language, data.max_tokens or _MAX_GENERATED_TOKENS)


def _generated(sources: Samples, encoder: Model, model: Model, language: Language, length: int) -> Samples:
    """Each source's encoding, with the tokens that the float decoder writes for it."""
    start, ends = _special_tokens(model)
    encode, run, kept = open_session(encoder).run, open_session(model).run, SpooledFeeds(language)
    [encoded], masks = language.having(Role.ENCODED), language.having(Role.ENCODER_MASK)
    for source in progress(sources, "Generating with the float model"):
        states = next(iter(encode(source).values()))
        if not encoded.takes(states.shape, any_rows=True):
            raise InputError(f"the encoder gives {list(states.shape)}, and the decoder takes {encoded}")
        for row in range(len(states)):
            others = {encoded.name: states[row : row + 1]}
            if "attention_mask" in source:
                others |= {x.name: source["attention_mask"][row : row + 1] for x in masks}
            kept.add([_generate(language, run, others, start, ends, length)])
    return kept.samples


def _generate(language: Language, run: Run, others: Feed, start: int, ends: list[int], length: int) -> Feed:
    tokens, cache = [start], dict[str, Array]()
    while True:
        whole = language.feed(np.array([tokens]), others)
        if len(tokens) >= length or (len(tokens) > 1 and tokens[-1] in ends):
            return whole
        outputs = run(language.part(whole, len(tokens) - 1 if cache else 0, len(tokens), cache))
        cache = language.next_cache(cache, outputs)
        tokens.append(int(outputs[language.logits][0, -1].argmax()))


def _steps(data: Data, model: Model, language: Language, read: _Read) -> Samples:
    """Steps of decoding, which start from the cache of the model that reads the prompt."""
    first = load(_beside(model, _FIRST_STEP, ", and this one cannot read a prompt"))
    if (prompts := Language.of(first)) is None or not prompts.takes_prompts:
        raise InputError(f"{first.path} does not read prompts")
    read_prompt, step, kept = open_session(first).run, open_session(model).run, SpooledFeeds(language)
    for whole in progress(read(data, first), "Decoding with the float model"):
        ids, feeds = whole[prompts.ids.name], []
        start = max(ids.shape[1] - DECODED_TOKENS, 1)
        cache = language.next_cache({}, read_prompt(prompts.part(whole, 0, start, {})))
        own = language.feed(ids, {**whole, **{name: x[:0] for name, x in cache.items()}})
        for position in range(start, ids.shape[1]):
            feeds.append(language.part(own, position, position + 1, cache))
            cache = language.next_cache(cache, step(feeds[-1]))
        kept.add(feeds)
    return kept.samples


def _beside(model: Model, name: str, remedy: str) -> str:
    if not (path := file_beside(model, name)):
        raise InputError(f"there is no {name} beside the model{remedy}")
    return os.fspath(path)


def _special_tokens(model: Model) -> tuple[int, list[int]]:
    """The one that starts the decoder's text, and those that end it."""
    config: dict[str, Any] = {}
    for path in filter(None, (file_beside(model, x) for x in ("config.json", "generation_config.json"))):
        content = read_bytes(path)
        with naming(path):
            try:
                config |= {name: x for name, x in json.loads(content).items() if x is not None}
            except (ValueError, AttributeError) as error:
                raise InputError(f"this is not a model's configuration: {error}") from None
    if not isinstance(start := config.get("decoder_start_token_id"), int):
        raise InputError("no config.json beside the model gives the decoder_start_token_id to generate from")
    return start, np.ravel(config.get("eos_token_id", [])).tolist()
