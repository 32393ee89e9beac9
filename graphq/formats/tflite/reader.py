"""From a flatbuffer to the IR. The first subgraph becomes the graph, and a node in it holds each other."""

import io
import math
import struct
import zipfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.tflite import (
    CUSTOM,
    DOMAIN,
    OPAQUE,
    SUBGRAPH,
    TensorInfo,
    members,
    option_values,
    schema,
)
from graphq.errors import InputError
from graphq.formats.tflite.types import infer_types, is_plain, read_qparams, type_of
from graphq.ir import Graph, Model, Node, Op, Port, Tensor, Value
from graphq.ir.context import Context
from graphq.limits import check_node_count, check_tensor_size

IDENTIFIER = b"TFL3"
_DAMAGED = "a truncated or damaged TensorFlow Lite model"
_TENSORS_FOR_EACH_NODE = 4


@dataclass(frozen=True)
class Container:
    """What a file holds around its subgraphs."""

    message: Any
    """The schema's ModelT."""
    attachments: tuple[tuple[zipfile.ZipInfo, bytes], ...] = ()
    """Label files and the like, which the metadata tools append as a zip archive."""


@dataclass(frozen=True)
class OperatorInfo:
    index: int
    message: Any
    version: int
    intermediates: tuple[Any, ...]


def is_tflite(content: bytes) -> bool:
    return content[4:8] == IDENTIFIER


