"""From the IR to a flatbuffer. Tensors and operators keep their places in the file, as far as they can."""

import hashlib
import io
import math
import zipfile
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from graphq.dialects.tflite import (
    CUSTOM,
    DOMAIN,
    ENUMS,
    OPAQUE,
    SUBGRAPH,
    TensorInfo,
    attribute_name,
    members,
    options_name,
    schema,
    subgraphs,
    tensor_qparams,
)
from graphq.errors import InputError, suggest
from graphq.files import replacing
from graphq.formats.tflite.reader import IDENTIFIER, OperatorInfo, read_subgraph
from graphq.formats.tflite.types import infer_types, is_plain, qparams_message, type_code, type_of
from graphq.formats.tflite.versions import min_version
from graphq.ir import Context, Graph, Model, Node, Op, Type, Value

_ALIGNMENT = 16
"""Buffers start at multiples of this, because microcontrollers read weights in place."""

_MAX_BYTES = (1 << 31) - (1 << 24)
_MAX_DEPRECATED_CODE = 127
_METADATA_BY_INDEX = (b"OfflineMemoryAllocation", b"model_control_dependencies")
"""These name tensors and operators by their places, and so are dropped when those change."""


def write(model: Model, path: Path) -> None:
    with replacing(path, model=path) as file:
        file.write(to_bytes(model))


def to_bytes(model: Model) -> bytes:
    writer = _Writer(model)
    import flatbuffers

    if (size := sum(len(x.data) for x in writer.buffers)) > _MAX_BYTES:
        raise InputError("graphq writes TensorFlow Lite files of up to 2 GB, and this one is larger")
    builder = flatbuffers.Builder(size + (1 << 16))
    builder.Finish(writer.message.Pack(builder), file_identifier=IDENTIFIER)
    file = io.BytesIO(builder.Output())
    if model.source.attachments:
        with zipfile.ZipFile(file, "a") as archive:
            for entry, content in model.source.attachments:
                archive.writestr(copy(entry), content)
    return file.getvalue()


def tensor_places(graph: Graph) -> dict[Value, int]:
    """The index that each value's tensor has in its subgraph of the file."""
    if outer := next((x for x in graph.captures if x.const is None), None):
        raise InputError(f"a TensorFlow Lite subgraph cannot read {outer.name!r}, which is another's")
    results = (x for node in graph.nodes for x in node.outputs)
    values = sorted([*graph.inputs, *graph.constants, *graph.captures, *results], key=_place)
    return {value: index for index, value in enumerate(values)}


class _Buffer:
    def __init__(self, data: Any) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        return schema().BufferT(self.data if len(self.data) else None).Pack(builder)


