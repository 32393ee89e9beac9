"""Computing and storing each thing once."""

import hashlib
from collections import ChainMap, Counter
from collections.abc import Hashable, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from graphq.dialects import Trait, attribute_defaults, has_trait, is_pure
from graphq.formats.onnx.tensors import StoredTensor
from graphq.ir import Graph, Model, Node, Tensor, Value
from graphq.numerics import EXACT
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder
from graphq.rewrite.editing import SizeTracker

_MAX_SMALL_CONSTANT_SIZE = 256
"""In elements. A larger one is told apart by an excerpt this long, and read in full only if that agrees."""

_NEVER_MERGED = ("Constant", "Identity", "QuantizeLinear", "DequantizeLinear")
"""A runtime fuses each layer with quantizers of its own, so their copies are there on purpose."""

_Seen = MutableMapping[Hashable, Sequence[Value]]


@register
@dataclass
class MergeCommonSubexpressions(Pass):
    """Merge equal constants, nodes that do the same to the same operands, and equal run-time sizes.

    A subgraph reuses what the graphs around it have already computed. Random operators, unknown ones
    and quantizers are never merged. Without `weights`, large constants are not read and stay apart.
    """

    weights: bool = True
    keeps = EXACT

    def apply(self, model: Model) -> bool:
        return model.format == "onnx" and _Merger(self, model).merge(model.graph, {})


class _Merger:
    def __init__(self, step: MergeCommonSubexpressions, model: Model) -> None:
        self._step = step
        tensors = (value.const for value in model.graph.all_values())
        self._kinds = Counter((tensor.dtype, tensor.shape) for tensor in tensors if tensor)
        self._sizes = SizeTracker()
        self._digest = cache(lambda value: hashlib.sha256(value.numpy().tobytes()).digest())

    def merge(self, graph: Graph, seen: _Seen) -> bool:
        changed = False
        for value in graph.constants:
            changed |= self._merge_constant(value, seen)
        for node in graph.nodes:
            if node not in graph:
                continue
            for subgraph in node.subgraphs:
                changed |= self.merge(subgraph, ChainMap({}, seen))
            if node.is_op("Constant"):
                changed |= self._merge_constant(node.output, seen)
            elif (key := self._size_key(node) or _node_key(node)) is not None:
                first = seen.get(key)
                if first is None or not _may_reuse(first[0], node.output):
                    seen[key] = node.outputs
                elif graph.is_used(node):
                    Builder(node, self._step.name).replace(node.outputs, first)
                    changed = True
        return changed

    def _merge_constant(self, value: Value, seen: _Seen) -> bool:
        tensor = value.const
        if tensor is None or tensor.dtype.hasobject or self._kinds[tensor.dtype, tensor.shape] < 2:
            return False
        if value.is_output or (tensor.size > _MAX_SMALL_CONSTANT_SIZE and not self._step.weights):
            return False
        key = (tensor.dtype, tensor.shape, _excerpt(tensor), _scales(value))
        alike = [other for other in seen.get(key, ()) if _may_reuse(other, value)]
        duplicate = next((other for other in alike if self._digest(other) == self._digest(value)), None)
        if duplicate is None:
            seen[key] = [*alike, value]
            return False
        value.graph.redirect(value, duplicate)
        value.graph.remove(value.producer or value)
        return True

    def _size_key(self, node: Node) -> Hashable:
        """Sizes are equal if their symbols are, whichever tensor they were read from."""
        if not self._sizes.computes_sizes(node) or node.is_op("Identity"):
            return None
        return None if None in (node.output.type.elements or ()) else node.output.type


def _may_reuse(earlier: Value, value: Value) -> bool:
    """ONNX Runtime fails to load a subgraph that dequantizes a product's weight from outer constants."""
    is_dequantized = any(user.is_op("DequantizeLinear") for user in value.users)
    return earlier in earlier.graph and (earlier.graph is value.graph or not is_dequantized)


def _scales(value: Value) -> Hashable:
    """The scales with which a constant is dequantized. Some back ends, such as QNN, keep just one for it."""
    scales = (x.input(1).const for x in value.users if x.is_op("DequantizeLinear") and x.input(0) is value)
    return frozenset(_excerpt(x) for x in scales if x is not None)


def _excerpt(tensor: Tensor) -> bytes:
    """Some elements from the middle. Of a weight that is still in its file, only these are read."""
    count = min(tensor.size, _MAX_SMALL_CONSTANT_SIZE)
    start = (tensor.size - count) // 2
    if isinstance(tensor, StoredTensor) and (region := tensor.region) and region.length == tensor.nbytes:
        width = tensor.dtype.itemsize
        return bytes(region.file.read(region.offset + start * width, count * width))
    return tensor.numpy().flat[start : start + count].tobytes()


def _node_key(node: Node) -> Hashable:
    if node.subgraphs or not node.outputs or node.is_op(*_NEVER_MERGED) or not is_pure(node):
        return None
    swaps = len(node.inputs) == 2 and has_trait(node.op, Trait.COMMUTATIVE) and "broadcast" not in node.attrs
    attrs = {**attribute_defaults(node.op, node.graph.context.opsets), **node.attrs}
    return (
        node.op,
        frozenset(node.inputs) if swaps else node.inputs,
        frozenset((name, _attribute_key(attr)) for name, attr in attrs.items()),
        tuple(bool(value.name) for value in node.outputs),
    )


def _attribute_key(attr: Any) -> Hashable:
    if not isinstance(attr, Tensor):
        return repr(attr)
    return attr if attr.dtype.hasobject else (attr.dtype, attr.shape, attr.numpy().tobytes())
