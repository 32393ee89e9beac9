"""The whole job for a frozen TensorFlow graph."""

from collections.abc import Sequence

import numpy as np

from graphq.dialects.tf import DOMAIN, QUINT8
from graphq.errors import InputError
from graphq.evaluate import Evaluator, Floor, split_samples
from graphq.formats.graphdef import feed_at
from graphq.formats.samples import SampleSource
from graphq.ir import Model, Op, Type, Value
from graphq.ir.types import is_float
from graphq.numerics.tf_eightbit import Range
from graphq.passes.tensorflow import eightbit, eightbit_weights, weights_rounded
from graphq.passes.tensorflow.cleanup import RequireFrozen
from graphq.passes.tensorflow.coverage import has_kernel, skip_reason
from graphq.passes.tensorflow.ranges import checked_range, is_measured
from graphq.pipeline import run_pass
from graphq.quantizer.check import check
from graphq.quantizer.report import Report, Result
from graphq.rewrite import Builder
from graphq.runtime import CannotRun, Feed
from graphq.runtime.samples import read_samples
from graphq.runtime.tf import fed_by, fed_tensors

MODES = ("eightbit", "weights", "weights_rounded")

_LAYERS = ("BatchMatMul", "BatchMatMulV2", "Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "MatMul")


def quantize_graphdef(
    original: Model,
    data: SampleSource | None,
    floor: Floor,
    *,
    mode: str | None = None,
    input_range: tuple[float, float] | None = None,
    fallback_range: tuple[float, float] | None = None,
) -> Result:
    """A rewritten and checked copy. Samples may be of inner tensors, and then the check starts from those."""
    mode = mode or MODES[0]
    if mode not in MODES:
        raise InputError(f"the modes for a GraphDef are {', '.join(MODES)}, not {mode!r}")
    if mode != "eightbit" and (input_range or fallback_range):
        raise InputError(f"input and fallback ranges belong to the eightbit mode, not to {mode}")
    RequireFrozen().apply(original)
    result = Result(original.copy(), Report(mode))
    evaluator, samples = Evaluator(original, (), floor), data
    held_out = True
    try:
        if data is not None:
            fed = _FedEvaluator(original, data, floor, input_range, calibrates=mode == "eightbit")
            evaluator, samples, held_out = fed, fed.calibration(), fed.is_held_out
    except CannotRun as error:
        if input_range:
            raise
        # Calibration may still work, if the operator comes after the last layer.
        evaluator.skip_reason, evaluator.has_samples = str(error), True
    if mode == "eightbit":
        _keep_fetchable([] if data is None else fed_tensors(result.model, data))
        run_pass(eightbit(samples, input_range, fallback_range), result.model)
        _describe_kernels(result, calibrated=data is not None)
    else:
        run_pass(eightbit_weights() if mode == "weights" else weights_rounded(), result.model)
        _describe_weights(result, original)
    check(result, original, evaluator, held_out=held_out)
    return result


class _FedEvaluator(Evaluator):
    """Runs both graphs from the tensors that the samples name, and on floats."""

    def __init__(
        self,
        original: Model,
        data: SampleSource,
        floor: Floor,
        input_range: tuple[float, float] | None,
        *,
        calibrates: bool,
    ) -> None:
        reference = fed_by(original, data)
        split = split_samples(read_samples(data, reference), calibrates=calibrates)
        self._calibration, self.is_held_out = split.calibration, split.is_held_out or not calibrates
        self._inner = [value.name for value in fed_tensors(original, data)]
        self._range = input_range and checked_range("input range", input_range)
        self._uint8 = [x.name for x in original.graph.inputs if input_range and x.dtype == np.float32]
        super().__init__(reference, split.confirmation, floor)

    def calibration(self) -> Sequence[Feed]:
        """The samples to calibrate on, as the rewritten graph takes them."""
        return [
            {
                name: self._range.quantize(x, "MIN_COMBINED") if self._range and name in self._uint8 else x
                for name, x in feed.items()
            }
            for feed in self._calibration
        ]

    def runnable(self, model: Model) -> Model:
        runnable = model.copy()
        feed_at(runnable, self._inner)
        for value in runnable.graph.inputs:
            if self._range and value.name in self._uint8:
                _take_floats(value, self._range)
        return runnable


def _take_floats(quantized: Value, span: Range) -> None:
    graph = quantized.graph
    shifted = graph.add(Op(DOMAIN, "Sub"), [quantized, graph.constant(span.low)])
    ends = graph.constant(np.float32(0)), graph.constant(span.high - span.low)
    attrs = {"T": QUINT8, "ensure_minimum_range": 0.0}
    quantizer = graph.add(Op(DOMAIN, "QuantizeV2"), [shifted.output, *ends], attrs, outputs=3)
    graph.replace(quantized, quantizer.output, sparing=[shifted])
    quantized.declared = Type(np.dtype(np.float32), quantized.shape)
    quantized.forget_type()


def _keep_fetchable(fed: Sequence[Value]) -> None:
    """The name of a kernel's result or of an Identity may vanish. That of a StopGradient stays."""
    for value in fed:
        node = value.producer
        if node is not None and (has_kernel(node) or node.op.name in ("CheckNumerics", "Identity")):
            b = Builder(node, "keep-fetchable")
            b.replace([value], [b[DOMAIN].StopGradient(value)])


def _describe_kernels(result: Result, *, calibrated: bool) -> None:
    report, nodes = result.report, result.model.graph.nodes
    for node in nodes:
        if node.origin and node.op.name.startswith("Quantized"):
            report.layers[node.origin.root] = (node.op.name,)
        elif (
            not node.origin and (has_kernel(node) or node.op.name in _LAYERS) and is_float(node.output.dtype)
        ):
            report.float_layers[node.name] = skip_reason(node) or "its operands cannot be quantized"
    if measured := sum(map(is_measured, nodes)):
        remedy = "the samples do not reach them" if calibrated else "give data to fix them"
        report.notes.append(f"Ranges measured on every run: {measured}; {remedy}.")


def _describe_weights(result: Result, original: Model) -> None:
    after = result.model.values()
    done = "8-bit integers" if result.report.mode == "weights" else "rounded to 256 values"
    for value in original.graph.constants:
        if value.dtype == np.float32 and value.name in after and after[value.name].const is not value.const:
            result.report.layers[value.name] = (done,)
