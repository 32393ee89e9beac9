"""Models and feeds as text that can be pasted into a test."""

import re
from typing import Any

import numpy as np
import onnx
from google.protobuf import text_format
from google.protobuf.message import Message

from graphq.errors import InputError
from graphq.formats import ModelSource, load
from graphq.ir import Array, Model
from graphq.protos import graphdef_pb2
from graphq.runtime import Feed

_MAX_REPEATS = 16
_GRAPHDEF = re.compile(r"\s*node\s*\{")


def as_model(source: ModelSource) -> Model:
    """Whatever `load` takes, a model in ONNX's text syntax, or a GraphDef as text."""
    try:
        if isinstance(source, str) and _GRAPHDEF.match(source):
            return load(text_format.Parse(source, graphdef_pb2.GraphDef()))
        return load(onnx.parser.parse_model(source) if isinstance(source, str) and "=>" in source else source)
    except (onnx.parser.ParseError, text_format.ParseError) as error:
        raise InputError(f"the text is not a model: {error}") from error


def pasteable(proto: Message, feed: Feed) -> str:
    """Python that sets `model` and `inputs`."""
    inputs = ", ".join(f"{name!r}: {_literal(array)}" for name, array in feed.items())
    imports = "import numpy as np\n\n" if "np." in inputs else ""
    return f'{imports}model = r"""\n{_model_text(proto)}\n"""\ninputs = {{{inputs}}}'


def counting_like(array: Array) -> Array:
    """0, 1, 2 and so on, in the array's shape. It prints in a few characters at any size."""
    return np.arange(array.size).reshape(array.shape)


def _model_text(proto: Message) -> str:
    if isinstance(proto, onnx.ModelProto):
        return re.sub(r" +\n", "\n", onnx.printer.to_text(proto)).strip()
    return text_format.MessageToString(proto, as_one_line=True).replace("} node {", "}\nnode {")


def _literal(array: Any) -> str:
    if not array.size or (array.size > _MAX_REPEATS and (array == array.flat[0]).all()):
        return f"np.full({array.shape}, {_literal(array.flat[0]) if array.size else 0})"
    if array.size > _MAX_REPEATS and np.array_equal(array, counting_like(array)):
        return f"np.arange({array.size}).reshape({array.shape})"
    if array.ndim:
        return f"[{', '.join(map(_literal, array))}]"
    text = str(array[()])  # the fewest digits that identify a float of its own type
    return f"float({text!r})" if text in ("nan", "inf", "-inf") else text
