"""Reading the configs, alone or out of a pipeline file whose other messages graphq does not know."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias, TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from graphq.errors import InputError
from graphq.files import PathLike, naming
from graphq.protos.graph_rewriter_pb2 import GraphRewriter, Quantization
from graphq.protos.quant_overrides_pb2 import QuantOverrides

ConfigSource: TypeAlias = Message | PathLike
"""A message, text that holds a brace, or the path of a text file."""

M = TypeVar("M", bound=Message)

_TOKEN = re.compile(r"""\#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|[{}<>]""")


def read_config(source: ConfigSource) -> Quantization:
    """Read a `quantization` block, a `graph_rewriter` block, or a pipeline that holds one."""
    if isinstance(source, Message) and source.DESCRIPTOR.name == "Quantization":
        return Quantization.FromString(source.SerializeToString())
    return _read(source, GraphRewriter(), "graph_rewriter").quantization


def read_overrides(source: ConfigSource) -> QuantOverrides:
    """Read the overrides from `quant_configs` blocks, or a `quant_overrides` block that holds them."""
    return _read(source, QuantOverrides(), "quant_overrides")


def _read(source: ConfigSource, message: M, block: str) -> M:
    if isinstance(source, Message):
        if block in source.DESCRIPTOR.fields_by_name and not source.HasField(block):
            raise InputError(f"the config has no {block} block")
        inner = getattr(source, block, source)
        if inner.DESCRIPTOR.name != message.DESCRIPTOR.name:
            raise InputError(f"expected a {message.DESCRIPTOR.name}, not a {source.DESCRIPTOR.name}")
        message.MergeFromString(inner.SerializePartialToString())
        return message
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a config's message, text or path, not {type(source).__name__}")
    if isinstance(source, str) and "{" in source and not os.path.isfile(source):  # noqa: PTH113 (Path refuses long text)
        return _parse(source, message, block)
    with naming(source):
        try:
            return _parse(Path(source).read_text("utf-8-sig"), message, block)
        except UnicodeDecodeError as error:
            raise InputError("the config is not UTF-8 text") from error


def _parse(text: str, message: M, block: str) -> M:
    """Only the block is parsed, and strictly: skipping unknown fields would hide a misspelt one."""
    blocks = list(_top_level_blocks(text))
    (field,) = message.DESCRIPTOR.fields_by_name
    match [(start, end) for name, start, end in blocks if name == block]:
        case [(start, end)]:
            text = re.sub(".", " ", text[:start]) + text[start:end]  # errors keep their line and column
        case [_, _, *_]:
            raise InputError(f"the config has more than one {block} block")
        case _ if all(name != field for name, _, _ in blocks):
            raise InputError(f"the config has no {block} or {field} block")
    try:
        return text_format.Parse(text, message, allow_unknown_extension=True)
    except text_format.ParseError as error:
        raise InputError(f"the config cannot be read: {error}") from error


def _top_level_blocks(text: str) -> Iterator[tuple[str, int, int]]:
    """The name of each, and where its contents start and end."""
    depth, name, start = 0, "", 0
    for token in _TOKEN.finditer(text):
        if token[0] in "{<":
            start = start if depth else token.end()
            depth += 1
        elif token[0] in "}>":
            depth -= 1
            if depth == 0:
                yield name, start, token.start()
        elif depth == 0 and not token[0].startswith("#"):
            name = token[0]
        if depth < 0:
            break
    if depth:
        raise InputError("the config's braces do not match")
