"""Half precision, wherever it is safe."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphq.dialects.ancestry import ancestors
from graphq.dialects.onnx import schema
from graphq.formats.onnx.messages import onnx_dtype
from graphq.ir import LazyTensor, Model, Node, Value
from graphq.layers import Layer, find_layers
from graphq.recipe import Settings
from graphq.rewrite import Builder
from graphq.rewrite.editing import set_operand
from graphq.runtime import Feed
from graphq.schemes.base import Candidate, Context, Group, Scheme, register_scheme
from graphq.schemes.overflow import fits_float16, wide_values
from graphq.schemes.survey import Survey

_FIRST_OPSET_WITH_NUMERIC_CAST = 6
_WIDE_FLOATS = (np.float32, np.float64)
_NEVER_CONVERTED = ("Bernoulli", "Cast", "CastLike", "DequantizeLinear", "EyeLike", "QuantizeLinear")
_MERGED = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""ONNX Runtime may turn a run of these into one Transpose."""

_MIN_LARGE_CONSTANT_SIZE = 1024
"""From this size on, a constant is stored as float16 even if its readers compute in float32."""


@register_scheme
class HalfPrecision(Scheme):
    """The layers' neighbours are converted with them, so the work is done on the whole model."""

    name = "float16"
    steps = {"float16": 0}

    def propose(self, survey: Survey) -> Iterator[Candidate | str]:
        if any(value.dtype not in _WIDE_FLOATS for value in survey.group.weights):
            yield "its weight is neither float32 nor float64"
        elif not all(fits_float16(value.numpy()) for value in survey.group.weights):
            yield "float16 cannot hold its weight"
        else:
            yield Candidate(self, survey.group, survey.weight_error(lambda x: x.astype(np.float16)), bits=16)

    def emit(self, group: Group, fitted: None, context: Context) -> None:
        pass

    def finish(self, model: Model, chosen: Sequence[Candidate], context: Context) -> None:
        halved = {layer.name for candidate in chosen for layer in candidate.group.layers}
        excluded = {layer.name for layer in find_layers(model)} - halved
        excluded.update(node.label for node in model.graph.all_nodes() if context.settings[node].exclude)
        if not context.samples:  # raw features may be of any size, so they reach a float32 layer in float32
            excluded.update(node.label for node in _leading_to(model, excluded))
        convert_to_float16(model, context.samples or None, excluded)

    def opset(self, model: Model, settings: Settings) -> int:
        return _FIRST_OPSET_WITH_NUMERIC_CAST

    def describe(self, candidate: Candidate, fitted: Any, layer: Layer) -> list[str]:
        return ["float16 weight"]


def _leading_to(model: Model, names: Collection[str]) -> set[Node]:
    """The nodes that lie before the named ones, and after no layer."""
    nodes, late, found = model.graph.all_nodes(), {layer.node for layer in find_layers(model)}, set[Node]()
    for node in nodes:
        if any(value.producer in late for value in node.dependencies):
            late.add(node)
    for node in reversed(nodes):
        if node.label in names or node in found:
            found.update(x.producer for x in node.dependencies if x.producer and x.producer not in late)
    return found


def convert_to_float16(model: Model, samples: Sequence[Feed] | None, excluded: Collection[str]) -> None:
    """Convert the model in place. The nodes that `excluded` names stay float32, with their weights."""
    if model.opsets.get("", 0) < _FIRST_OPSET_WITH_NUMERIC_CAST:
        return
    weights = {view.stored: False for layer in find_layers(model) for view in layer.weights}
    weights |= {view.stored: True for x in find_layers(model) if x.name in excluded for view in x.weights}
    spared = {node for node in model.graph.all_nodes() if node.label in excluded}
    wide = wide_values(model, samples)
    kept = (
        wide
        | {value for node in spared for value in node.inputs if value}
        | set(filter(weights.get, weights))
    )
    large = (x for x in model.graph.all_values() if x.const and x.const.size >= _MIN_LARGE_CONSTANT_SIZE)
    constants = dict.fromkeys([*weights, *large])
    nodes = (node for node in model.graph.all_nodes() if node not in spared)
    conversions = [_conversion_of(node) for node in nodes if wide.isdisjoint((*node.inputs, *node.outputs))]
    converter = _Converter(HalfPrecision.name)
    for conversion in filter(None, conversions):
        converter.convert(conversion)
    for value in constants:
        is_wide = value.dtype == np.float32 or (value.dtype == np.float64 and value in weights)
        if is_wide and value not in kept and not value.is_output:
            converter.store_in_half(value)
    for node in model.graph.all_nodes():
        if node.is_op("MatMul") and node.output.dtype == np.float16:
            _hide_batch_transpose(node)


