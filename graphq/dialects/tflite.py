"""TensorFlow Lite's operators, in the domain "tfl", under the names that its schema gives them.

A tensor's quantization is part of its type there, so a value carries it, in its `source`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from graphq.dialects.traits import TRAITS, Trait, add_traits
from graphq.errors import needing_extra
from graphq.ir import Graph, Node, Op, Type, Value
from graphq.numerics import QParams

DOMAIN = "tfl"
CUSTOM = "tfl.custom"
"""The domain of custom operators. Their attribute `options` holds their bytes."""

OPAQUE = Op(DOMAIN, "OPAQUE_TENSOR")
"""Stands for a tensor that is neither computed nor a plain array: a variable, or sparse or packed data."""

SUBGRAPH = Op(DOMAIN, "SUBGRAPH")
"""Holds, as `body`, the file's subgraph number `index`: a loop's part, a branch or another signature."""

QUANTIZE, DEQUANTIZE = Op(DOMAIN, "QUANTIZE"), Op(DOMAIN, "DEQUANTIZE")

add_traits(
    DOMAIN,
    {
        Trait.COMMUTATIVE: """
            ADD EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL SQUARED_DIFFERENCE
        """,
        Trait.ELEMENTWISE: """
            ABS ADD CAST CEIL COS DEQUANTIZE DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER
            GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
            LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1
            RELU_N1_TO_1 ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH
        """,
        Trait.MOVES_DATA: """
            BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MIRROR_PAD RESHAPE
            RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_DEPTH SPLIT_V SQUEEZE STRIDED_SLICE TILE
            TRANSPOSE UNPACK
        """,
        Trait.STATEFUL: """
            HASHTABLE HASHTABLE_FIND HASHTABLE_SIZE MULTINOMIAL OPAQUE_TENSOR RANDOM_STANDARD_NORMAL
            RANDOM_UNIFORM READ_VARIABLE VAR_HANDLE
        """,
        Trait.HAS_EFFECT: "ASSIGN_VARIABLE CALL_ONCE HASHTABLE_IMPORT IF SUBGRAPH WHILE",
    },
)

STANDARD_NAMES = {
    "ABS": "Abs",
    "ADD": "Add",
    "AVERAGE_POOL_2D": "AveragePool",
    "BATCH_MATMUL": "MatMul",
    "CAST": "Cast",
    "COMPLEX_ABS": "Abs",
    "CONCATENATION": "Concat",
    "CONV_2D": "Conv",
    "DEPTHWISE_CONV_2D": "Conv",
    "DEQUANTIZE": "DequantizeLinear",
    "DIV": "Div",
    "FULLY_CONNECTED": "Gemm",
    "LEAKY_RELU": "LeakyRelu",
    "LOG": "Log",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "MaxPool",
    "MAXIMUM": "Max",
    "MEAN": "ReduceMean",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "PAD": "Pad",
    "POW": "Pow",
    "QUANTIZE": "QuantizeLinear",
    "RELU": "Relu",
    "RESHAPE": "Reshape",
    "RFFT2D": "DFT",
    "SELECT": "Where",
    "SELECT_V2": "Where",
    "SHAPE": "Shape",
    "SOFTMAX": "Softmax",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "SUM": "ReduceSum",
    "TRANSPOSE": "Transpose",
    "TRANSPOSE_CONV": "ConvTranspose",
}
"""The ONNX operator that plays the same part, whatever its layout and attributes."""

ENUMS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType"}
"""The attributes that hold the name of a member of one of the schema's enums."""

_SHARED_OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "Reducer": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "MaximumMinimum": "MAXIMUM MINIMUM",
    "L2Norm": "L2_NORMALIZATION",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
}


@dataclass(frozen=True, eq=False)
class TensorInfo:
    qparams: QParams | None = None
    index: int | None = None
    """The tensor's place in the file that it was read from."""
    message: Any = None
    """The schema's TensorT."""


def tensor_qparams(value: Value) -> QParams | None:
    """The value's qparams, if it is quantized. A new node that only moves data keeps its operand's."""
    while not isinstance(value.source, TensorInfo):
        if value.producer is None or Trait.MOVES_DATA not in TRAITS.get(value.producer.op, Trait.NONE):
            return None
        value = value.producer.input(0)
    return value.source.qparams


def set_qparams(value: Value, qparams: QParams | None, shape: Any = None) -> Value:
    """Make it a quantized tensor, or with None a float32 one. A constant must hold that type already."""
    dtype = np.dtype(np.float32) if qparams is None else qparams.dtype
    value.declared = Type(dtype, value.shape if shape is None else shape)
    value.source = TensorInfo(qparams, getattr(value.source, "index", None))
    value.forget_type()
    return value


def activation(node: Node) -> str:
    """The one that is fused into the node."""
    return str(node.attrs.get("fused_activation_function", "NONE"))


def subgraphs(main: Graph) -> dict[int, Graph]:
    """By their places in the file."""
    return {0: main} | {x.attrs["index"]: x.attrs["body"] for x in main.nodes if x.op == SUBGRAPH}


def graphs_run_by(main: Graph) -> list[Graph]:
    """The first subgraph and those that it calls, at any depth. Samples reach no others."""
    known, reached = subgraphs(main), [main]
    for graph in reached:
        indices = (x for node in graph.nodes for name, x in node.attrs.items() if "subgraph_index" in name)
        reached += [known[x] for x in dict.fromkeys(indices) if x in known and known[x] not in reached]
    return reached


def schema() -> Any:
    with needing_extra("tflite"):
        from ai_edge_litert import schema_py_generated

    return schema_py_generated


@cache
def members(enum: str) -> dict[int, str]:
    """The members, by number, of one of the schema's enums."""
    return {
        code: name
        for name, code in vars(getattr(schema(), enum)).items()
        if isinstance(code, int) and name[0] != "_"
    }


@cache
def options_name(op: Op) -> str | None:
    """The schema's table for the operator's attributes."""
    stem = next((x for x, ops in _SHARED_OPTIONS.items() if op.name in ops.split()), op.name.replace("_", ""))
    tables = (*members("BuiltinOptions").values(), *members("BuiltinOptions2").values())
    return next((x for x in tables if x.lower() == f"{stem.lower()}options"), None)


def attribute_name(field: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", field)


def option_values(options: Any) -> dict[str, Any]:
    """A table of the schema as attributes."""
    attrs = {attribute_name(field): value for field, value in vars(options).items()}
    return attrs | {x: members(enum).get(attrs[x], attrs[x]) for x, enum in ENUMS.items() if x in attrs}


def is_pure(node: Node) -> bool:
    plain = not TRAITS.get(node.op, Trait.NONE) & (Trait.STATEFUL | Trait.HAS_EFFECT)
    return plain and not any(x.producer and x.producer.op == OPAQUE for x in node.dependencies)


@cache
def attribute_defaults(op: Op, version: int) -> Mapping[str, Any]:
    name = options_name(op)
    return {} if name is None else option_values(getattr(schema(), f"{name}T")())


def operands_sharing_type(op: Op, version: int, index: int, count: int) -> tuple[int, ...]:
    if op.name == "SELECT_V2":
        return (1, 2) if index else ()
    is_uniform = Trait.ELEMENTWISE in TRAITS.get(op, Trait.NONE) or op.name in ("CONCATENATION", "PACK")
    return tuple(range(count)) if is_uniform else ()