class _Writer:
    def __init__(self, model: Model) -> None:
        self._original = original = model.source.message
        self.buffers, self._buffer_at = [_Buffer(())], dict[bytes, int]()
        self._codes: dict[tuple[Op, int], int] = {}
        self._has_moved, graphs = False, subgraphs(model.graph)

        self.message = message = copy(original)
        message.subgraphs = [
            self._subgraph(graphs.get(index) or read_subgraph(original, index, Context(infer=infer_types)), x)
            for index, x in enumerate(original.subgraphs)
        ]
        message.signatureDefs = [self._signature(x) for x in original.signatureDefs or ()] or None
        outdated = _METADATA_BY_INDEX if self._has_moved else ()
        metadata = [x for x in message.metadata or () if x.name not in outdated]
        message.metadata = [schema().MetadataT(x.name, self._kept_buffer(x.buffer)) for x in metadata] or None
        message.metadataBuffer = [self._kept_buffer(index) for index in message.metadataBuffer] or None
        message.buffers = self.buffers
        message.operatorCodes = [_operator_code(op, version) for op, version in self._codes]

    def _subgraph(self, graph: Graph, original: Any) -> Any:
        places, subgraph = tensor_places(graph), copy(original)
        names: dict[Value, str | bytes] = {x: name for name, x in reversed(graph.outputs_by_name().items())}
        names |= {x: x.name for x in graph.inputs}
        if not graph.is_main:  # the reader has told its names apart from those of other subgraphs
            names |= {x: stored.name for x in places if (stored := getattr(x.source, "message", None))}
        subgraph.tensors = [self._tensor(x, names.get(x, x.name)) for x in places]
        nodes = [node for node in _in_file_order(graph) if node.op not in (OPAQUE, SUBGRAPH)]
        subgraph.operators = [self._operator(node, places, subgraph.tensors) for node in nodes]
        subgraph.inputs, subgraph.outputs = (
            [places[x] for x in side] for side in (graph.inputs, graph.outputs)
        )
        self._has_moved |= not (_are_in_place(places) and _are_in_place(nodes))
        return subgraph

    def _buffer(self, data: Any) -> int:
        """Tensors with the same bytes, in whichever subgraph, share a buffer."""
        if data is None or not len(data):
            return 0
        key = hashlib.sha256(data).digest()
        if key not in self._buffer_at:
            self._buffer_at[key] = len(self.buffers)
            self.buffers.append(_Buffer(data))
        return self._buffer_at[key]

    def _kept_buffer(self, index: int) -> int:
        return self._buffer(self._original.buffers[index].data)

    def _kept_tensor(self, original: Any) -> Any:
        tensor = copy(original)
        tensor.buffer = self._kept_buffer(original.buffer)
        return tensor

    def _tensor(self, value: Value, name: str | bytes) -> Any:
        if value.producer is not None and value.producer.op == OPAQUE:
            return self._kept_tensor(value.producer.source)
        original = value.source.message if isinstance(value.source, TensorInfo) else None
        if original is not None and type_of(original) == Type(value.dtype, value.shape):
            tensor = copy(original)
            tensor.buffer, tensor.sparsity, tensor.externalBuffer = 0, None, 0
        else:
            dims = [size if isinstance(size, int) else -1 for size in value.shape or ()]
            tensor = schema().TensorT([abs(size) for size in dims], type_code(value.dtype, value.name))
            tensor.shapeSignature, tensor.hasRank = dims if -1 in dims else None, value.shape is not None
            if (qparams := tensor_qparams(value)) is not None:
                tensor.quantization = qparams_message(qparams)
        tensor.name = name
        if value.const is not None:
            if not is_plain(value.dtype):
                raise InputError(f"graphq cannot write the {value.dtype} constant {value.name!r}")
            tensor.buffer = self._buffer(np.ascontiguousarray(value.numpy()).reshape(-1).view(np.uint8))
        return tensor

    def _operator(self, node: Node, places: Mapping[Value, int], tensors: list[Any]) -> Any:
        info = node.source if isinstance(node.source, OperatorInfo) else None
        operator = copy(info.message) if info else schema().OperatorT()
        if node.op.domain not in (DOMAIN, CUSTOM):
            raise InputError(f"a TensorFlow Lite model cannot hold the operator {node.op} ({node.label!r})")
        version = max(info.version if info else 1, min_version(node))
        operator.opcodeIndex = self._codes.setdefault((node.op, version), len(self._codes))
        operator.inputs = [-1 if x is None else places[x] for x in node.inputs]
        operator.outputs = [places[x] for x in node.outputs]
        if info and info.intermediates:
            operator.intermediates = [len(tensors) + i for i in range(len(info.intermediates))]
            tensors += map(self._kept_tensor, info.intermediates)
        if node.op.domain == CUSTOM:
            operator.customOptions = np.frombuffer(node.attrs["options"], np.uint8) if node.attrs else None
        elif not info:  # a node's attributes never change, so those of a loaded one stand in its message
            _set_options(operator, node)
        return operator

    def _signature(self, original: Any) -> Any:
        """An entry follows its input's or output's position, and goes if the model has lost that."""
        signature = copy(original)
        before, after = (x.subgraphs[original.subgraphIndex] for x in (self._original, self.message))
        for side in ("inputs", "outputs"):
            moved = dict(zip(getattr(before, side), getattr(after, side), strict=False))
            entries = (x for x in getattr(original, side) if x.tensorIndex in moved)
            setattr(signature, side, [schema().TensorMapT(x.name, moved[x.tensorIndex]) for x in entries])
        return signature


def _place(item: Node | Value) -> float:
    index = item.source.index if isinstance(item.source, TensorInfo | OperatorInfo) else None
    return math.inf if index is None else index


def _are_in_place(items: Iterable[Node | Value]) -> bool:
    return all(_place(x) == index for index, x in enumerate(items))


def _in_file_order(graph: Graph) -> list[Node]:
    """A new node runs as soon as it can."""
    keys = {node: (_place(node) if _place(node) < math.inf else -1, i) for i, node in enumerate(graph.nodes)}
    order: nx.DiGraph[Node] = nx.DiGraph()
    order.add_nodes_from(keys)
    for node in keys:
        earlier = (*(x.producer for x in node.dependencies), *node.controls)
        order.add_edges_from((x, node) for x in earlier if x is not None)
    return list(nx.lexicographical_topological_sort(order, key=keys.__getitem__))


def _operator_code(op: Op, version: int) -> Any:
    code = _code_of("BuiltinOperator", "CUSTOM" if op.domain == CUSTOM else op.name)
    return schema().OperatorCodeT(
        min(code, _MAX_DEPRECATED_CODE), op.name if op.domain == CUSTOM else None, version, code
    )


def _code_of(enum: str, name: str) -> int:
    codes = {known: code for code, known in members(enum).items()}
    if name not in codes:
        raise InputError(f"TensorFlow Lite has no {enum} {name!r}{suggest(name, codes)}")
    return codes[name]


def _set_options(operator: Any, node: Node) -> None:
    table = options_name(node.op)
    options = getattr(schema(), f"{table}T")() if table else None
    fields = {attribute_name(field): field for field in (vars(options) if options else ())}
    for name, attr in node.attrs.items():
        if name not in fields:
            raise InputError(f"{node.op} has no attribute {name!r}{suggest(name, fields)}")
        setattr(options, fields[name], _code_of(ENUMS[name], attr) if name in ENUMS else attr)
    if not table:
        return
    if table in members("BuiltinOptions").values():
        operator.builtinOptions, operator.builtinOptionsType = options, _code_of("BuiltinOptions", table)
    else:
        operator.builtinOptions2, operator.builtinOptions2Type = options, _code_of("BuiltinOptions2", table)
