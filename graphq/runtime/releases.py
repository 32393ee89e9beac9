"""The oldest release of ONNX Runtime that runs a model well on a CPU.

The tables come from running each form in every release from 1.16 to 1.32.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphq.dialects import Trait, has_trait
from graphq.ir import Model, Node, Value
from graphq.runtime.declared import has_declared

_OLDEST = 16
"""Here and in the tables, a release is its minor version."""

_BY_IR_VERSION = {9: _OLDEST, 10: 18, 11: 23, 13: 24, 14: 32}
_BY_OPSET = {
    "": {19: _OLDEST, 20: 17, 21: 18, 22: 21, 23: 23, 25: 24, 26: 25, 28: 32},
    "ai.onnx.ml": {3: _OLDEST, 4: 17, 5: 21},
}
"""The newest version that each release loads."""

_LATE_KERNELS = {
    "DeformConv": (19, 25),
    "Gelu": (20, 18),
    "LpNormalization": (22, 25),
    "QLinearMatMul": (21, 20),
    "QuantizeLinear": (23, 24),
    "TensorScatter": (24, 25),
}
"""From this opset on, the operator needs this release, although older ones load the opset."""

_CONTRIB_KERNELS = {
    "WhisperBeamSearch": 17,
    "GroupQueryAttention": 18,
    "SparseAttention": 19,
    "MoE": 23,
    "QMoE": 23,
    "DecoderMaskedMultiHeadAttention": 20,
    "GatherBlockQuantized": 20,
    "CausalConvWithState": 25,
    "LinearAttention": 25,
}

_WITH_INT8_CACHE = 32  # no older release was tried
_WITH_4_BIT_TYPES = 19
_WITH_4_BIT_CASTS = 23
_WITH_ALL_WEIGHT_ONLY_KERNELS = 25


class Requirement(NamedTuple):
    release: str
    """Such as "1.25"."""
    reason: str
    """What needs it. Empty for the oldest release that graphq knows."""


def oldest_onnxruntime(model: Model) -> Requirement | None:
    """The first release that loads the model and dequantizes no weight on every run.

    None for a GraphDef, and for a model with a declared operator or newer than every known release.
    """
    if model.format != "onnx" or has_declared(model):
        return None
    needs = [(_OLDEST, "")]
    for release, reason in _versions(model):
        if release is None:
            return None
        needs.append((release, reason))
    graphs = (model.graph, *(function.graph for function in model.functions))
    needs += (need for graph in graphs for node in graph.all_nodes() for need in _node_needs(node))
    minor, reason = max(needs, key=lambda need: need[0])
    return Requirement(f"1.{minor}", reason)


def _versions(model: Model) -> Iterator[tuple[int | None, str]]:
    def first_with(version: int, releases: Mapping[int, int]) -> int | None:
        return next((release for newest, release in releases.items() if version <= newest), None)

    for domain, version in model.opsets.items():
        if domain in _BY_OPSET:
            yield first_with(version, _BY_OPSET[domain]), f"{domain} opset {version}".lstrip()
    if model.source is not None:
        yield first_with(model.source.ir_version, _BY_IR_VERSION), f"IR version {model.source.ir_version}"


def _node_needs(node: Node) -> Iterator[tuple[int, str]]:
    name, opset = node.op.name, node.graph.context.opsets.get("", 1)
    if node.op.domain == "com.microsoft" and name in _CONTRIB_KERNELS:
        yield _CONTRIB_KERNELS[name], name
    if name == "GroupQueryAttention" and node.attrs.get("kv_cache_bit_width"):
        yield _WITH_INT8_CACHE, "an int8 cache"
    if node.is_op(*_LATE_KERNELS) and opset >= _LATE_KERNELS[name][0]:
        yield _LATE_KERNELS[name][1], f"{name} in opset {opset}"
    if node.is_op("Cast", "DequantizeLinear") and _is_4_bit(_origin(node.input(0))):
        yield (_WITH_4_BIT_CASTS, "a 4-bit table") if name == "Cast" else (_WITH_4_BIT_TYPES, "4-bit weights")
    if node.is_op("Gemm", "MatMul") and (quantized := _weight_only_integers(node)) is not None:
        if not _is_4_bit(quantized):
            yield _WITH_ALL_WEIGHT_ONLY_KERNELS, "a fast product with 8-bit weights"
        elif name == "Gemm":
            yield _WITH_ALL_WEIGHT_ONLY_KERNELS, "a fast Gemm with 4-bit weights"


def _weight_only_integers(product: Node) -> Value | None:
    """The stored integers of a product that dequantizes its weight, and whose other operand is a float."""
    activations, weight = (_origin(product.input(index)).made_by("DequantizeLinear") for index in (0, 1))
    if weight is None or activations is not None:
        return None
    quantized = _origin(weight.input(0))
    return None if quantized.const is None else quantized


def _origin(value: Value) -> Value:
    while (node := value.producer) and has_trait(node.op, Trait.MOVES_DATA):
        value = node.input(0)
    return value


def _is_4_bit(value: Value) -> bool:
    return value.const is not None and value.const.dtype.name in ("int4", "uint4")
