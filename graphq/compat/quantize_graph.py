"""TensorFlow 1's `quantize_graph`: its class, its node builders and, with `python -m`, its flags.

The work is done by the pipelines in `graphq.passes.tensorflow`. TensorFlow's own messages and
dtypes are accepted, and a GraphDef comes back as the class that it came in.
"""

from __future__ import annotations

import math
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
from graphq.formats.graphdef.tensors import decode_dtype, decode_shape, encode_dtype, encode_shape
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
    "use_node_class",
]

GraphDef = TypeVar("GraphDef", bound=Message)

_node_class: type[Any] = pb.NodeDef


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
        by_name(own_message(_checked(input_graph)))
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

    def remove_redundant_quantization(self, graph: GraphDef) -> GraphDef:
        """A new graph with the same nodes, in which readers bypass each Dequantize and QuantizeV2 pair."""
        model, proto = load(_checked(graph)), pb.GraphDef.FromString(graph.SerializeToString())
        run_pass(remove_redundant_quantization(), model)
        rewired = by_name(model.to_graphdef())
        for node in proto.node:
            if node.name in rewired and rewired[node.name].op == node.op:
                node.input[:] = rewired[node.name].input
        return _like(graph, proto)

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


def extract_sub_graph(graph: GraphDef, names: Iterable[str]) -> GraphDef:
    """These nodes and their ancestors, in their order."""
    model = load(_checked(graph))
    keep_outputs(model, names)
    proto = model.to_graphdef()
    proto.versions.SetInParent()
    proto.library.SetInParent()
    return _like(graph, proto)


def quantize_array(arr: ArrayLike, num_buckets: int) -> Array:
    """Split [min, max] into equal buckets, and move each value to the centre of its own."""
    array = np.asarray(arr)
    if num_buckets < 1:
        raise InputError(f"num_buckets must be at least 1, not {num_buckets}")
    if not array.size:
        raise InputError("an empty array has no range to split")
    if not np.isfinite(array).all():
        raise InputError("an array that holds NaN or an infinity has no range to split")
    return round_to_buckets(array, num_buckets)


def use_node_class(node_class: type[Message]) -> None:
    """From now on the builders make this class, such as `tf.compat.v1.NodeDef`, in place of graphq's.

    Protobuf lets a GraphDef hold only the NodeDefs of its own schema.
    """
    global _node_class
    if not (isinstance(node_class, type) and _is_message(node_class(), "NodeDef")):
        raise InputError(f"expected a NodeDef class, not {node_class!r}")
    _node_class = node_class


def create_node(op: str, name: str, inputs: Iterable[str]) -> Any:
    """A `graphq.protos.graphdef_pb2.NodeDef`, unless `use_node_class` has chosen another."""
    return _node_class(op=op, name=name, input=[inputs] if isinstance(inputs, str) else inputs)


def create_constant_node(name: str, value: ArrayLike, dtype: Any, shape: Sequence[int] | None = None) -> Any:
    node = create_node("Const", name, [])
    set_attr_dtype(node, "dtype", dtype)
    set_attr_tensor(node, "value", value, dtype, shape)
    return node


def set_attr_dtype(node: Any, key: str, value: Any) -> None:
    """`value` is one of TensorFlow's dtypes, one of NumPy's, or a number from `graphdef_pb2.DataType`."""
    node.attr[key].type = _type_code(value)


def set_attr_shape(node: Any, key: str, value: Any) -> None:
    """`value` is a TensorShape, its proto, sizes (None or -1 is unknown), or None for an unknown rank."""
    _set(node, key, pb.AttrValue(shape=encode_shape(_sizes(value))))


def set_attr_tensor(
    node: Any, key: str, value: ArrayLike, dtype: Any, shape: Sequence[int] | None = None
) -> None:
    """Set a tensor attribute. If `shape` has room for more values than are given, the last one repeats."""
    kind = decode_dtype(_type_code(dtype))
    if kind is None:
        raise InputError(f"graphq cannot make a tensor of the type {dtype}")
    given = np.array(value)
    array = given.astype(kind)
    if given.dtype.kind in "iuf" and kind.kind in "iu" and (array != given).any():
        raise InputError(f"{given[array != given][0]} is not a value of the type {dtype}")
    if (sizes := _sizes(shape)) is not None:
        spare = -1 if None in sizes else math.prod(sizes) - array.size
        if spare < 0 or (spare and not array.size):
            raise InputError(f"{array.size} values do not fit the shape {list(sizes)}")
        array = np.append(array, array.ravel()[-1:].repeat(spare)).reshape(sizes)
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
    try:
        return int(dtype) if isinstance(dtype, int | np.integer) else encode_dtype(dtype)
    except TypeError as error:
        raise InputError(f"{dtype!r} is not a dtype of TensorFlow or NumPy, or a DataType number") from error


def _sizes(shape: Any) -> tuple[Any, ...] | None:
    if _is_message(shape, "TensorShapeProto"):
        return decode_shape(shape)
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    # With TensorFlow 1's behaviour, a TensorShape holds Dimension objects.
    return tuple(getattr(size, "value", size) for size in shape)


def _is_message(item: object, name: str) -> bool:
    return isinstance(item, Message) and name == item.DESCRIPTOR.name


def _checked(graph: GraphDef) -> GraphDef:
    if not _is_message(graph, "GraphDef"):
        raise InputError(
            f"expected a GraphDef, not a {type(graph).__name__}; graphq.load(...).to_graphdef() gives one"
        )
    return graph


def _set(node: Any, key: str, attr: pb.AttrValue) -> None:
    node.attr[key].ParseFromString(attr.SerializeToString())


def _like(given: GraphDef, proto: pb.GraphDef) -> GraphDef:
    return type(given).FromString(proto.SerializeToString())


if __name__ == "__main__":
    from graphq.compat.quantize_graph_flags import main

    main()
