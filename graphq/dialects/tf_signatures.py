"""The types that TensorFlow's operators take and give, and their attributes' defaults.

A GraphDef repeats its operands' types in attributes such as `T`, and their number in `N`. With
these signatures the IR leaves them out, and the writer puts them back.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


def marked(dtype: type, name: str) -> np.dtype[Any]:
    """One of TensorFlow's own types. It computes and compares as the NumPy type that stores it."""
    return np.dtype(dtype, metadata={"tf": name})


QUINT8 = marked(np.uint8, "quint8")
QINT32 = marked(np.int32, "qint32")

FIXED_TYPES: Mapping[str, np.dtype[Any]] = {
    "float": np.dtype(np.float32),
    "int32": np.dtype(np.int32),
    "bool": np.dtype(np.bool_),
    "string": np.dtype(object),
    "resource": marked(object, "resource"),
}


@dataclass(frozen=True)
class Signature:
    """An operator's operands and results.

    Each kind is a fixed type or the attribute that holds one. `N*T` stands for N of the kind T.
    """

    operands: tuple[str, ...]
    results: tuple[str, ...]
    defaults: Mapping[str, Any]

    @cached_property
    def implied(self) -> frozenset[str]:
        """The attributes that follow from the operands."""
        return frozenset(name for kind in self.operands for name in kind.split("*")) - FIXED_TYPES.keys()

    def repeats(self, operand_count: int) -> dict[str, int]:
        """The attribute that counts operands, if there is one, with its value."""
        starred = [kind.partition("*")[0] for kind in self.operands if "*" in kind]
        single = len(self.operands) - len(starred)
        return {name: (operand_count - single) // len(starred) for name in starred}

    def operand_kinds(self, count: int) -> list[str]:
        return _spelled_out(self.operands, self.repeats(count))

    def result_kinds(self, attrs: Mapping[str, Any]) -> list[str]:
        return _spelled_out(self.results, attrs)


def _spelled_out(kinds: tuple[str, ...], counts: Mapping[str, Any]) -> list[str]:
    spelled = []
    for kind in kinds:
        counter, _, name = kind.rpartition("*")
        spelled += [name] * (counts.get(counter, 1) if counter else 1)
    return spelled


SIGNATURES: dict[str, Signature] = {}


def _declare(names: str, types: str, **defaults: Any) -> None:
    operands, results = (tuple(side.split()) for side in types.split("->"))
    SIGNATURES.update(dict.fromkeys(names.split(), Signature(operands, results, defaults)))


_FLOAT, _INT32 = FIXED_TYPES["float"], FIXED_TYPES["int32"]
_NHWC: dict[str, Any] = {"data_format": "NHWC"}
_WINDOW: dict[str, Any] = {"dilations": [1, 1, 1, 1], "explicit_paddings": [], **_NHWC}
_GRADIENT: dict[str, Any] = {"grad_a": False, "grad_b": False}
_PRODUCT: dict[str, Any] = {"transpose_a": False, "transpose_b": False}
_BATCH_NORM: dict[str, Any] = {"epsilon": 1e-4, "exponential_avg_factor": 1.0, "is_training": True, **_NHWC}
_FAKE_QUANT_ATTRS: dict[str, Any] = {"num_bits": 8, "narrow_range": False}
_CODING: dict[str, Any] = {"mode": "MIN_COMBINED", "narrow_range": False, "axis": -1}
_VARIABLE: dict[str, Any] = {"container": "", "shared_name": ""}

# Element by element
_declare("Abs Ceil Cos Elu Erf Exp Floor Log Log1p Neg Reciprocal Relu Relu6 Round Rsqrt Selu", "T -> T")
_declare("Sigmoid Sign Sin Softplus Softsign Sqrt Square Tanh OnesLike ZerosLike", "T -> T")
_declare("CheckNumerics Identity Snapshot StopGradient", "T -> T")
_declare("LeakyRelu", "T -> T", alpha=0.2)
_declare("Add AddV2 Div FloorDiv FloorMod Maximum Minimum Mul Pow RealDiv SquaredDifference Sub", "T T -> T")
_declare("AddN", "N*T -> T")
_declare("ClipByValue", "T T T -> T")
_declare("Greater GreaterEqual Less LessEqual", "T T -> bool")
_declare("Equal NotEqual", "T T -> bool", incompatible_shape_error=True)
_declare("LogicalAnd LogicalOr", "bool bool -> bool")
_declare("LogicalNot", "bool -> bool")
_declare("Select SelectV2", "bool T T -> T")
_declare("Cast", "SrcT -> DstT", Truncate=False)

# Layers
_declare("MatMul", "T T -> T", **_PRODUCT, **_GRADIENT)
_declare("BatchMatMul BatchMatMulV2", "T T -> T", adj_x=False, adj_y=False, grad_x=False, grad_y=False)
_declare("Conv2D", "T T -> T", use_cudnn_on_gpu=True, **_WINDOW)
_declare("DepthwiseConv2dNative", "T T -> T", **_WINDOW)
_declare("BiasAdd", "T T -> T", **_NHWC)
_declare("MaxPool", "T -> T", explicit_paddings=[], **_NHWC)
_declare("AvgPool", "T -> T", **_NHWC)
_declare("Softmax LogSoftmax", "T -> T")
_declare("BatchNormWithGlobalNormalization", "T T T T T -> T")
_declare("FusedBatchNorm", "T T T T T -> T T T T T", **_BATCH_NORM)
_declare("FusedBatchNormV2", "T U U U U -> T U U U U", **_BATCH_NORM)
_declare("FusedBatchNormV3", "T U U U U -> T U U U U U", **_BATCH_NORM)
_declare("Max Mean Min Prod Sum", "T Tidx -> T", keep_dims=False)
_declare("ArgMax ArgMin", "T Tidx -> output_type", output_type=np.dtype(np.int64))

# Shapes and copies
_declare("Const", "-> dtype")
_declare("PlaceholderWithDefault", "dtype -> dtype")
_declare("Shape Size", "T -> out_type", out_type=_INT32)
_declare("Rank", "T -> int32")
_declare("Fill", "index_type T -> T")
_declare("Range", "Tidx Tidx Tidx -> Tidx")
_declare("Reshape", "T Tshape -> T")
_declare("ExpandDims", "T Tdim -> T")
_declare("Squeeze", "T -> T", squeeze_dims=[])
_declare("Transpose", "T Tperm -> T")
_declare("Tile", "T Tmultiples -> T")
_declare("Pad", "T Tpaddings -> T")
_declare("Concat", "int32 N*T -> T")
_declare("ConcatV2", "N*T Tidx -> T")
_declare("Pack", "N*T -> T", axis=0)
_declare("Unpack", "T -> num*T", axis=0)
_declare("Split", "int32 T -> num_split*T")
_declare("SplitV", "T Tlen int32 -> num_split*T")
_declare("Slice", "T Index Index -> T")
_declare(
    "StridedSlice",
    "T Index Index Index -> T",
    **dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0),
)
_declare("GatherV2", "Tparams Tindices Taxis -> Tparams", batch_dims=0)
_declare("SpaceToBatchND", "T Tblock_shape Tpaddings -> T")
_declare("BatchToSpaceND", "T Tblock_shape Tcrops -> T")
_declare("DepthToSpace SpaceToDepth", "T -> T", **_NHWC)

