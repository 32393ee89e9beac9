"""Recipes and targets as protobuf text."""

import io
import re
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.descriptor import FileDescriptor

from graphq.errors import InputError, suggest
from graphq.files import PathLike, read_bytes
from graphq.protos import recipe_pb2

VERSION = 2

Stored = TypeVar("Stored", recipe_pb2.Recipe, recipe_pb2.Target)


def read_text_file(path: PathLike, message: Stored) -> Stored:
    try:
        return parse_text(read_bytes(path).decode("utf-8-sig"), message, str(path))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}") from None


def parse_text(text: str, message: Stored, where: str) -> Stored:
    try:
        text_format.Parse(io.StringIO(text, newline=None).read(), message)  # a comment ends at a lone \r too
    except text_format.ParseError as error:
        _check_version(message, where)  # a later version's fields are unknown for that reason
        line = f", line {error.GetLine()}" if error.GetLine() else ""
        reason = re.sub(r"^\d+:\d+ : ", "", str(error)).rstrip(".")
        unknown = re.search(r'has no (?:field|value) named "?(\w+)', reason)
        nearest = suggest(unknown[1], _words(recipe_pb2.DESCRIPTOR)) if unknown else ""
        raise InputError(f"{where}{line}: {reason}{nearest}") from None
    _check_version(message, where)
    return message


def _check_version(message: Stored, where: str) -> None:
    if message.version > VERSION:
        raise InputError(f"{where} has format version {message.version}; this graphq reads up to {VERSION}")


def _words(schema: FileDescriptor) -> list[str]:
    fields = [field for message in schema.message_types_by_name.values() for field in message.fields]
    values = [value for field in fields if field.enum_type for value in field.enum_type.values]
    return [field.name for field in fields] + [value.name for value in values]
