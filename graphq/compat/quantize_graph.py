"""TensorFlow 1's `quantize_graph`: its class, its node builders and, with `python -m`, its flags.

The work is done by the pipelines in `graphq.passes.tensorflow`. TensorFlow's own messages and
dtypes are accepted, and a GraphDef comes back as the class that it came in.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike

from graphq.errors import InputError
from graphq.formats import load
from graphq.formats.graphdef import keep_outputs
from graphq.formats.graphdef.attributes import encode_attribute
from graphq.formats.graphdef.reader import by_name, own_message
from graphq.formats.graphdef.tensors import decode_dtype, encode_dtype, encode_shape
from graphq.ir import Array, Tensor
from graphq.numerics.tf_eightbit import round_to_buckets
from graphq.passes.tensorflow import (
    eightbit,
    eightbit_weights,
    remove_redundant_quantization,
    weights_rounded,
)
from graphq.passes.tensorflow.ranges import checked_range
from graphq.pipeline import Pass, run_pass
from graphq.protos import graphdef_pb2 as pb

__all__ = [
    "GraphRewriter",
    "create_constant_node",
    "create_node",
    "extract_sub_graph",
    "quantize_array",
    "set_attr_bool",
    "set_attr_dtype",
    "set_attr_float",
    "set_attr_int",
    "set_attr_int_list",
    "set_attr_shape",
    "set_attr_string",
    "set_attr_tensor",
]

GraphDef = TypeVar("GraphDef", bound=Message)


class GraphRewriter(Generic[GraphDef]):
    """Rewrites a frozen float graph in the mode `eightbit`, `weights` or `weights_rounded`."""

    def __init__(
        self,
        input_graph: GraphDef,
        mode: str,
        quantized_input_range: Sequence[float] | None = None,
        fallback_quantization_range: Sequence[float] | None = None,
        *,
        bitdepth: int = 8,
        strip_redundant_quantization: bool = True,
    ) -> None:
        by_name(own_message(input_graph))
        self.input_graph, self.mode = input_graph, mode
        self.input_range = self._range("quantized_input_range", quantized_input_range)
        self.fallback_quantization_range = self._range(
            "fallback_quantization_range", fallback_quantization_range
        )
        self._bitdepth, self._strip_redundant = bitdepth, strip_redundant_quantization

    def rewrite(self, output_node_names: Iterable[str]) -> GraphDef:
        """A new graph that holds what these nodes need."""
        pipeline, model = self._pipeline(), load(self.input_graph)
        keep_outputs(model, output_node_names)
        run_pass(pipeline, model)
        return _like(self.input_graph, model.to_graphdef())

    def remove_redundant_quantization(self, old_graph: GraphDef) -> GraphDef:
        """A new graph with the same nodes, in which readers bypass each Dequantize and QuantizeV2 pair."""
        model, proto = load(old_graph), pb.GraphDef.FromString(old_graph.SerializeToString())
        run_pass(remove_redundant_quantization(), model)
        rewired = by_name(model.to_graphdef())
        for node in proto.node:
            if node.name in rewired and rewired[node.name].op == node.op:
                node.input[:] = rewired[node.name].input
        return _like(old_graph, proto)

    def _range(self, name: str, ends: Sequence[float] | None) -> tuple[float, float] | None:
        if ends is None:
            return None
        checked_range(name, ends)
        if self.mode != "eightbit":
            raise InputError(f"{name} belongs to the eightbit mode, not to {self.mode}")
        return ends[0], ends[1]

    def _pipeline(self) -> Pass:
        if self.mode == "weights_rounded":
            return weights_rounded(self._bitdepth)
        if self.mode not in ("eightbit", "weights"):
            broken = (
                ", which TensorFlow has never been able to run" if self.mode in ("round", "quantize") else ""
            )
            raise InputError(
                f"the modes are eightbit, weights and weights_rounded, not {self.mode!r}{broken}"
            )
        if self._bitdepth != 8:
            raise InputError(f"{self.mode} has eight bits; only weights_rounded takes another bitdepth")
        if self.mode == "weights":
            return eightbit_weights(balance=False)
        return eightbit(None, self.input_range, self.fallback_quantization_range, self._strip_redundant)


def extract_sub_graph(graph_def: GraphDef, dest_nodes: Iterable[str]) -> GraphDef:
    """These nodes and their ancestors, in their order."""
    model = load(graph_def)
    keep_outputs(model, dest_nodes)
    proto = model.to_graphdef()
    proto.versions.SetInParent()
    proto.library.SetInParent()
    return _like(graph_def, proto)


def quantize_array(arr: ArrayLike, num_buckets: int) -> Array:
    """Split [min, max] into equal buckets, and move each value to the centre of its own."""
    array = np.asarray(arr)
    if num_buckets < 1:
        raise InputError(f"num_buckets must be at least 1, not {num_buckets}")
    if not array.size:
        raise InputError("an empty array has no range to split")
    return round_to_buckets(array, num_buckets)


def create_node(op: str, name: str, inputs: Iterable[str]) -> pb.NodeDef:
    """For a `graphq.protos.graphdef_pb2.GraphDef`: protobuf lets no other class take it."""
    return pb.NodeDef(op=op, name=name, input=inputs)


def create_constant_node(
    name: str, value: ArrayLike, dtype: Any, shape: Sequence[int] | None = None
) -> pb.NodeDef:
    node = create_node("Const", name, [])
    set_attr_dtype(node, "dtype", dtype)
    set_attr_tensor(node, "value", value, dtype, shape)
    return node


def set_attr_dtype(node: Any, key: str, value: Any) -> None:
    """`value` is one of TensorFlow's dtypes, one of NumPy's, or a number from `graphdef_pb2.DataType`."""
    node.attr[key].type = _type_code(value)


def set_attr_shape(node: Any, key: str, value: Any) -> None:
    """`value` is a TensorShape, sizes among which None or -1 is unknown, or None for an unknown rank."""
    known = value is not None and getattr(value, "rank", 0) is not None
    _set(node, key, pb.AttrValue(shape=encode_shape(tuple(value) if known else None)))


def set_attr_tensor(
    node: Any, key: str, value: ArrayLike, dtype: Any, shape: Sequence[int] | None = None
) -> None:
    """If `shape` has room for more values than are given, the last one repeats."""
    kind = decode_dtype(_type_code(dtype))
    if kind is None:
        raise InputError(f"graphq cannot make a tensor of the type {dtype}")
    array = np.array(value).astype(kind)
    if shape is not None:
        spare = int(np.prod(shape)) - array.size
        if spare < 0 or (spare and not array.size):
            raise InputError(f"{array.size} values do not fit the shape {list(shape)}")
        array = np.append(array, array.ravel()[-1:].repeat(spare)).reshape(shape)
    _set(node, key, encode_attribute(key, Tensor(array.view(kind))))


def set_attr_string(node: Any, key: str, value: str | bytes) -> None:
    _set(node, key, encode_attribute(key, value))


def set_attr_int(node: Any, key: str, value: int) -> None:
    node.attr[key].i = value


def set_attr_int_list(node: Any, key: str, value: Iterable[int]) -> None:
    _set(node, key, pb.AttrValue(list={"i": list(value)}))


def set_attr_bool(node: Any, key: str, value: bool) -> None:
    node.attr[key].b = bool(value)


def set_attr_float(node: Any, key: str, value: float) -> None:
    node.attr[key].f = value


def _type_code(dtype: Any) -> Any:
    if hasattr(dtype, "as_datatype_enum"):
        return dtype.as_datatype_enum
    return dtype if isinstance(dtype, int) else encode_dtype(dtype)


def _set(node: Any, key: str, attr: pb.AttrValue) -> None:
    node.attr[key].ParseFromString(attr.SerializeToString())


def _like(given: GraphDef, proto: pb.GraphDef) -> GraphDef:
    return type(given).FromString(proto.SerializeToString())


if __name__ == "__main__":
    from graphq.compat.quantize_graph_flags import main

    main()
