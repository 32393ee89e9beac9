"""TensorFlow's operators, which live in the domain "tf"."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphq.dialects.tf_signatures import FIXED_TYPES, QINT32, QUINT8, SIGNATURES
from graphq.dialects.traits import TRAITS, Trait, add_traits
from graphq.ir import Node, Op

__all__ = [
    "DOMAIN",
    "QINT32",
    "QUINT8",
    "READY",
    "attribute_defaults",
    "fixed_operand_type",
    "is_pure",
    "operands_sharing_type",
    "result_count",
    "traits",
]

DOMAIN = "tf"

READY = Op(DOMAIN, "Ready")
"""Stands for an input or a constant, which is no node, where a node names it as a control input."""

add_traits(
    DOMAIN,
    {
        Trait.COMMUTATIVE: """
            Add AddV2 Equal LogicalAnd LogicalOr Maximum Minimum Mul NotEqual SquaredDifference
        """,
        Trait.ELEMENTWISE: """
            Abs Add AddN AddV2 Cast Ceil CheckNumerics ClipByValue Cos Div Elu Equal Erf Exp Floor FloorDiv
            FloorMod Greater GreaterEqual Identity LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot
            LogicalOr Maximum Minimum Mul Neg NotEqual OnesLike Pow RealDiv Reciprocal Relu Relu6 Round Rsqrt
            SelectV2 Selu Sigmoid Sign Sin Snapshot Softplus Softsign Sqrt Square SquaredDifference
            StopGradient Sub Tanh ZerosLike
        """,
        Trait.MOVES_DATA: """
            BatchToSpaceND CheckNumerics DepthToSpace ExpandDims GatherV2 Identity Reshape Slice Snapshot
            SpaceToDepth Squeeze StopGradient StridedSlice Tile Transpose Unpack
        """,
        Trait.STATEFUL: """
            Enter Exit LoopCond Merge NextIteration PlaceholderWithDefault RandomStandardNormal RandomUniform
            ReadVariableOp Switch TruncatedNormal VarHandleOp VarIsInitializedOp Variable VariableV2
        """,
        Trait.HAS_EFFECT: """
            Assert InitializeTable InitializeTableV2 LookupTableImportV2 MergeV2Checkpoints NoOp Print PrintV2
            Save SaveSlices SaveV2
        """,
    },
)

_WRITES_VARIABLES = (
    "Apply",
    "Assign",
    "ResourceApply",
    "ResourceScatter",
    "ResourceSparseApply",
    "SparseApply",
)


def traits(op: Op) -> Trait:
    if op.name.startswith(_WRITES_VARIABLES):
        return Trait.STATEFUL | Trait.HAS_EFFECT
    return TRAITS.get(op, Trait.NONE)


def is_pure(node: Node) -> bool:
    """A node that waits for another is not: the wait is what puts it in a branch or a loop."""
    plain = not traits(node.op) & (Trait.STATEFUL | Trait.HAS_EFFECT)
    return plain and node.op.name in SIGNATURES and not node.controls


def attribute_defaults(op: Op, version: int) -> Mapping[str, Any]:
    return SIGNATURES[op.name].defaults if op.name in SIGNATURES else {}


def operands_sharing_type(op: Op, version: int, index: int, count: int) -> tuple[int, ...]:
    """The positions, among `count` operands, that must have the same type as the one at `index`."""
    if op.name not in SIGNATURES:
        return ()
    kinds = SIGNATURES[op.name].operand_kinds(count)
    return tuple(position for position, kind in enumerate(kinds) if [kind] == kinds[index : index + 1])


def fixed_operand_type(op: Op, index: int, count: int) -> np.dtype[Any] | None:
    """The one type that the operator takes at `index`, if there is only one."""
    kinds = SIGNATURES[op.name].operand_kinds(count) if op.name in SIGNATURES else []
    return FIXED_TYPES.get(kinds[index]) if index < len(kinds) else None


def result_count(op: Op, attrs: Mapping[str, Any]) -> int:
    return len(SIGNATURES[op.name].result_kinds(attrs)) if op.name in SIGNATURES else 1
