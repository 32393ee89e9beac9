"""Ranges that an eight-bit graph measures on every run become constants, chosen on samples."""

from dataclasses import dataclass

from graphq.calibrate.collection import collect_statistics
from graphq.calibrate.ranges import choose_range
from graphq.dialects.tf import DOMAIN
from graphq.formats.samples import SampleSource
from graphq.ir import Model, Node, Op, Value
from graphq.numerics import LOSSY
from graphq.numerics.tf_eightbit import MAX_OVERSHOOT, MIN_QUANTIZER_WIDTH, Range
from graphq.passes.tensorflow.measuring import RefineMeasuredRanges
from graphq.passes.tensorflow.ranges import RECTIFIERS, is_measured, set_range, sole_reader
from graphq.passes.tensorflow.tensors import MIN_FIRST
from graphq.pipeline import Pass
from graphq.runtime.samples import read_samples
from graphq.runtime.taps import open_taps
from graphq.runtime.tf.feeding import starting_at


@dataclass
class FreezeRanges(Pass):
    """A quantizer that the samples do not reach goes on measuring."""

    data: SampleSource
    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        graph = model.graph
        ranges = self._choose(starting_at(model, self.data)) if any(map(is_measured, graph.nodes)) else {}
        for node in graph.nodes:
            if node.name in ranges:
                low, high = ranges[node.name]
                ends = graph.constant(low, f"{node.name}_min"), graph.constant(high, f"{node.name}_max")
                set_range(node, *ends)
        return bool(ranges)

    def _choose(self, watched: Model) -> dict[str, Range]:
        taps = {node: _unrounded(node) for node in watched.graph.nodes if is_measured(node)}
        needed = {node: _rectified(node, value) for node, value in taps.items()}
        names = dict.fromkeys(value.name for value in (*taps.values(), *needed.values()))
        if not names:
            return {}
        RefineMeasuredRanges().apply(watched)  # bare extremes fail on a layer that is all zero or negative
        open_taps(watched, names)  # an operator that cannot run explains more than samples that do not fit
        statistics = collect_statistics(watched, read_samples(self.data, watched), names)
        ranges = {}
        for node, value in taps.items():
            if not (seen := statistics[value.name]).empty:
                low, high = choose_range(statistics[needed[node].name], "minmax")
                min_width = max(-seen.low, seen.high) / MAX_OVERSHOOT
                if node.op.name == "QuantizeV2":
                    min_width = max(min_width, MIN_QUANTIZER_WIDTH)
                ranges[node.name] = Range.aligned(low, max(high, min(low, 0) + min_width))
        return ranges


def _unrounded(quantizer: Node) -> Value:
    if quantizer.op.name == "QuantizeV2":
        # Not the operand itself: nobody is advised to feed a tensor that is also being fetched.
        return quantizer.graph.add(Op(DOMAIN, "Identity"), quantizer.inputs[:1]).output
    return quantizer.graph.add(Op(DOMAIN, "Dequantize"), quantizer.inputs[:3], {"mode": MIN_FIRST}).output


def _rectified(quantizer: Node, value: Value) -> Value:
    """Only the values that get through a Relu need to be in the range."""
    reader = sole_reader(quantizer)
    if reader is None or not reader.is_op(*RECTIFIERS, domain=DOMAIN):
        return value
    return value.graph.add(Op(DOMAIN, reader.op.name.removeprefix("Quantized")), [value]).output
