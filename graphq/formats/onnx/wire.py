"""Just enough of protobuf's wire format to keep large weights out of the parser and the serializer.

Either would hold every weight in memory, twice over.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import BinaryIO, NamedTuple, TypeVar

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from graphq import limits

T = TypeVar("T")

MIN_WEIGHT_BYTES = 4096
"""The bytes of a smaller tensor stay with its description."""

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class _Field(NamedTuple):
    """It fills start:end, its contents body:end. Only a message or a string is given its number."""

    number: int | None
    start: int
    body: int
    end: int


def without_weights(file: BinaryIO) -> tuple[bytes, dict[int, tuple[int, int]]]:
    """The model less its large initializers' bytes, and by initializer their offset and length."""

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    parts: list[bytes] = []
    left: dict[int, tuple[int, int]] = {}
    initializers = nodes = 0
    for field in _fields(file, 0, file.seek(0, io.SEEK_END)):
        if field.number != ModelProto.GRAPH_FIELD_NUMBER:
            parts.append(read(field.start, field.end))
            continue
        graph, copied = [], field.body
        for member in _fields(file, field.body, field.end):
            if member.number == GraphProto.NODE_FIELD_NUMBER:
                limits.check_node_count(nodes := nodes + 1)
            elif member.number == GraphProto.INITIALIZER_FIELD_NUMBER:
                if raw := _weight(file, member):
                    rest = read(member.body, raw.start) + read(raw.end, member.end)
                    graph += [read(copied, member.start), _opening(member.number, len(rest)), rest]
                    left[initializers], copied = (raw.body, raw.end - raw.body), member.end
                initializers += 1
        graph.append(read(copied, field.end))
        parts += [_opening(field.number, sum(map(len, graph))), *graph]
    return b"".join(parts), left


def _weight(file: BinaryIO, tensor: _Field) -> _Field | None:
    raw = [x for x in _fields(file, tensor.body, tensor.end) if x.number == TensorProto.RAW_DATA_FIELD_NUMBER]
    return raw[0] if len(raw) == 1 and raw[0].end - raw[0].body >= MIN_WEIGHT_BYTES else None


def check_nesting(file: BinaryIO) -> None:
    """Refuse graphs nested past the limit. The parser's error does not tell those from damage."""

    def within(fields: list[_Field], *numbers: int) -> list[_Field]:
        return [x for outer in fields for x in _fields(file, outer.body, outer.end) if x.number in numbers]

    with suppress(DecodeError):
        model, depth = [_Field(None, 0, 0, file.seek(0, io.SEEK_END))], 0
        nodes = within(within(model, ModelProto.GRAPH_FIELD_NUMBER), GraphProto.NODE_FIELD_NUMBER)
        nodes += within(within(model, ModelProto.FUNCTIONS_FIELD_NUMBER), FunctionProto.NODE_FIELD_NUMBER)
        while graphs := within(
            within(nodes, NodeProto.ATTRIBUTE_FIELD_NUMBER),
            AttributeProto.G_FIELD_NUMBER,
            AttributeProto.GRAPHS_FIELD_NUMBER,
        ):
            limits.check_nesting(depth := depth + 1)
            nodes = within(graphs, GraphProto.NODE_FIELD_NUMBER)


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
        for field in _fields(io.BytesIO(message), start, end):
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


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        tag = _read_varint(file)
        if (kind := tag & 7) == _DELIMITED:
            length = _read_varint(file)
        elif kind == _VARINT:
            _, length = _read_varint(file), 0
        else:
            length = _FIXED_WIDTHS.get(kind, end)
        body = file.tell()
        if body + length > end or tag < 8:
            raise DecodeError("a field is invalid, or runs past the end of its message")
        yield _Field(tag >> 3 if kind == _DELIMITED else None, start, body, body + length)
        start = body + length


def _read_varint(file: BinaryIO) -> int:
    number = shift = 0
    while shift < 64 and (byte := file.read(1)):
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
        shift += 7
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
