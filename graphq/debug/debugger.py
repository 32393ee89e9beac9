"""The debugger that users of TensorFlow Lite know: metrics of each layer's probe, averaged over samples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import numpy as np

from graphq.debug.converter import Conversion, Converter
from graphq.debug.interface import find_interface
from graphq.debug.reference import float_form, require_debuggable
from graphq.debug.tables import write_csv
from graphq.errors import InputError
from graphq.evaluate.runner import open_reference
from graphq.files import PathLike
from graphq.formats import ModelSource, load, to_bytes
from graphq.formats.tflite import input_aliases, with_interface_of
from graphq.ir import Array, Model, Value
from graphq.passes.probes.insertion import InsertProbes, RecordedProbe, recorded_probes
from graphq.pipeline import PassManager
from graphq.progress import progress
from graphq.runtime.taps import open_taps

_Metrics: TypeAlias = Mapping[str, Callable[..., Any]]

_BUILT_IN_METRICS: _Metrics = {
    "num_elements": lambda diffs: diffs.size,
    "stddev": np.std,
    "mean_error": np.mean,
    "max_abs_error": lambda diffs: max(diffs.max(), -diffs.min()),
    "mean_squared_error": lambda diffs: np.mean(np.square(diffs)),
}


@dataclass
class QuantizationDebugOptions:
    """Each map of metrics goes from a name to a function that gives one number."""

    layer_debug_metrics: _Metrics | None = None
    """f(diffs), where diffs is a layer's dequantized result less its float reference's."""
    model_debug_metrics: _Metrics | None = None
    """f(float_outputs, quantized_outputs), each a list of float arrays."""
    layer_direct_compare_metrics: _Metrics | None = None
    """f(float_values, quantized_values, scale, zero_point), for each layer whose result is quantized."""
    denylisted_ops: Sequence[str] | None = None
    """Operators to leave in float. This and the options below act only with a converter."""
    denylisted_nodes: Sequence[str] | None = None
    """Nodes to leave in float, by their names or those of their results."""
    fully_quantize: bool = False
    """Whether the model's inputs and outputs become integers too."""
    accumulated: bool = False
    """Whether the float references read one another, so that a layer's figures include all earlier error."""

    def __post_init__(self) -> None:
        maps = self.layer_debug_metrics, self.model_debug_metrics, self.layer_direct_compare_metrics
        for name, count in Counter(name for metrics in maps for name in metrics or ()).items():
            if count > 1:
                raise InputError(f"the metric name {name!r} is used in more than one kind of metric")