def parse(content: bytes) -> Model:
    packed = schema().Model
    from ai_edge_litert.tools import flatbuffer_utils

    try:
        _check_counts(packed.GetRootAs(content), len(content))
        message = flatbuffer_utils.convert_bytearray_to_object(content)
        _normalize(message, content)
        graph = read_subgraph(message, 0, Context(infer=infer_types))
        for index in range(1, len(message.subgraphs)):
            attrs = {"index": index, "body": read_subgraph(message, index, graph.context)}
            graph.insert(Node(graph, SUBGRAPH, (), attrs, (), graph.context.fresh_name(f"subgraph{index}")))
    except InputError:
        raise
    except (struct.error, AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(_DAMAGED) from error
    return Model(graph, "tflite", source=Container(message, _attachments(content)))


def read_subgraph(message: Any, index: int, context: Context) -> Graph:
    return _Reader(message, message.subgraphs[index], context).graph


def _check_counts(packed: Any, size: int) -> None:
    """Entries may all point at one table, so a small file can unfold into a vast model."""
    operators = tensors = 0
    for subgraph in map(packed.Subgraphs, range(packed.SubgraphsLength())):
        operators, tensors = operators + subgraph.OperatorsLength(), tensors + subgraph.TensorsLength()
    if 8 * (operators + tensors) > size:
        raise InputError(_DAMAGED)
    check_node_count(max(operators, tensors // _TENSORS_FOR_EACH_NODE))


def _normalize(message: Any, content: bytes) -> None:
    """Bring in what lies behind the flatbuffer, and make lists of indices, checking each."""

    def behind(offset: int, size: int) -> Any:
        return np.frombuffer(content, np.uint8, size, offset)

    def indices(stored: Any, count: int, least: int = 0) -> list[int]:
        found: list[int] = np.asarray(() if stored is None else stored).tolist()
        if not all(least <= index < count for index in found):
            raise InputError(_DAMAGED)
        return found

    message.buffers = message.buffers or [schema().BufferT()]
    for buffer in message.buffers:
        if buffer.offset > 1:
            buffer.data = behind(buffer.offset, buffer.size)
        buffer.offset = buffer.size = 0
    indices([x.buffer for x in message.metadata or ()], len(message.buffers))
    message.metadataBuffer = indices(message.metadataBuffer, len(message.buffers))
    for signature in message.signatureDefs or ():
        signature.inputs, signature.outputs = signature.inputs or [], signature.outputs or []
        count = len(message.subgraphs[signature.subgraphIndex].tensors)
        indices([x.tensorIndex for x in (*signature.inputs, *signature.outputs)], count)
    for subgraph in message.subgraphs:
        subgraph.tensors, subgraph.operators = subgraph.tensors or [], subgraph.operators or []
        count = len(subgraph.tensors)
        subgraph.inputs, subgraph.outputs = indices(subgraph.inputs, count), indices(subgraph.outputs, count)
        indices([x.buffer for x in subgraph.tensors], len(message.buffers))
        for tensor in subgraph.tensors:
            tensor.shape = indices(tensor.shape, 1 << 31, -1)
            tensor.shapeSignature = indices(tensor.shapeSignature, 1 << 31, -1) or None
        for x in subgraph.operators:
            if x.largeCustomOptionsOffset > 1:
                x.customOptions = behind(x.largeCustomOptionsOffset, x.largeCustomOptionsSize)
            x.largeCustomOptionsOffset = x.largeCustomOptionsSize = 0
            x.inputs, x.outputs = indices(x.inputs, count, -1), indices(x.outputs, count)
            x.intermediates = indices(x.intermediates, count) or None
            _check_known(x, message.operatorCodes[x.opcodeIndex])


def _check_known(operator: Any, code: Any) -> None:
    """The schema would drop the options of an operator that is newer than itself."""
    is_known = (
        max(code.builtinCode, code.deprecatedBuiltinCode) in members("BuiltinOperator")
        and operator.builtinOptionsType in members("BuiltinOptions")
        and operator.builtinOptions2Type in members("BuiltinOptions2")
    )
    if not is_known:
        raise InputError("the model is damaged, or has an operator that needs a newer ai-edge-litert")


def _attachments(content: bytes) -> tuple[tuple[zipfile.ZipInfo, bytes], ...]:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_tensor_size("attachments", [sum(x.file_size for x in archive.infolist())], 1)
        return tuple((entry, archive.read(entry)) for entry in archive.infolist())
    return ()


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


class _Reader:
    def __init__(self, message: Any, subgraph: Any, context: Context) -> None:
        self._message, self._subgraph = message, subgraph
        self.graph = graph = Graph(context, _text(subgraph.name))
        self._computed = {index for operator in subgraph.operators for index in operator.outputs}
        # Names may repeat or be empty. Those that callers use are given out first.
        order = dict.fromkeys([*subgraph.inputs, *subgraph.outputs, *range(len(subgraph.tensors))])
        self._values = {index: self._value(index) for index in order}
        graph.inputs = tuple(graph.declare(self._values[index]) for index in dict.fromkeys(subgraph.inputs))
        self._ready = set(subgraph.inputs)
        self._first_parts = Counter(self._values[i].name.partition(";")[0] for i in self._computed)
        self._last_ordered: tuple[Node, ...] = ()
        for index, value in sorted(self._values.items()):
            if value.const is not None and value.const.size:
                self._operand(index)
        for index, operator in enumerate(subgraph.operators):
            self._add_node(index, operator)
        outputs, ports = [self._operand(index) for index in subgraph.outputs], dict[str, Port]()
        for value in outputs:
            name = graph.context.fresh_name(value.name) if value.name in ports else value.name
            ports[name] = Port(name, value.declared)
        graph.return_values(outputs, ports.values())

    def _value(self, index: int) -> Value:
        tensor = self._subgraph.tensors[index]
        name, found = self.graph.context.fresh_name(_text(tensor.name) or f"tensor_{index}"), type_of(tensor)
        check_tensor_size(name, [max(size, 0) for size in tensor.shape], getattr(found.dtype, "itemsize", 1))
        value = Value(self.graph, name, found)
        value.source = TensorInfo(read_qparams(tensor, found), index, tensor)
        data = self._message.buffers[tensor.buffer].data
        is_stored = index not in self._computed and index not in self._subgraph.inputs
        if is_stored and is_plain(found.dtype) and not (tensor.sparsity or tensor.isVariable):
            if data is not None and len(data):
                value.const = Tensor(
                    np.frombuffer(data, found.dtype, math.prod(tensor.shape)).reshape(tensor.shape)
                )
            elif 0 in tensor.shape:
                value.const = Tensor(np.empty(tensor.shape, found.dtype))
        return value

    def _operand(self, index: int) -> Value:
        value = self._values[index]
        if index not in self._ready:
            if index in self._computed:
                raise InputError(f"the tensor {value.name!r} is read before it is computed")
            self._ready.add(index)
            if value.const is not None:
                return self.graph.declare(value)
            node = Node(self.graph, OPAQUE, (), {}, (value,), value.name)
            node.source = self._subgraph.tensors[index]
            self.graph.insert(node)
        return value

    def _node_name(self, result: str) -> str:
        """Converters join the names of all that they have fused, and the first is usually enough."""
        first = result.partition(";")[0]
        is_free = first not in self.graph.context.names
        return first if first and is_free and self._first_parts[first] == 1 else result

    def _add_node(self, index: int, operator: Any) -> None:
        code = self._message.operatorCodes[operator.opcodeIndex]
        op = Op(DOMAIN, members("BuiltinOperator")[max(code.builtinCode, code.deprecatedBuiltinCode)])
        attrs: dict[str, Any] = {}
        if op.name == "CUSTOM":
            op = Op(CUSTOM, _text(code.customCode))
            attrs = {} if operator.customOptions is None else {"options": bytes(operator.customOptions)}
        elif (options := operator.builtinOptions or operator.builtinOptions2) is not None:
            usual = option_values(type(options)())
            plain = {
                name: x.tolist() if isinstance(x, np.ndarray) else x
                for name, x in option_values(options).items()
            }
            attrs = {name: x for name, x in plain.items() if x != usual[name]}
        inputs = tuple(None if i < 0 else self._operand(i) for i in operator.inputs)
        if not self._ready.isdisjoint(operator.outputs) or len({*operator.outputs}) < len(operator.outputs):
            raise InputError(f"operator {index} writes a tensor that has a value already")
        self._ready.update(operator.outputs)
        outputs = tuple(self._values[i] for i in operator.outputs)
        name = self._node_name(outputs[0].name) if outputs else self.graph.context.fresh_name(op.name)
        node = Node(self.graph, op, inputs, attrs, outputs, name)
        intermediates = tuple(self._subgraph.tensors[i] for i in operator.intermediates or ())
        node.source = OperatorInfo(index, operator, code.version, intermediates)
        # Only their order in the file says which write a read of a variable sees.
        if has_trait(op, Trait.STATEFUL) or has_trait(op, Trait.HAS_EFFECT) or op.name.startswith("Flex"):
            node.controls, self._last_ordered = self._last_ordered, (node,)
        self.graph.insert(node)
