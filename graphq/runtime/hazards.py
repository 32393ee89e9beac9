"""What a feed runs into inside a model: an overflow, or a value on which ONNX leaves an operator open."""

from collections.abc import Callable, Sequence
from enum import Flag, auto
from functools import cached_property, reduce

import numpy as np
import onnx

from graphq.dialects import Trait, has_trait
from graphq.ir import Array, Model, Node, Port
from graphq.ir.types import is_float
from graphq.numerics import integer_range
from graphq.runtime.declared import open_declared
from graphq.runtime.quirks import rounding_every_half
from graphq.runtime.session import CannotRun, Feed, Session, open_session


class Hazard(Flag):
    OVERFLOW = auto()
    WRAP_AROUND = auto()
    UNDEFINED = auto()
    """Such as NaN in an operator that runtimes disagree on, or a float cast to too small an integer."""


_DEFINED_ON_NAN = {
    "Abs", "Add", "AddV2", "And", "Cast", "Ceil", "Concat", "Constant", "ConstantOfShape", "Div", "Equal",
    "Exp", "Floor", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Log", "Mul", "Neg",
    "Not", "Or", "Pow", "RealDiv", "Reciprocal", "ReduceMean", "ReduceSum", "Round", "Shape", "Size", "Sqrt",
    "Sub", "Sum", "Where", "Xor",
}  # fmt: skip
"""IEEE 754 settles what these make of NaN. For Max, Relu or a quantizer, runtimes differ."""

_HAVE_POLES = {"Div", "Log", "Mod", "Pow", "RealDiv", "Reciprocal", "Rsqrt"}
HAVE_A_DOMAIN = {*_HAVE_POLES, "Acos", "Acosh", "Asin", "Atanh", "ReduceLogSum", "Sqrt"}

_IN_REAL_NUMBERS: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Cast": np.positive,
    "CumSum": lambda x, *_: np.abs(x).sum() * np.sign(x),
    "MatMul": np.matmul,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "ReduceProd": lambda x, *_: np.maximum(np.abs(x), 1).prod() * np.sign(x),
    "ReduceSum": lambda x, *_: np.abs(x).sum() * np.sign(x),
    "Sub": np.subtract,
}
"""For the integer operators that can wrap around: their results in floats, or a bound on them."""


def is_defined_on_nan(node: Node) -> bool:
    return node.op.name in _DEFINED_ON_NAN or has_trait(node.op, Trait.MOVES_DATA)


class Hazards:
    """Runs a model with every value of its main graph as an output."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def met_on(self, feed: Feed) -> Hazard:
        found = Hazard(0)
        try:
            arrays = {**feed, **self._session.run(feed)}
        except CannotRun:
            return found
        for node in self._model.graph.nodes:
            given = (arrays.get(x.name) if x.const is None else x.numpy() for x in node.inputs if x)
            operands = [x for x in given if _is_number(x)]
            if operands and _is_number(result := arrays.get(node.output.name)):
                with np.errstate(all="ignore"):
                    found |= _hazards(node, operands, np.asarray(result))  # type: ignore[arg-type]
        return found

    @cached_property
    def _session(self) -> Session:
        model = self._model.copy()
        results = [x for node in model.graph.nodes for x in node.outputs if x.name]
        untyped = onnx.ValueInfoProto() if model.format == "onnx" else None
        model.graph.set_outputs(results, [Port(x.name, source=untyped) for x in results])
        model = rounding_every_half(model)
        try:
            return open_session(model, optimize=False, threads=1)
        except CannotRun:
            from graphq.runtime.reference import ReferenceSession

            return open_declared(model, ReferenceSession)


def _is_number(array: object) -> bool:
    return isinstance(array, np.ndarray | np.generic) and not array.dtype.hasobject


def _hazards(node: Node, operands: Sequence[Array], result: Array) -> Hazard:
    floats = [x for x in operands if is_float(x.dtype)]
    if not is_defined_on_nan(node) and any(np.isnan(x).any() for x in floats):
        return Hazard.UNDEFINED
    if _is_larger_than_its_input(node, operands[0]):
        return Hazard.UNDEFINED
    if is_float(result.dtype):
        return Hazard.OVERFLOW if _overflows(node, floats or operands, result) else Hazard(0)
    if (
        result.dtype.kind not in "iu"
        or (exact := _IN_REAL_NUMBERS.get(node.op.name.replace("Like", ""))) is None
    ):
        return Hazard(0)
    read = operands[:1] if node.op.name == "CastLike" else operands
    real, (least, greatest) = exact(*(x.astype(float) for x in read)), integer_range(result.dtype)
    if ((real > least - 1) & (real < greatest + 1)).all():
        return Hazard(0)
    return Hazard.UNDEFINED if floats else Hazard.WRAP_AROUND


def _is_larger_than_its_input(pool: Node, x: Array) -> bool:
    """Whether the node has such a window. ONNX Runtime then gives no element, or one of its own choice."""
    if "kernel_shape" not in pool.attrs or pool.attrs.get("auto_pad", "").startswith("SAME"):
        return False
    window = (np.array(pool.attrs["kernel_shape"]) - 1) * pool.attrs.get("dilations", 1) + 1
    padding = np.reshape(pool.attrs.get("pads", (0, 0)), (2, -1)).sum(axis=0)
    return bool((window > padding + x.shape[2:]).any())


def _overflows(node: Node, operands: Sequence[Array], result: Array) -> bool:
    """Whether finite operands gave a result that is not, other than at a pole or outside the domain."""
    lost = np.isinf(result) if node.op.name in HAVE_A_DOMAIN else ~np.isfinite(result)
    if not lost.any():
        return False
    ordinary = [np.isfinite(x) & ((x != 0) | (node.op.name not in _HAVE_POLES)) for x in operands]
    if has_trait(node.op, Trait.ELEMENTWISE):
        return bool(reduce(np.logical_and, ordinary, lost).any())
    return all(x.all() for x in ordinary)
