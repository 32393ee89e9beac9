"""Text and JSON Lines. A decoder with a cache gets running text, and any other model one line a sample."""

import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import numpy as np

from graphq.errors import InputError, needing_extra, suggest
from graphq.files import naming, read_bytes
from graphq.formats.samples.arrays import AnyArray
from graphq.formats.samples.drawing import draw, warn_of_draw
from graphq.formats.samples.inputs import Input
from graphq.formats.samples.kind import Kind, Request
from graphq.formats.samples.language import SAMPLE_TOKENS, Language
from graphq.formats.samples.processors import file_beside
from graphq.formats.samples.roles import Role

_TOKENIZER = "tokenizer.json"
_LINES_PER_WINDOW = 3
"""A window of running text is that much longer than a usual line, so fewer are drawn."""

_MAX_CHARACTERS_PER_TOKEN = 8
_MAX_LINE = 16 << 20
_MAX_UNUSED_SHARE, _MAX_RESERVED_TOKENS, _TABLE_ALIGNMENT = 0.05, 64, 8
"""A table may have more rows than there are tokens: a few spare ones, or enough to make a round number."""

_Passage: TypeAlias = list[str] | list[int]
"""One text, a pair of texts, or token ids."""


class _TextReader:
    def __init__(self, request: Request) -> None:
        if (language := Language.of(request.model)) is None:
            raise InputError("this is text, and the model takes no token ids")
        for x in (x for x in language.inputs if not (x.optional or x.is_derived or x is language.ids)):
            raise InputError(f"text does not give the input {x.name!r}; use --data FILE.py:FUNCTION")
        self._request, self._language = request, language
        self._length = language.fixed_length or request.data.max_tokens or SAMPLE_TOKENS
        if request.data.max_tokens not in (None, self._length):
            raise InputError(f"--max-tokens does not apply: the model takes {self._length} tokens")

    def __call__(self, path: Path, limit: int) -> list[dict[Input, AnyArray]]:
        if self._request.data.columns is not None and _is_plain(path):
            raise InputError("--columns names fields of JSON Lines, and this is plain text")
        is_running = bool(self._language.presents)
        if is_running and self._request.data.max_samples is None:
            limit = max(limit // _LINES_PER_WINDOW, 1)
        read = self._stretches if is_running else self._passages
        if not (total := sum(1 for _ in read(path))):
            raise InputError("there is no text in this file")
        if not is_running and self._request.data.max_samples is None:
            warn_of_draw(path, total, limit, "lines")
        samples = [x for each in draw(read(path), total, limit) for x in self._encode(each, is_running)]
        if not samples:
            raise InputError("the text is too short: it makes fewer than two tokens")
        # The end of a stretch is a short window, which only a short text needs.
        full = [x for x in samples if x[self._language.ids].shape[1] == self._length]
        samples = full if is_running and len(full) >= limit else samples
        return list(draw(samples, len(samples), limit))

    def _passages(self, path: Path) -> Iterator[_Passage]:
        for number, line in enumerate(_pieces(path, lambda file: file.readline(_MAX_LINE)), 1):
            if len(line) == _MAX_LINE:
                raise InputError(f"line {number} is longer than {_MAX_LINE:,} characters")
            if line.strip():
                with naming(f"line {number}"):
                    passage = [line] if _is_plain(path) else _from_json(line, self._request.data.column_list)
                if any(not isinstance(x, str) or x.strip() for x in passage):
                    yield passage

    def _stretches(self, path: Path) -> Iterator[_Passage]:
        """Running text with its blank lines, in parts that each fill a window or two."""
        text, size = "", _MAX_CHARACTERS_PER_TOKEN * self._length
        if _is_plain(path):
            yield from ([x] for x in _pieces(path, lambda file: file.read(size)) if x.strip())
            return
        for passage in self._passages(path):
            if isinstance(passage[0], int):
                yield passage
                continue
            text += "".join(f"{x}\n" for x in passage)
            whole = len(text) - len(text) % size
            yield from ([text[start : start + size]] for start in range(0, whole, size))
            text = text[whole:]
        if text.strip():
            yield [text]

    def _encode(self, passage: _Passage, is_running: bool) -> Iterator[dict[Input, AnyArray]]:
        language, length = self._language, self._length
        if isinstance(passage[0], int):
            starts = range(0, len(passage) if is_running else 1, length)
            encodings = [{Role.IDS: passage[start : start + length]} for start in starts]
        else:
            texts = [str(x) if is_running else str(x).strip() for x in passage]
            first = self._tokenizer.encode(*(texts if len(texts) == 2 else [" ".join(texts)]))
            encodings = [
                {Role.IDS: x.ids, Role.ZEROS: x.type_ids}
                for x in (first, *(first.overflowing if is_running else ()))
            ]
        for encoding in (x for x in encodings if len(x[Role.IDS]) > is_running):
            count = len(encoding[Role.IDS])
            language.check_ids(np.array(encoding[Role.IDS]))
            padding = (0, 0), (0, (language.fixed_length or count) - count)
            encoding[Role.MASK] = [1] * count
            given = (x for x in language.inputs if x.role in encoding and len(x.shape or "..") == 2)
            arrays = {x: np.pad([encoding[x.role]], padding) for x in given if x.role}
            yield language.complete(
                {x: (a - 1) * 1e4 if x.is_additive_mask else a for x, a in arrays.items()}
            )

    @cached_property
    def _tokenizer(self) -> Any:
        """The tokenizer, loaded on first use. It is not needed for a file of token ids."""
        tokenizer = _load_tokenizer(self._request, self._language.vocabulary)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self._length)
        return tokenizer


