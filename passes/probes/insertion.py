"""The pass that makes a debug model, and the record of its probes that the model carries."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

import onnx

from graphq.errors import InputError
from graphq.formats import ModelSource, load
from graphq.formats.tflite import tensor_places
from graphq.ir import Model, Node
from graphq.numerics import EXACT, QParams
from graphq.passes.probes.layers import activation_of, bias_added_to
from graphq.passes.probes.numeric_verify import insert_numeric_verify, verifiers
from graphq.passes.probes.references import Probe, ReferenceKind, attach_references
from graphq.pipeline import Pass, register
from graphq.rewrite import Builder

_METADATA_KEY = "graphq.probes"
_METADATA_VERSION = 1


@dataclass(frozen=True)
class RecordedProbe:
    """A layer, its result, and the names of the values that a debugger reads."""

    layer: str
    op: str
    tensor_name: str
    tensor_index: int
    diffs: str
    twin: str
    """The float reference's result. This field and the next keep the names that stored debug models use."""
    codes: str | None
    """The quantized result. None, like the scale and the zero point, if the layer's result is a float."""
    scale: float | list[float] | None
    zero_point: int | list[int] | None


@register
@dataclass
class InsertProbes(Pass):
    """Put a float copy beside each quantized layer, and a probe that subtracts the two results.

    A copy has the weights of the float model `reference`, or else the layer's own, and reads the
    layer's dequantized input, so a probe leaves out all earlier error. With `accumulated`, the copies
    read one another instead. The outputs stay as they are; the metadata lists the probes.
    """

    reference: ModelSource | None = None
    accumulated: bool = False
    keeps = EXACT

    def apply(self, model: Model) -> bool:
        if model.format == "graphdef" or recorded_probes(model):
            return False
        if self.accumulated and self.reference is None:
            raise InputError("accumulated error is measured against the float model; give it as reference")
        changed = model.make_names_unique()
        reference = None if self.reference is None else load(self.reference).copy()
        if reference is not None:
            reference.make_names_unique()
        kind = ReferenceKind.ACCUMULATED if self.accumulated else ReferenceKind.LOCAL
        if model.format == "tflite":
            return insert_numeric_verify(model, reference, kind) or changed
        indices = {value: index for index, value in enumerate(model.graph.all_values())}
        probes = [x for x in attach_references(model, reference, [kind])[0] if kind in x.pairs]
        if probes:
            _record(model, [self._subtract(x, kind, indices[x.layer.result.value]) for x in probes])
        return changed or bool(probes)

    def _subtract(self, probe: Probe, kind: ReferenceKind, index: int) -> RecordedProbe:
        (actual, float_reference), result = probe.pairs[kind], probe.layer.result
        b = Builder(probe.layer.node, self.name)
        diffs = b.Sub(actual, float_reference)
        b.commit(diffs)
        qparams = result.qparams if result.scale is not None else None
        quantized = (
            (result.value.name, qparams.scale.tolist(), qparams.zero_point.tolist())
            if qparams
            else (None,) * 3
        )
        return RecordedProbe(
            probe.name,
            probe.layer.op,
            _tensor_name(probe),
            index,
            diffs.name,
            float_reference.name,
            *quantized,
        )


def _tensor_name(probe: Probe) -> str:
    """What the float model calls the layer's result, since that is what a deny list takes."""
    value = (probe.original or probe.layer.node).output
    if probe.layer.added_bias and (added := bias_added_to(value)):
        value = added[0].output
    return (activation_of(value) or value.producer or probe.layer.node).output.name


def recorded_probes(model: Model) -> list[RecordedProbe]:
    """The probes that a debug model records. Any other model has none."""
    if model.format == "tflite":
        places = tensor_places(model.graph)
        return [_verified(node, qparams, places[node.input(0)]) for node, qparams in verifiers(model).items()]
    entries = model.source.metadata_props if model.format == "onnx" and model.source is not None else ()
    text = next((entry.value for entry in entries if entry.key == _METADATA_KEY), None)
    if text is None:
        return []
    try:
        record = json.loads(text)
        if record["version"] <= _METADATA_VERSION:
            return [RecordedProbe(**probe) for probe in record["probes"]]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"the model's metadata under {_METADATA_KEY} is damaged") from error
    raise InputError(
        f"the probes have format version {record['version']}; this graphq reads up to {_METADATA_VERSION}"
    )


def _verified(node: Node, qparams: QParams, index: int) -> RecordedProbe:
    """TensorFlow's converter calls the probe NumericVerify/TENSOR:INDEX."""
    name, result = node.output.name, node.input(0)
    op, tensor = (result.producer or node).op.name, name.removeprefix("NumericVerify/").rpartition(":")[0]
    scale, zero_point = qparams.scale.item(), qparams.zero_point.item()
    return RecordedProbe(name, op, tensor, index, name, node.input(1).name, result.name, scale, zero_point)


def _record(model: Model, probes: list[RecordedProbe]) -> None:
    source = onnx.ModelProto()  # copies of a model share their source
    if model.source is not None:
        source.CopyFrom(model.source)
    text = json.dumps({"version": _METADATA_VERSION, "probes": [asdict(probe) for probe in probes]})
    source.metadata_props.add(key=_METADATA_KEY, value=text)
    model.source = source
