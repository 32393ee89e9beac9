"""Computing constants from constants. Only the body of a declared operator needs ONNX Runtime."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx
from numpy.typing import DTypeLike

from graphq.dialects import Trait, has_trait, is_pure
from graphq.dialects.declared import Declaration, declaration_of
from graphq.formats.onnx.inference.signatures import operand_types
from graphq.formats.onnx.writer import encode_attributes
from graphq.ir import Array, LazyTensor, Model, Node, Tensor
from graphq.runtime.kernels import run_kernel
from graphq.runtime.session import open_session

_ALSO_FOLDED = frozenset(
    """ArgMax ArgMin CastLike Concat ConstantOfShape CumSum Einsum EyeLike Gemm MatMul Range ReduceL1 ReduceL2
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare ScatterND Trilu""".split()  # noqa: SIM905
)
"""Beside elementwise and data-movement operators. For others, onnx.reference is slow or ignores the opset."""

_DEFERRED = (
    "Add",
    "Cast",
    "Concat",
    "Div",
    "Flatten",
    "Mul",
    "Reshape",
    "Squeeze",
    "Sub",
    "Transpose",
    "Unsqueeze",
)
"""These cannot fail once their result's type is known, so on a weight they can wait until it is written."""

_MAX_SIZE_COMPUTED_AT_ONCE = 1 << 14
_MAX_DEFERRED_STEPS = 8


class _Derived(LazyTensor):
    __slots__ = ("steps",)
    steps: int


def derive(
    dtype: DTypeLike, shape: tuple[int, ...], compute: Callable[..., Array], *sources: Tensor
) -> Tensor:
    """`compute(*arrays)` as a constant of this type. A large one is computed whenever it is read."""

    def produce() -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(compute(*(source.numpy() for source in sources)), dtype).reshape(shape)

    steps = 1 + sum(source.steps for source in sources if isinstance(source, _Derived))
    if math.prod(shape) <= _MAX_SIZE_COMPUTED_AT_ONCE or steps > _MAX_DEFERRED_STEPS:
        return Tensor(produce())
    tensor = _Derived(dtype, shape, produce)
    tensor.steps = steps
    return tensor


def can_evaluate(node: Node) -> bool:
    """Whether the operator is one that is folded, and all its operands are constants."""
    return _is_folded(node) and all(value is None or value.const is not None for value in node.inputs)


def compute(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """The node's results for these operands. There are none if the operator is not folded, or fails."""
    try:
        return _runner(node)(arrays) if _is_folded(node) else []
    except Exception:  # onnx.reference raises all kinds
        return []


def _is_folded(node: Node) -> bool:
    if declaration_of(node):
        return is_pure(node) and all(value is None or value.const is not None for value in node.inputs)
    if node.op.domain or "broadcast" in node.attrs:  # before opset 7, broadcasting was not NumPy's
        return False
    return (
        node.op.name in _ALSO_FOLDED
        or has_trait(node.op, Trait.ELEMENTWISE)
        or has_trait(node.op, Trait.MOVES_DATA)
    )


def result_bytes(node: Node) -> int | None:
    """The size of all the results, if their types tell it."""
    size = 0
    for dtype, shape, _ in (value.type for value in node.outputs):
        dims = [dim for dim in shape or () if isinstance(dim, int)]
        if dtype is None or dtype.hasobject or shape is None or len(dims) < len(shape):
            return None
        size += math.prod(dims) * dtype.itemsize
    return size


def evaluate(node: Node) -> list[Tensor] | None:
    """The results of a node that passes `can_evaluate` and has `result_bytes`. None if it fails."""
    if declaration := declaration_of(node):
        return _evaluate_declared(declaration, node)
    sources = [value.const for value in node.inputs if value and value.const]
    run = _runner(node)
    try:
        if node.is_op(*_DEFERRED) and node.output.dtype in (np.float16, np.float32, np.float64):
            shape = tuple(int(dim or 0) for dim in node.output.shape or ())
            return [derive(node.output.dtype, shape, lambda *arrays: run(arrays)[0], *sources)]
        with np.errstate(all="ignore"):
            results = [Tensor(array) for array in run([source.numpy() for source in sources])]
    except Exception:  # whatever the cause, the node stays for the runtime to execute or refuse
        return None
    as_inferred = [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in node.outputs]
    return results if as_inferred else None


def _runner(node: Node) -> Callable[[Sequence[Array]], list[Array]]:
    proto = onnx.NodeProto(
        op_type=node.op.name,
        input=[f"x{index}" if value else "" for index, value in enumerate(node.inputs)],
        output=[f"y{index}" for index in range(len(node.outputs))],
        attribute=encode_attributes(node),
    )
    return partial(_run, proto, node.graph.context.opsets.get("", 1))


def _evaluate_declared(declaration: Declaration, node: Node) -> list[Tensor] | None:
    try:
        if declaration.body is None:
            arrays = run_kernel(
                declaration, node, [value.numpy() if value else None for value in node.inputs]
            )
            return list(map(Tensor, arrays))
        body = declaration.body(node, operand_types(node))
        body.inputs = ()  # they are constants
        return list(map(Tensor, open_session(Model(body), optimize=False, threads=1).run({}).values()))
    except Exception:  # as for a standard operator
        return None


def _run(proto: onnx.NodeProto, opset: int, arrays: Sequence[Array]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models need no arithmetic

    feed = dict(zip(filter(None, proto.input), arrays, strict=True))
    return list(ReferenceEvaluator(proto, opsets={"": opset}).run(None, feed))  # type: ignore[arg-type]
