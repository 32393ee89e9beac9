"""A GraphDef's bytes, binary or text, and the TensorFlow files that are mistaken for one."""

import io
import re
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from graphq.errors import InputError
from graphq.files import replacing
from graphq.formats.graphdef.reader import from_proto
from graphq.formats.graphdef.writer import to_proto
from graphq.ir import Model
from graphq.protos import graphdef_pb2 as pb

HOW_TO_FREEZE = (
    "freeze it in TensorFlow first, with tf.compat.v1.graph_util.convert_variables_to_constants "
    "or, for a function, convert_variables_to_constants_v2"
)
SAVED_MODEL = f"a SavedModel, not a frozen GraphDef; {HOW_TO_FREEZE}"

_TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".textproto", ".txtpb")
_TEXT = re.compile(rb"(\xef\xbb\xbf)?(?:\s|#[^\r\n]*[\r\n])*+(node|library|versions?)\s*[:{<]")
_BINARY = re.compile(rb"\n[\x80-\xff]{0,4}[^\x80-\xff]\n")
"""Field 1, a node, whose own field 1 is its name. ONNX starts with a number instead."""
_SAVED_MODEL = re.compile(rb"\x08\x01\x12[\x80-\xff]{0,4}[^\x80-\xff][\n\x12]|saved_model_schema_version")


def is_graphdef(content: bytes) -> bool:
    """Whether the content starts as one of TensorFlow's files does."""
    return any(start.match(content) for start in (_TEXT, _BINARY, _SAVED_MODEL))


def parse(content: bytes) -> Model:
    if _SAVED_MODEL.match(content):
        raise InputError(SAVED_MODEL)
    try:
        if _TEXT.match(content):
            return from_proto(
                text_format.Parse(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read(), pb.GraphDef())
            )
        proto = pb.GraphDef.FromString(content)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(f"the text GraphDef is damaged or truncated: {str(error)[:200]}") from error
    except DecodeError as error:
        raise InputError(
            "a truncated GraphDef, or another of TensorFlow's files such as a checkpoint's .meta; "
            "copy or export the frozen graph again"
        ) from error
    return from_proto(proto)


def to_bytes(model: Model) -> bytes:
    return to_proto(model).SerializeToString(deterministic=True)


def write(model: Model, path: Path) -> None:
    """Write the model, as text if the name ends in .pbtxt or the like."""
    as_text = path.suffix.lower() in _TEXT_SUFFIXES
    with replacing(path, model=path) as file:
        file.write(text_format.MessageToBytes(to_proto(model)) if as_text else to_bytes(model))
