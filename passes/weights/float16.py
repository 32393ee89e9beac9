"""Half precision, wherever it is safe."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from graphq.dialects.onnx import schema
from graphq.formats.samples import SampleSource
from graphq.ir import LazyTensor, Model, Node, Value
from graphq.passes.weights.base import Shrink, StoredWeight
from graphq.passes.weights.finding import Weight, find_weights
from graphq.passes.weights.overflow import wide_values
from graphq.pipeline import register
from graphq.rewrite import Builder
from graphq.runtime.samples import read_samples

_FIRST_OPSET_WITH_NUMERIC_CAST = 6
_NEVER_CONVERTED = ("Bernoulli", "Cast", "CastLike", "DequantizeLinear", "EyeLike", "QuantizeLinear")
_SMALLEST_LARGE_CONSTANT = 1024
"""From this size on, a constant is stored as float16 even if its readers compute in float32."""


@register
@dataclass
class Float16(Shrink):
    """Store weights and compute in float16. Inputs and outputs keep their types.

    What would overflow or vanish stays float32: attention masks, tiny epsilons, powers and positions,
    and any value that comes near the limit on `data`, or else on generated inputs. Nodes named in
    `excluded` stay float32, with their weights.
    """

    data: SampleSource | None = None
    excluded: Collection[str] = ()

    def shrink(self, model: Model) -> list[StoredWeight]:
        if model.opsets.get("", 0) < _FIRST_OPSET_WITH_NUMERIC_CAST:
            return []
        weights = find_weights(model, self.excluded)
        excluded = {node for node in model.graph.all_nodes() if node.label in self.excluded}
        wide = wide_values(model, None if self.data is None else read_samples(self.data, model))
        report = [_outcome(weight, wide) for weight in weights]
        kept = wide | {value for node in excluded for value in node.inputs if value}
        kept.update(weight.value for weight in weights if weight.excluded)
        large = (x for x in model.graph.all_values() if x.const and x.const.size >= _SMALLEST_LARGE_CONSTANT)
        constants = dict.fromkeys([*(weight.value for weight in weights), *large])
        nodes = (node for node in model.graph.all_nodes() if node not in excluded)
        sites = [_site(node) for node in nodes if wide.isdisjoint((*node.inputs, *node.outputs))]
        converter = _Converter(self.name)
        for site in filter(None, sites):
            converter.convert(site)
        for value in constants:
            if value.dtype == np.float32 and value not in kept and not value.is_output:
                converter.store_in_half(value)
        return report


def _outcome(weight: Weight, wide: set[Value]) -> StoredWeight:
    if weight.excluded:
        return weight.left("excluded")
    if weight.tensor.dtype != np.float32:
        return weight.left("it is not float32")
    return weight.left("float16 cannot hold it") if weight.value in wide else weight.stored_as("float16")


class _Site(NamedTuple):
    """A node, with the positions of the operands and results that change type together."""

    node: Node
    operands: list[int]
    results: list[int]


def _site(node: Node) -> _Site | None:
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
    return _Site(node, operands, results)


def _kind(parameters: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    """The type variable, such as T, of an operand or a result. The last may be repeated."""
    return parameters[min(index, len(parameters) - 1)].type_str


class _Converter:
    """Each node is wrapped in casts. Where two such nodes meet, the casts between them are left out."""

    def __init__(self, made_by: str) -> None:
        self._made_by = made_by
        self._halves: dict[Value, Value] = {}

    def convert(self, site: _Site) -> None:
        node, operands, results = site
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

    def store_in_half(self, constant: Value) -> None:
        """For the readers that still compute in float32."""
        if constant in constant.graph and constant.users:
            b = Builder(constant.users[0], self._made_by)
            b.replace([constant], [b.Cast(self._half(b, constant), to=onnx.TensorProto.FLOAT)])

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