# Eight bits
_declare("FakeQuantWithMinMaxArgs", "float -> float", min=-6.0, max=6.0, **_FAKE_QUANT_ATTRS)
_declare(
    "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
    "float float float -> float",
    **_FAKE_QUANT_ATTRS,
)
_declare(
    "Quantize QuantizeV2",
    "float float float -> T float float",
    round_mode="HALF_AWAY_FROM_ZERO",
    ensure_minimum_range=0.01,
    **_CODING,
)
_declare("Dequantize", "T float float -> dtype", dtype=_FLOAT, **_CODING)
_declare("RequantizationRange", "Tinput float float -> float float")
_declare("Requantize", "Tinput float float float float -> out_type float float")
_declare(
    "QuantizedMatMul",
    "T1 T2 float float float float -> Toutput float float",
    Toutput=QINT32,
    Tactivation=QUINT8,
    **_PRODUCT,
)
_declare(
    "QuantizedConv2D",
    "Tinput Tfilter float float float float -> out_type float float",
    out_type=QINT32,
    dilations=[1, 1, 1, 1],
)
_declare("QuantizedBiasAdd", "T1 T2 float float float float -> out_type float float")
_declare("QuantizedBatchNormWithGlobalNormalization", "Tinput float float " * 5 + "-> out_type float float")
_declare("QuantizedRelu QuantizedRelu6", "Tinput float float -> out_type float float", out_type=QUINT8)
_declare("QuantizedAvgPool QuantizedMaxPool", "T float float -> T float float")
_declare("QuantizedReshape", "T Tshape float float -> T float float")
_declare("QuantizedConcat", "int32 N*T N*float N*float -> T float float")

# Variables, randomness and control flow
_declare("Variable VariableV2", "-> dtype", **_VARIABLE)
_declare("VarHandleOp", "-> resource", debug_name="", allowed_devices=[], **_VARIABLE)
_declare("ReadVariableOp", "resource -> dtype")
_declare("VarIsInitializedOp", "resource -> bool")
_declare("Assign", "T T -> T", validate_shape=True, use_locking=True)
_declare("AssignAdd AssignSub", "T T -> T", use_locking=False)
_declare("AssignVariableOp", "resource dtype ->", validate_shape=False)
_declare("AssignAddVariableOp AssignSubVariableOp", "resource dtype ->")
_declare("RandomStandardNormal RandomUniform TruncatedNormal", "T -> dtype", seed=0, seed2=0)
_declare("NoOp", "->")
_declare("Switch", "T bool -> T T")
_declare("Merge", "N*T -> T int32")
_declare("Enter", "T -> T", is_constant=False, parallel_iterations=10)
_declare("Exit NextIteration", "T -> T")
_declare("LoopCond", "bool -> bool")
