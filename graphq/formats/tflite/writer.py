"""From the IR to a flatbuffer. Tensors and operators keep their places in the file, as far as they can."""

import io
import math
import zipfile
from collections.abc import Iterable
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
    TensorInfo,
    attribute_name,
    members,
    options_name,
    schema,
    tensor_qparams,
)
from graphq.errors import InputError, suggest
from graphq.files import replacing
from graphq.formats.tflite.reader import IDENTIFIER, OperatorInfo
from graphq.formats.tflite.types import is_plain, qparams_message, type_code, type_of
from graphq.formats.tflite.versions import min_version
from graphq.ir import Model, Node, Op, Type, Value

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


def tensor_places(model: Model) -> dict[Value, int]:
    """The index that each value's tensor has in the file."""
    return {value: index for index, value in enumerate(sorted(model.graph.all_values(), key=_place))}


class _Buffer:
    def __init__(self, data: Any) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.data))
        return schema().BufferT(self.data if len(self.data) else None).Pack(builder)


class _Writer:
    def __init__(self, model: Model) -> None:
        graph, self._original = model.graph, model.source.message
        self.buffers, self._buffer_at = [_Buffer(())], dict[object, int]()
        self._codes: dict[tuple[Op, int], int] = {}
        values = self._index = tensor_places(model)
        port_names = {value: name for name, value in reversed(graph.outputs_by_name().items())}
        port_names |= {value: value.name for value in graph.inputs}

        self.message = message = copy(self._original)
        self._main = main = copy(self._original.subgraphs[0])
        main.tensors = [self._tensor(value, port_names.get(value, value.name)) for value in values]
        nodes = [node for node in _in_file_order(model) if node.op != OPAQUE]
        main.operators = [self._operator(node) for node in nodes]
        main.inputs, main.outputs = ([self._index[x] for x in side] for side in (graph.inputs, graph.outputs))
        message.subgraphs = [main, *map(self._kept_subgraph, self._original.subgraphs[1:])]
        message.signatureDefs = [self._signature(x) for x in self._original.signatureDefs or ()] or None

        has_moved = not (_are_in_place(values) and _are_in_place(nodes))
        metadata = [x for x in message.metadata or () if not (has_moved and x.name in _METADATA_BY_INDEX)]
        message.metadata = [schema().MetadataT(x.name, self._kept_buffer(x.buffer)) for x in metadata] or None
        message.metadataBuffer = [self._kept_buffer(index) for index in message.metadataBuffer] or None
        message.buffers = self.buffers
        message.operatorCodes = [_operator_code(op, version) for op, version in self._codes]

    def _buffer(self, data: Any) -> int:
        """Tensors that share their bytes, in whichever subgraph, share a buffer."""
        if data is None or not len(data):
            return 0
        key = data.__array_interface__["data"][0], len(data)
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

    def _kept_subgraph(self, original: Any) -> Any:
        subgraph = copy(original)
        subgraph.tensors = list(map(self._kept_tensor, original.tensors))
        subgraph.operators = list(map(copy, original.operators))
        for operator in subgraph.operators:
            code = self._original.operatorCodes[operator.opcodeIndex]
            name = members("BuiltinOperator")[max(code.builtinCode, code.deprecatedBuiltinCode)]
            op = Op(CUSTOM, code.customCode.decode()) if name == "CUSTOM" else Op(DOMAIN, name)
            operator.opcodeIndex = self._codes.setdefault((op, code.version), len(self._codes))
        return subgraph

    def _tensor(self, value: Value, name: str) -> Any:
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

    def _operator(self, node: Node) -> Any:
        info = node.source if isinstance(node.source, OperatorInfo) else None
        operator = copy(info.message) if info else schema().OperatorT()
        if node.op.domain not in (DOMAIN, CUSTOM):
            raise InputError(f"a TensorFlow Lite model cannot hold the operator {node.op} ({node.label!r})")
        version = max(info.version if info else 1, min_version(node))
        operator.opcodeIndex = self._codes.setdefault((node.op, version), len(self._codes))
        operator.inputs = [-1 if x is None else self._index[x] for x in node.inputs]
        operator.outputs = [self._index[x] for x in node.outputs]
        if info and info.intermediates:
            operator.intermediates = [len(self._main.tensors) + i for i in range(len(info.intermediates))]
            self._main.tensors += map(self._kept_tensor, info.intermediates)
        if node.op.domain == CUSTOM:
            operator.customOptions = np.frombuffer(node.attrs["options"], np.uint8) if node.attrs else None
        elif not info:  # a node's attributes never change, so those of a loaded one stand in its message
            _set_options(operator, node)
        return operator

    def _signature(self, original: Any) -> Any:
        """An entry follows its input's or output's position, and goes if the model has lost that."""
        if original.subgraphIndex:
            return original
        signature, before = copy(original), self._original.subgraphs[0]
        for side in ("inputs", "outputs"):
            moved = dict(zip(getattr(before, side), getattr(self._main, side), strict=False))
            entries = (x for x in getattr(original, side) if x.tensorIndex in moved)
            setattr(signature, side, [schema().TensorMapT(x.name, moved[x.tensorIndex]) for x in entries])
        return signature


def _place(item: Node | Value) -> float:
    index = item.source.index if isinstance(item.source, TensorInfo | OperatorInfo) else None
    return math.inf if index is None else index


def _are_in_place(items: Iterable[Node | Value]) -> bool:
    return all(_place(x) == index for index, x in enumerate(items))


def _in_file_order(model: Model) -> list[Node]:
    """A new node runs as soon as it can."""
    keys = {
        node: (_place(node) if _place(node) < math.inf else -1, i) for i, node in enumerate(model.graph.nodes)
    }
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