class QuantizationDebugger:
    """Runs samples through a debug model, which has a float copy and a probe beside each quantized layer.

    The pass insert-probes makes such a model, or else the debugger does, from a `Converter`.
    `debug_dataset` gives a fresh iterable of samples, each a list with one array for each input.
    """

    def __init__(
        self,
        quant_debug_model_path: PathLike | None = None,
        quant_debug_model_content: ModelSource | None = None,
        float_model_path: PathLike | None = None,
        float_model_content: ModelSource | None = None,
        debug_dataset: Callable[[], Iterable[Any]] | None = None,
        debug_options: QuantizationDebugOptions | None = None,
        converter: Converter | None = None,
    ) -> None:
        self.layer_statistics: dict[str, dict[str, float]] | None = None
        self.model_statistics: dict[str, float] | None = None
        self._dataset, self._options = debug_dataset, debug_options or QuantizationDebugOptions()
        self._conversion = None if converter is None else Conversion(converter)
        float_source = float_model_path or float_model_content
        self._float = load(float_source) if float_source else None
        if self._conversion is not None:
            self._float = self._float or self._conversion.model
            self._convert(self._conversion, self._options)
        elif source := quant_debug_model_path or quant_debug_model_content:
            self._adopt(load(source))
        else:
            raise InputError("the debugger needs a debug model, or a converter to make one with")
        self.increase_counter_debugger_creation()

    @staticmethod
    def increase_counter_debugger_creation() -> None:
        """Called once for each debugger that is made. It does nothing, unless you replace it."""

    @property
    def options(self) -> QuantizationDebugOptions:
        """With a converter, assigning to this quantizes the model again."""
        return self._options

    @options.setter
    def options(self, options: QuantizationDebugOptions) -> None:
        if self._conversion is not None:
            self._convert(self._conversion, options)
        self._options = options
        self.layer_statistics = self.model_statistics = None

    def get_debug_quantized_model(self) -> bytes:
        """The quantized model with its float references and probes, as the contents of a file."""
        self._require_converter()
        return to_bytes(self._model)

    def get_nondebug_quantized_model(self) -> bytes:
        """The quantized model to deploy, as the contents of a file."""
        self._require_converter()
        return to_bytes(self._quantized)

    def run(self) -> None:
        """Fill in `layer_statistics`, and `model_statistics` if there are model metrics."""
        options = self._options
        model_metrics, direct = options.model_debug_metrics or {}, options.layer_direct_compare_metrics or {}
        if self._dataset is None:
            raise InputError("the debugger has no debug_dataset to run")
        if not callable(self._dataset):
            raise InputError(
                "debug_dataset must be a function that gives the samples, such as `lambda: samples`"
            )
        if model_metrics and self._float is None:
            raise InputError("model metrics need the float model")
        graph = self._model.graph  # a quantized output shares its name with the floats before it
        outputs = {port: value.name for port, value in graph.outputs_by_name().items()}
        names = [*outputs.values(), *(probe.diffs for probe in self._probes)]
        names += [name for x in self._probes if direct and x.codes for name in (x.twin, x.codes)]
        session, interface = (
            open_taps(self._model, names, optimize=True),
            find_interface(self._model, self._float),
        )
        reference = open_reference(self._float) if model_metrics and self._float else None
        layers = {probe.layer: _Means([*self._layer_metrics, *direct]) for probe in self._probes}
        whole, count = _Means(model_metrics), 0
        for sample in progress(self._dataset(), "Measuring layers"):
            count += 1
            feed = _feed(sample, self._model)
            values = session.run(interface.encode(feed))
            for probe in self._probes:
                layers[probe.layer].add(self._measure(probe, values), skip_nan=True)
            if reference is not None:
                expected = list(reference.run(interface.decode_inputs(feed)).values())
                actual = list(
                    interface.decode({port: values[name] for port, name in outputs.items()}).values()
                )
                whole.add({name: metric(expected, actual) for name, metric in model_metrics.items()})
        if not count:
            raise InputError("the debug_dataset gave no samples")
        self.layer_statistics = {name: means.result() for name, means in layers.items()}
        self.model_statistics = whole.result() if model_metrics else None

    def layer_statistics_dump(self, file: IO[str]) -> None:
        """Write CSV, one row for each layer. A layer whose result is a float has no scale or zero point."""
        if self.layer_statistics is None:
            raise InputError("there are no statistics yet; call run() first")
        metrics = [*{**self._layer_metrics, **(self._options.layer_direct_compare_metrics or {})}]
        rows = (
            [
                x.op,
                x.tensor_index,
                *self.layer_statistics[x.layer].values(),
                x.scale,
                x.zero_point,
                x.tensor_name,
            ]
            for x in self._probes
        )
        write_csv(file, ["op_name", "tensor_idx", *metrics, "scale", "zero_point", "tensor_name"], rows)

    @property
    def _layer_metrics(self) -> _Metrics:
        return {**_BUILT_IN_METRICS, **(self._options.layer_debug_metrics or {})}

    def _measure(self, probe: RecordedProbe, values: Mapping[str, Array]) -> dict[str, Any]:
        diffs = values[probe.diffs]
        if diffs.size == 0:  # as in a branch that this sample did not take
            return {}
        measured = {name: metric(diffs) for name, metric in self._layer_metrics.items()}
        for name, metric in (self._options.layer_direct_compare_metrics or {}).items() if probe.codes else ():
            measured[name] = metric(
                values[probe.twin], values[probe.codes or ""], probe.scale, probe.zero_point
            )
        return measured

    def _convert(self, conversion: Conversion, options: QuantizationDebugOptions) -> None:
        denied = (
            [x] if isinstance(x, str) else x or () for x in (options.denylisted_ops, options.denylisted_nodes)
        )
        ops, nodes = denied
        self._quantized = conversion.run(ops, nodes, options.fully_quantize)
        probing = InsertProbes(float_form(conversion.model, self._quantized), options.accumulated)
        # With every layer denied there is nothing to probe, but the model can still be exported.
        self._model = PassManager([probing]).run(self._quantized)
        self._probes = recorded_probes(self._model)

    def _adopt(self, model: Model) -> None:
        require_debuggable(model)
        self._model, self._probes = model, recorded_probes(model)
        self._float = self._float and with_interface_of(self._float, model)
        if not self._probes:
            raise InputError(
                "Please check if the quantized model is in debug mode: it has no probes. "
                "Add them with the pass insert-probes, or give the debugger a converter"
            )

    def _require_converter(self) -> None:
        if self._conversion is None:
            raise InputError("the debugger has not quantized anything, since it was given no converter")


class _Means:
    """Running means, so that memory does not grow with the number of samples."""

    def __init__(self, names: Iterable[str]) -> None:
        self._sums = dict.fromkeys(names, 0.0)
        self._counts: Counter[str] = Counter()

    def add(self, measured: Mapping[str, Any], *, skip_nan: bool = False) -> None:
        for name, value in measured.items():
            if np.size(value) != 1:
                raise InputError(f"the metric {name!r} must give one number, but gave {np.size(value)}")
            number = float(np.asarray(value).item())
            if not (skip_nan and math.isnan(number)):
                self._sums[name] += number
                self._counts[name] += 1

    def result(self) -> dict[str, float]:
        return {
            name: total / self._counts[name] if self._counts[name] else math.nan
            for name, total in self._sums.items()
        }


def _feed(sample: Any, model: Model) -> dict[str, Array]:
    inputs = {value.name: value for value in model.graph.inputs}
    if not isinstance(sample, Mapping):
        needed = [name for name, value in inputs.items() if value.default is None]
        if len(sample) != len(needed):
            raise InputError(
                f"the number of inputs provided ({len(sample)}) does not match "
                f"the number of inputs to the model ({len(needed)})"
            )
        sample = dict(zip(needed, sample, strict=True))
    own_names = {alias: name for name, alias in input_aliases(model).items() if alias not in inputs}
    sample = {own_names.get(name, name): array for name, array in sample.items()}
    return {name: _typed(np.asarray(array), inputs.get(name)) for name, array in sample.items()}


def _typed(array: Array, value: Value | None) -> Array:
    """Cast to the input's type. Floats for a quantized input stay floats, and are quantized later."""
    if value is None or value.dtype is None:
        return array
    to_quantize = array.dtype.kind == "f" and value.dtype.kind in "iu"
    return array.astype(np.float32 if to_quantize else value.dtype, copy=False)
