"""Better ranges than the bare extremes, for the quantizers that measure on every run.

All of it is arithmetic on scalars, and none of it is left in a graph that was calibrated.
"""

import numpy as np

from graphq.dialects.tf import DOMAIN
from graphq.ir import Model, Node, Value
from graphq.ir.cloning import bulk_allocation
from graphq.numerics import LOSSY
from graphq.numerics.tf_eightbit import (
    MAX_OVERSHOOT,
    MIN_QUANTIZER_WIDTH,
    MIN_WIDTH,
    QMAX,
    Range,
)
from graphq.passes.tensorflow.ranges import RECTIFIERS, is_measured, set_range, sole_reader, wanted_range
from graphq.passes.tensorflow.tensors import (
    QuantizedTensor,
    add,
    builder_at,
    constant_range,
    is_dequantized,
    stem_of,
)
from graphq.pipeline import Pass

_ROOM_FOR_FIVE_BITS = 2**19
"""A float32 has 24, so adding this many times a number rounds it to five."""


class RefineMeasuredRanges(Pass):
    """Fit each measured range to TensorFlow's kernels, and to the one that reads the quantized tensor."""

    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        quantizers, constants = [*filter(_is_as_measured, model.graph.nodes)], dict[float, Value]()
        with bulk_allocation():
            for node in quantizers:
                _Refinement(node, self.name, constants).apply()
        return bool(quantizers)


def _is_as_measured(node: Node) -> bool:
    measures = ("Min", "RequantizationRange")
    return is_measured(node) and wanted_range(node)[0].made_by(*measures, domain=DOMAIN) is not None


class _Refinement:
    def __init__(self, quantizer: Node, made_by: str, constants: dict[float, Value]) -> None:
        self._quantizer, self._constants = quantizer, constants
        self._b = builder_at(quantizer, made_by)
        self._low, self._high = wanted_range(quantizer)
        self._reads_floats = quantizer.op.name == "QuantizeV2"

    def apply(self) -> None:
        reader = sole_reader(self._quantizer)
        if reader is not None and reader.op.name in RECTIFIERS:
            ends = self._from_zero(capped=reader.op.name == "QuantizedRelu6")
        elif reader is not None and reader.op.name == "QuantizedBiasAdd":
            ends = self._within_reach_of_the_sum(reader) or self._short()
        elif self._reads_floats and is_dequantized(x := self._quantizer.input(0)):
            ends = QuantizedTensor.behind(x)[
                1:
            ]  # with their own range, the values quantize to the same integers
        else:
            ends = self._nudged()
        self._b.commit(*ends)
        set_range(self._quantizer, *ends)

    def _from_zero(self, capped: bool) -> tuple[Value, Value]:
        """Cut the range at zero for a Relu, and at six too for a Relu6, which makes the steps finer."""
        high = self._positive_high()
        top = self._op("Minimum", high, 6) if capped else high
        if not self._reads_floats:
            furthest = self._op("Minimum", self._low, self._op("Neg", high)) if capped else self._low
            top = self._op("Maximum", top, self._op("Mul", furthest, -1 / MAX_OVERSHOOT))
        return self._constant(0), top

    def _nudged(self) -> tuple[Value, Value]:
        """Make zero representable. Otherwise Requantize, and oneDNN's QuantizeV2, shift every value alike."""
        lowest = self._op("Minimum", self._low, 0) if self._reads_floats else self._low
        width = self._op("Sub", self._positive_high(), lowest)
        if self._reads_floats:
            width = self._op("Maximum", width, MIN_QUANTIZER_WIDTH)
        step = self._op("Mul", width, 1 / QMAX)
        low = self._op("Mul", self._op("Round", self._op("RealDiv", lowest, step)), step)
        return low, self._op("Add", low, width)

    def _short(self) -> tuple[Value, Value]:
        """Put zero at the middle level. The lower end gets five significant bits, about a 16th further out.

        One float32 in seven, as its largest bound, makes QuantizedBiasAdd shift every sum by several
        steps. None so short does.
        """
        reach = self._op("Minimum", self._low, self._op("Neg", self._high))
        if self._reads_floats:
            reach = self._op("Minimum", reach, -MIN_QUANTIZER_WIDTH / 2)
        padded = self._op("Mul", reach, _ROOM_FOR_FIVE_BITS + 1 + 1 / 16)
        low = self._op("Sub", padded, self._op("Mul", reach, _ROOM_FOR_FIVE_BITS))
        return low, self._op("Mul", low, -127 / 128)

    def _within_reach_of_the_sum(self, bias_add: Node) -> tuple[Value, Value] | None:
        """If the sum's range is fixed, a value further outside it than the bias reaches is cut off anyway."""
        after, bias = sole_reader(bias_add), constant_range(bias_add.input(4), bias_add.input(5))
        if after is None or after.op.name != "Requantize" or bias is None:
            return None
        if (total := constant_range(*wanted_range(after))) is None:
            return None
        low, high = Range.aligned(float(total.low - bias.high), float(total.high - bias.low))
        return self._constant(float(low)), self._constant(float(high))

    def _positive_high(self) -> Value:
        """An empty range fails a product, and a negative end fails a quantizer that starts at zero."""
        return self._op("Maximum", self._high, MIN_WIDTH)

    def _op(self, name: str, *operands: Value | float) -> Value:
        values = (x if isinstance(x, Value) else self._constant(x) for x in operands)
        return add(self._b, f"{stem_of(self._quantizer)}_range_{name.lower()}", name, *values).output

    def _constant(self, number: float) -> Value:
        if number not in self._constants:
            self._constants[number] = self._b.graph.constant(np.float32(number), "eightbit_range_constant")
        return self._constants[number]