def _hide_batch_transpose(product: Node) -> None:
    """ONNX Runtime crashes as it fuses a Transpose of a batch axis into a float16 product.

    A Sum of one operand is a copy that it does not see through.
    """
    for index, value in enumerate(product.inputs):
        sources = ancestors([value], lambda node: node.is_op(*_MERGED)) if value and value.rank != 2 else ()
        perms = (node.attrs.get("perm", ()) for x in sources if (node := x.made_by("Transpose")))
        if any(len(perm) > 2 and perm[0] for perm in perms):
            b = Builder(product, HalfPrecision.name)
            set_operand(b, product, index, b.Sum(value))


class _Conversion(NamedTuple):
    """A node, with the positions of the operands and results that change type together."""

    node: Node
    operands: list[int]
    results: list[int]


def _conversion_of(node: Node) -> _Conversion | None:
    known = schema(node.op, node.graph.context.opsets.get(node.op.domain, 1))
    floats = [index for index, value in enumerate(node.inputs) if value and value.dtype == np.float32]
    if known is None or not floats or node.subgraphs or node.is_op(*_NEVER_CONVERTED):
        return None
    kind = _kind(known.inputs, floats[0])
    allowed = {x.type_param_str: x.allowed_type_strs for x in known.type_constraints}
    if "tensor(float16)" not in allowed.get(kind, ()):
        return None
    operands = [index for index, x in enumerate(node.inputs) if x and _kind(known.inputs, index) == kind]
    named = [index for index, x in enumerate(node.outputs) if x.name]
    results = [index for index in named if _kind(known.outputs, index) == kind]
    others = (node.outputs[index].dtype for index in named if index not in results)
    if any(dtype is None or dtype.kind == "f" for dtype in others):
        return None  # a sequence, or a float of another kind, would change its type along with the operands
    return _Conversion(node, operands, results)


def _kind(parameters: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    """The type variable, such as T, of an operand or a result. The last may be repeated."""
    return parameters[min(index, len(parameters) - 1)].type_str


class _Converter:
    """Each node is wrapped in casts. Where two such nodes meet, the casts between them are left out."""

    def __init__(self, made_by: str) -> None:
        self._made_by = made_by
        self._halves: dict[Value, Value] = {}

    def convert(self, conversion: _Conversion) -> None:
        node, operands, results = conversion
        if not results and not all(node.input(i) in self._halves or node.input(i).const for i in operands):
            return  # a shape or a comparison gains nothing from a cast of its own
        b = Builder(node, self._made_by)
        inputs = (self._half(b, x) if x and index in operands else x for index, x in enumerate(node.inputs))
        outputs = list(b.like(node, *inputs).outputs)
        for index in results:
            half, outputs[index] = outputs[index], b.Cast(outputs[index], to=onnx.TensorProto.FLOAT)
            self._halves[outputs[index]] = half
        named = [(old, new) for old, new in zip(node.outputs, outputs, strict=True) if old.name]
        b.replace([old for old, _ in named], [new for _, new in named])
        b.graph.sweep(outputs, lambda unread: unread.is_op("Cast"))

    def store_in_half(self, constant: Value) -> None:
        """Store a constant as float16, for the readers that still compute in the constant's own type."""
        if constant in constant.graph and constant.users and constant.dtype is not None:
            b = Builder(constant.users[0], self._made_by)
            b.replace([constant], [b.Cast(self._half(b, constant), to=onnx_dtype(constant.dtype))])

    def _half(self, b: Builder, value: Value) -> Value:
        if value in self._halves:
            return self._halves[value]
        if (tensor := value.const) is not None:
            contents = LazyTensor(np.float16, tensor.shape, lambda: tensor.numpy().astype(np.float16))
            half = value.graph.constant(contents, f"{value.name}/float16")
        else:
            half = b.Cast(value, to=onnx.TensorProto.FLOAT16)
        if half.graph is value.graph:  # a cast inside one branch is of no use to another
            self._halves[value] = half
        return half
