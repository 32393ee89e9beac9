"""The IR as text, for people to read and to diff."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from graphq.errors import one_line
from graphq.ir.graph import Graph
from graphq.ir.node import Node, Origin, Value
from graphq.ir.tensor import Tensor
from graphq.ir.types import UNKNOWN, Type

if TYPE_CHECKING:
    from graphq.ir.model import Model

_MAX_ELEMENTS_SHOWN = 8
_PLAIN_NAME = re.compile(r"[\w./:-]*")
_INDENT = "  "


def to_text(model: Model, *, origins: bool = False) -> str:
    """The model as text.

    With `origins`, each node that a rewrite made says which rule made it from which nodes.
    """
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in model.opsets.items())
    lines = [f"{model.format} model" + (f" ({opsets})" if opsets else "")]
    lines += _graph_lines(model.graph, f"graph {_quoted(model.graph.name)}", origins)
    for function in model.functions:
        lines += _graph_lines(function.graph, f"function {function.op}", origins)
    return "\n".join(map(one_line, lines))


def node_text(node: Node, *, origins: bool = False) -> str:
    """One line, without the node's subgraphs."""
    operands = [_reference(value) for value in node.inputs]
    operands += [f"^{_quoted(control.label)}" for control in node.controls]
    operands += [f"{name}={_literal(attr)}" for name, attr in node.attrs.items() if not _graphs(attr)]
    call = one_line(f"{node.op}({', '.join(operands)})")
    line = f"{_definitions(node.outputs)} = {call}" if node.outputs else f"^{_quoted(node.label)} = {call}"
    return f"{line}  # {_origin_text(node.origin)}" if origins and node.origin else line


def _graph_lines(graph: Graph, title: str, origins: bool) -> Iterator[str]:
    yield f"{title}({_definitions(graph.inputs)}) {{"
    for value in graph.constants:
        yield f"{_INDENT}{_reference(value)} = {_literal(value.const)}{_quantization(value)}"
    for node in graph.nodes:
        yield _INDENT + node_text(node, origins=origins)
        for name, attr in node.attrs.items():
            for subgraph in _graphs(attr):
                yield from (2 * _INDENT + inner for inner in _graph_lines(subgraph, name, origins))
    returned = (
        _reference(value) + ("" if value.name == port.name else f" as {_quoted(port.name)}")
        for value, port in zip(graph.outputs, graph.ports, strict=True)
    )
    yield f"{_INDENT}return {', '.join(returned)}"
    yield "}"


def _origin_text(origin: Origin) -> str:
    originals = ", ".join(map(_quoted, origin.originals))
    return f"{origin.made_by}, from {originals}" if originals else origin.made_by


def _graphs(attr: Any) -> list[Graph]:
    return [item for item in (attr if isinstance(attr, list) else [attr]) if isinstance(item, Graph)]


def _definitions(values: Iterable[Value]) -> str:
    return ", ".join(
        _reference(x) + ("" if x.type == UNKNOWN else f": {x.type}{_quantization(x)}") for x in values
    )


def _quantization(value: Value) -> str:
    """The value's qparams as text. In TensorFlow Lite they are part of a tensor's type."""
    qparams = getattr(value.source, "qparams", None)
    return "" if qparams is None else str(qparams).removeprefix(qparams.dtype.name)


def _reference(value: Value | None) -> str:
    return f"%{_quoted(value.name)}" if value and value.name else "_"


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def _literal(attr: Any) -> str:
    match attr:
        case Tensor():
            kind = str(Type(attr.dtype, attr.shape))
            if attr.size > _MAX_ELEMENTS_SHOWN:
                return kind
            return f"{kind} {{{', '.join(map(str, attr.numpy().flat))}}}"
        case float():
            return str(np.float32(attr))
        case list() | tuple():
            return f"[{', '.join(map(_literal, attr))}]"
        case str():
            return json.dumps(attr, ensure_ascii=False)
    return " ".join(str(attr).split())
