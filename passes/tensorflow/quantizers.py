"""Quantizing every float operand of the nodes that are to run in eight bits."""

from dataclasses import dataclass

import numpy as np

from graphq.dialects.tf import DOMAIN, QUINT8, READY
from graphq.ir import Model, Node, Type, Value
from graphq.ir.cloning import bulk_allocation
from graphq.numerics import LOSSY
from graphq.numerics.tf_eightbit import Range
from graphq.passes.tensorflow.coverage import quantized_positions, skip_reason
from graphq.passes.tensorflow.fake_quant import learned_range
from graphq.passes.tensorflow.ranges import checked_range, named_ends
from graphq.passes.tensorflow.tensors import (
    MIN_FIRST,
    QuantizedTensor,
    add,
    builder_at,
    dequantize,
    extremes,
    is_dequantized,
    range_constants,
    stem_of,
)
from graphq.passes.tensorflow.weights import store
from graphq.pipeline import Pass
from graphq.rewrite import Builder


@dataclass
class QuantizeInputs(Pass):
    """Each float32 input keeps its name, and takes the integers round((x - min) * 255 / (max - min))."""

    input_range: tuple[float, float]
    keeps = LOSSY

    def __post_init__(self) -> None:
        self._range = checked_range("input range", self.input_range)

    def apply(self, model: Model) -> bool:
        graph = model.graph
        floats = [value for value in graph.inputs if value.dtype == np.float32]
        if model.format != "graphdef" or not floats:
            return False
        low, high = named_ends(graph, "quantized_input", self._range)
        for value in floats:
            value.declared = Type(QUINT8, value.shape)
            b = builder_at(value, self.name)
            restored = dequantize(b, f"{value.name}_dequantize", QuantizedTensor(value, low, high))
            graph.replace(value, restored, sparing=b.commit(restored))
            value.forget_type()
        return True


@dataclass
class InsertQuantizers(Pass):
    """Each tensor is quantized once, however many nodes read it. Float readers keep the original.

    Tensors stay quantized from one eight-bit node to the next, unless `chain` is off.
    """

    chain: bool = True
    balance: bool = True
    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        chosen = dict.fromkeys(node for node in model.graph.nodes if skip_reason(node) is None)
        readers: dict[Value, list[Node]] = {}
        for node in chosen:
            for value in dict.fromkeys(map(node.input, quantized_positions(node))):
                if not (self.chain and (value.producer in chosen or is_dequantized(value))):
                    readers.setdefault(value, []).append(node)
        with bulk_allocation():
            for value, nodes in readers.items():
                self._quantize(value, nodes)
        return bool(readers)

    def _quantize(self, value: Value, readers: list[Node]) -> None:
        b, source = builder_at(readers[0], self.name), _before_identities(value)
        if source.const is not None and (ends := extremes(source.const)) is not None:
            qtensor = store(b, source, source.const, Range.covering(*ends), MIN_FIRST, balance=self.balance)
        else:
            qtensor = _quantized_at_run_time(b, value)
        restored = dequantize(b, f"{source.name}_dequantize", qtensor)
        b.commit(restored)
        for node in readers:
            b.graph.set_inputs(node, [restored if x is value else x for x in node.inputs])
        if source.const is not None and _is_only_awaited(source):
            b.replace([source], [restored])


def _quantized_at_run_time(b: Builder, value: Value) -> QuantizedTensor:
    stem, name = stem_of(b.root), value.name.replace(":", "_port_")[-100:]
    if value.producer is not None and (learned := learned_range(value.producer)) is not None:
        low, high = range_constants(b, f"{stem}_{name}", learned)
    else:
        shape = b.constant([-1], np.int32, hint=f"{stem}_reshape_dims")
        axes = b.constant([0], np.int32, hint=f"{stem}_reduction_dims")
        flat = add(b, f"{stem}_reshape_{name}", "Reshape", value, shape).output
        low, high = (add(b, f"{stem}_{end.lower()}_{name}", end, flat, axes).output for end in ("Min", "Max"))
    quantizer = add(b, f"{stem}_quantize_{name}", "QuantizeV2", value, low, high, T=QUINT8, mode=MIN_FIRST)
    return QuantizedTensor.made_by(quantizer)


def _before_identities(value: Value) -> Value:
    """The constant behind awaited Identity nodes, as TensorFlow 2 freezes it, or else the value."""
    source = value
    while (node := source.made_by("Identity", domain=DOMAIN)) and not node.controls:
        source = node.input(0)
    return source if source.const is not None else value


def _is_only_awaited(constant: Value) -> bool:
    return not constant.is_output and all(
        node.op == READY or (node.op.name == "Identity" and not node.graph.is_used(node.output))
        for node in constant.users
    )
