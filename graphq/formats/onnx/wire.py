"""Just enough of protobuf's wire format to keep large weights out of the parser and the serializer.

Either would hold every weight in memory, twice over.
"""

import mmap
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from graphq import limits

T = TypeVar("T")
Wire: TypeAlias = bytes | mmap.mmap

SMALLEST_WEIGHT = 4096
"""The bytes of a smaller tensor stay with its description."""

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class _Field(NamedTuple):
    """It fills start:end, its contents body:end. Only a message or a string is given its number."""

    number: int | None
    start: int
    body: int
    end: int


def without_weights(model: Wire) -> tuple[bytes, dict[int, tuple[int, int]]]:
    """The model less its large initializers' bytes, and by initializer their offset and length."""
    parts: list[bytes] = []
    left: dict[int, tuple[int, int]] = {}
    initializers = nodes = 0
    for field in _fields(model, 0, len(model)):
        if field.number != ModelProto.GRAPH_FIELD_NUMBER:
            parts.append(model[field.start : field.end])
            continue
        graph, copied = bytearray(), field.body
        for member in _fields(model, field.body, field.end):
            if member.number == GraphProto.NODE_FIELD_NUMBER:
                limits.check_node_count(nodes := nodes + 1)
            elif member.number == GraphProto.INITIALIZER_FIELD_NUMBER:
                if raw := _weight(model, member):
                    rest = model[member.body : raw.start] + model[raw.end : member.end]
                    graph += model[copied : member.start] + _opening(member.number, len(rest)) + rest
                    left[initializers], copied = (raw.body, raw.end - raw.body), member.end
                initializers += 1
        graph += model[copied : field.end]
        parts += [_opening(field.number, len(graph)), bytes(graph)]
    return b"".join(parts), left


def _weight(model: Wire, tensor: _Field) -> _Field | None:
    raw = [
        x for x in _fields(model, tensor.body, tensor.end) if x.number == TensorProto.RAW_DATA_FIELD_NUMBER
    ]
    return raw[0] if len(raw) == 1 and raw[0].end - raw[0].body >= SMALLEST_WEIGHT else None


def spliced(message: bytes, mark: bytes, weights: Mapping[bytes, tuple[T, int]]) -> list[bytes | T]:
    """The message in pieces, with a weight in place of each string that is its key.

    Every key starts with `mark`, and gives the weight and the length of its bytes.
    """

    def splice(start: int, end: int, pieces: list[bytes | T]) -> int:
        if message.startswith(mark, start):
            weight, length = weights[message[start:end]]
            pieces.append(weight)
            return length
        length, copied, marked = end - start, start, message.find(mark, start, end)
        for field in _fields(message, start, end):
            if marked < 0:
                break
            if field.number is not None and marked < field.end:
                inner: list[bytes | T] = []
                inner_length = splice(field.body, field.end, inner)
                opening = _opening(field.number, inner_length)
                pieces += [message[copied : field.start] + opening, *inner]
                length += len(opening) + inner_length - (field.end - field.start)
                copied, marked = field.end, message.find(mark, field.end, end)
        pieces.append(message[copied:end])
        return length

    pieces: list[bytes | T] = []
    splice(0, len(message), pieces)
    return pieces


def _fields(data: Wire, position: int, end: int) -> Iterator[_Field]:
    while position < end:
        start = position
        tag, body = _read_varint(data, position, end)
        if (kind := tag & 7) == _DELIMITED:
            length, body = _read_varint(data, body, end)
            position = body + length
        elif kind == _VARINT:
            _, position = _read_varint(data, body, end)
        else:
            position = body + _FIXED_WIDTHS.get(kind, end)
        if position > end or tag < 8:
            raise DecodeError("a field is invalid, or runs past the end of its message")
        yield _Field(tag >> 3 if kind == _DELIMITED else None, start, body, position)


def _read_varint(data: Wire, position: int, end: int) -> tuple[int, int]:
    if position < end and (number := data[position]) < 0x80:
        return number, position + 1
    number = 0
    for index, byte in enumerate(data[position : min(position + 10, end)]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise DecodeError("a number does not end")


def _opening(number: int, length: int) -> bytes:
    """What precedes the contents of a message or a string: its tag and its length."""
    encoded = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