def _is_plain(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def _pieces(path: Path, read: Callable[[TextIO], str]) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        try:
            while piece := read(file):
                if "\0" in piece:
                    raise InputError("this is not UTF-8 text")
                yield piece
        except UnicodeDecodeError:
            raise InputError("this is not UTF-8 text") from None


def _load_tokenizer(request: Request, rows: int | None) -> Any:
    if not (source := os.fspath(request.data.tokenizer or file_beside(request.model, _TOKENIZER))):
        raise InputError(f"there is no {_TOKENIZER} beside the model; give --tokenizer")
    path = Path(source).expanduser()
    content = read_bytes(path := path / _TOKENIZER if path.is_dir() else path)
    with needing_extra("text"):
        from tokenizers import Tokenizer
    try:
        tokenizer = Tokenizer.from_str(content.decode("utf-8-sig"))
    except Exception as error:  # the library raises no narrower type
        raise InputError(f"{path} is not a {_TOKENIZER}: {error}") from error
    if rows is not None:
        size = tokenizer.get_vocab_size()
        spare = max(_MAX_RESERVED_TOKENS, 0 if rows % _TABLE_ALIGNMENT else _MAX_UNUSED_SHARE * rows)
        if tokenizer.get_vocab_size(with_added_tokens=False) > rows or size + spare < rows:
            raise InputError(
                f"the tokenizer {path} does not fit the model: it has {size:,} tokens, and the model {rows:,}"
            )
    return tokenizer


def _from_json(line: str, fields: list[str]) -> _Passage:
    try:
        item = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not JSON: {error}") from None
    if not isinstance(item, dict):
        return _passage(item)
    for name in (x for x in fields if x not in item):
        raise InputError(f"there is no field {name!r}{suggest(name, item)}")
    usual = [name for name in ("text", "input_ids", "messages") if name in item][:1]
    texts = [name for name, x in item.items() if isinstance(x, str)]
    if not (fields or usual) and len(texts) != 1:
        raise InputError(f"it is unclear which field holds the text: {', '.join(item)}; give --columns")
    parts: list[Any] = [part for name in fields or usual or texts for part in _passage(item[name])]
    return parts


def _passage(item: Any) -> _Passage:
    if isinstance(item, str):
        return [item]
    if isinstance(item, list) and all(type(x) is int and 0 <= x < 1 << 31 for x in item):
        return item
    if isinstance(item, list) and all(isinstance(x, dict) and "content" in x for x in item):
        return ["\n".join(text for message in item for text in _texts(message["content"]))]
    raise InputError("expected text, a list of token ids, or a list of messages")


def _texts(content: Any) -> list[str]:
    """A message holds a text, a list of parts of which some are texts, or nothing if it calls a tool."""
    parts = content if isinstance(content, list) else [content]
    texts = (x.get("text") if isinstance(x, dict) else x for x in parts)
    return [x for x in texts if isinstance(x, str)]


KIND = Kind(
    "texts",
    (".txt", ".jsonl", ".ndjson"),
    _TextReader,
    max_samples=128,
    settings=("tokenizer", "max_tokens", "columns"),
    may_be_labels=True,
)
