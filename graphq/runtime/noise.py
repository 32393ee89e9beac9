"""How far a model's own outputs move when its arithmetic is disturbed by a permitted error.

No fixed tolerance suits every model: sums cancel, a Floor or a quantizer turns the last bit into a
whole step, and a deep network amplifies. So the tolerance is measured, by Monte Carlo arithmetic.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.masks import is_mask
from graphq.dialects.qdq import DEQUANTIZE, QUANTIZE, qparams_of
from graphq.ir import Array, Model, Node, Op, Type, Value
from graphq.ir.types import is_float
from graphq.numerics import integer_range
from graphq.runtime.session import CannotRun, Feed, Session, open_session

_TRIALS = 24
_ULPS = 4
_SIGNS = np.array([-1, -0.5, 0.5, 1])
_MAX_NOISE_ELEMENTS = 1 << 20
"""Shared among a model's values. One that is larger than its share is disturbed as a whole."""
_MIN_SHARE = 1 << 12

_SUMS_AND_PRODUCTS = {
    "Add", "AddN", "AddV2", "BatchNormalization", "BiasAdd", "Conv", "Conv2D", "ConvTranspose", "Div",
    "Gemm", "MatMul", "Mean", "Mul", "RealDiv", "Sub", "Sum",
}  # fmt: skip
"""Their constants may be folded and rounded anew. Other constants, such as exponents, mean what they say."""

_NEVER_ROUND = {
    "Abs", "Cast", "Ceil", "Clip", "Concat", "Constant", "Floor", "Max", "Min", "Neg", "Relu", "Round",
    "Sign", "Where",
}  # fmt: skip

APPROXIMATED = {
    "Celu", "Cos", "Elu", "Erf", "Gelu", "Log", "Mish", "Selu", "Sigmoid", "Sin", "Softplus", "Swish",
    "Tanh",
}  # fmt: skip
"""Runtimes compute these to an absolute error, however small the result."""

_KEEP_WHOLE = {"Add", "AddV2", "ConstantOfShape", "Mul", "Sub", "Trilu"}


def precision(dtype: np.dtype[Any]) -> float:
    """The relative size of one rounding. Attributes are float32, so float64 is held to no more."""
    return max(float(ml_dtypes.finfo(dtype).eps), float(np.finfo(np.float32).eps))


class NoisyModel:
    """A copy whose float arithmetic is off by a few roundings, and whose quantizers by up to `steps`.

    With `absolute`, each result is also off by what underflow, or a kernel's approximation, may lose.
    """

    def __init__(self, model: Model, steps: float, *, absolute: bool = False) -> None:
        self._model = model.copy()
        self._domain = {"onnx": "", "graphdef": "tf", "tflite": "tfl"}[model.format]
        self._noises: list[tuple[Value, float, float]] = []
        # A TensorFlow Lite subgraph cannot read the noise, which is an input of the model.
        nodes = self._model.graph.nodes if model.format == "tflite" else self._model.graph.all_nodes()
        masks = _masks(self._model)
        inexact = (node for node in nodes if masks.isdisjoint(node.outputs))
        rounded = dict.fromkeys(x for node in inexact for x in _rounded_by(node) if x not in masks)
        self._share = max(_MAX_NOISE_ELEMENTS // max(len(rounded), 1), _MIN_SHARE)
        for node in nodes if steps else ():
            self._add_steps(node, steps)
        for value in rounded:
            assert value.dtype is not None
            self._disturb(value, "Mul", 1, _ULPS * precision(value.dtype))
            if absolute and value.producer is not None and _rounded_by(value.producer):
                lost = _absolute_error(value.producer, value.dtype)
                self._disturb(value, "Add", lost, lost)

    def runs(self, feed: Feed) -> Iterator[dict[str, Array]]:
        """The outputs under one draw of the noise after another."""
        random = np.random.default_rng(0)
        if (session := self._session) is None:
            return
        for _ in range(_TRIALS):
            noises = {}
            for value, centre, size in self._noises:
                signs = _SIGNS[random.integers(len(_SIGNS), size=value.shape)]  # type: ignore[arg-type]
                noises[value.name] = np.asarray(centre + size * signs, value.dtype)
            try:
                yield session.run({**feed, **noises})
            except CannotRun:  # the noise reached a shape that is computed in floats
                continue

    @cached_property
    def _session(self) -> Session | None:
        try:
            return open_session(self._model, optimize=False, threads=1)
        except CannotRun:
            return None

    def _add_steps(self, node: Node, steps: float) -> None:
        qparams = qparams_of(node) if node.op in (QUANTIZE, DEQUANTIZE) else None
        if qparams is not None and integer_range(qparams.dtype)[1] < 1 << 16 and node.input(0).const is None:
            real = node.input(0) if node.op == QUANTIZE else node.output
            if is_float(real.dtype):
                self._disturb(real, "Add", 0, steps * float(np.abs(qparams.scale).max()))

    def _disturb(self, value: Value, operation: str, centre: float, size: float) -> None:
        shape = value.shape or ()
        sizes = [dim for dim in shape if isinstance(dim, int)]
        by_element = len(sizes) == len(shape) and math.prod(sizes) <= self._share
        main = self._model.graph
        noise = main.add_input(
            main.context.fresh_name("noise"), Type(value.dtype, shape if by_element else ())
        )
        operation = operation.upper() if self._domain == "tfl" else operation
        node = value.graph.add(Op(self._domain, operation), [value, noise])
        node.output.declared = Type(value.dtype, value.shape)
        value.graph.replace(value, node.output, sparing=[node])
        self._noises.append((noise, centre, size))


def _absolute_error(node: Node, dtype: np.dtype[Any]) -> float:
    """Kernels flush what is subnormal in float32, in which they also compute narrower types."""
    single, own = np.finfo(np.float32), ml_dtypes.finfo(dtype)
    kernel = single.eps if node.op.name in APPROXIMATED else single.tiny
    return max(float(kernel), float(own.smallest_subnormal))


def _masks(model: Model) -> set[Value]:
    """The floats that are made of integers, masks and constants alone, and so are exact.

    Noise must spare them: in (1 - mask) * -1e38, the least error in the mask ruins everything.
    """
    masks = {value for value in model.graph.inputs if is_float(value.dtype) and is_mask(value)}
    for node in model.graph.all_nodes():
        if node.op.name in _NEVER_ROUND | _KEEP_WHOLE or has_trait(node.op, Trait.MOVES_DATA):
            variables = [x for x in node.dependencies if x.const is None]
            is_lookup = node.op.name.startswith("Gather") and node.input(0).const is not None
            if not is_lookup and all(x in masks or not is_float(x.dtype) for x in variables):
                masks.update(node.outputs if variables or node.op.name not in _KEEP_WHOLE else ())
    return masks


def _rounded_by(node: Node) -> list[Value]:
    """The floats around a node that an equivalent computation might round differently."""
    if node.op.name in _NEVER_ROUND or node.subgraphs or has_trait(node.op, Trait.MOVES_DATA):
        return []
    operands = node.inputs if node.op.name in _SUMS_AND_PRODUCTS else node.inputs[:1]
    return [value for value in (*operands, *node.outputs) if value and value.name and is_float(value.dtype)]
