"""The debugger's advice: the planner's choice among its candidates, where it differs from the model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphq.calibrate.fingerprint import fingerprint
from graphq.debug.interface import find_interface
from graphq.debug.schemes import Treatment
from graphq.evaluate import Comparison
from graphq.formats import load, to_bytes
from graphq.formats.text_protos import VERSION
from graphq.ir import Model
from graphq.plan.tflite_regions import float_operators
from graphq.protos.recipe_pb2 import Activations, Override
from graphq.quantizer import BudgetError
from graphq.quantizer.describing import recipe_line
from graphq.quantizer.job import quantize
from graphq.recipe import exact_pattern, load_recipe
from graphq.runtime import Feed
from graphq.runtime.timing import Latency
from graphq.targets.litert import LiteRT16


class Change(NamedTuple):
    layer: str
    current: Treatment
    advised: Treatment
    reason: str
    line: str
    """The line to add to the recipe."""


@dataclass(frozen=True)
class Advice:
    """The changes to a recipe that the debugger advises. By default there are none."""

    recipe: str = f"version: {VERSION}\n"
    """With which to quantize the float model. It has a line for every layer, changed or not."""
    changes: tuple[Change, ...] = ()
    comparison: Comparison | None = None
    """This and the latency describe the model that the recipe gives."""
    latency: Latency | None = None
    is_new: bool = False
    """Whether that model differs from the one examined, if only in its ranges and rounding."""

    def lines(self, layers: Collection[str]) -> list[str]:
        """The lines of the recipe that change any of these layers."""
        return [change.line for change in self.changes if change.layer in layers]


def advise(
    original: Model,
    quantized: Model,
    treatments: Mapping[str, Treatment],
    samples: Sequence[Feed],
    target: str | None,
    provider: str | None,
) -> Advice:
    """Quantize `original` as `graphq quantize` would. `treatments` are those that `quantized` has."""
    interface = find_interface(quantized, original)
    integer_io = bool(samples and (interface.inputs or interface.outputs))
    mode = "weights4" if any(x.scheme == "weights4" for x in treatments.values()) else None
    if quantized.format == "tflite":  # an all-integer model is for a device that may have nothing else
        mode = "static" if samples and not float_operators(quantized) else None
        target = target or (LiteRT16.name if _has_16_bit_activations(quantized) else None)
    try:
        result = quantize(
            original.copy(),
            samples or None,
            mode=None if integer_io else mode,
            target=target,
            provider=provider,
            integer_io=integer_io,
        )
    except BudgetError as error:
        result = error.closest
    if _identity(result.model) == _identity(quantized):
        return Advice()
    report, changes = result.report, []
    pins = {name: pin for pin in load_recipe(report.recipe).layers for name in pin.name}
    for name, decision in report.decisions.items():
        pin, current = pins.get(exact_pattern(name)), treatments.get(name, Treatment("float"))
        if pin is not None and (advised := _treatment(pin)) != current:
            changes.append(Change(name, current, advised, decision.reason, recipe_line(pin)))
    return Advice(report.recipe, tuple(changes), report.comparison, report.latency, is_new=True)


def _identity(model: Model) -> object:
    """A .tflite model has its scales in its tensors' types, which a fingerprint leaves out."""
    return to_bytes(load(to_bytes(model))) if model.format == "tflite" else fingerprint(model)


def _has_16_bit_activations(model: Model) -> bool:
    return any(node.output.dtype == np.int16 for node in model.graph.nodes if node.outputs)


def _treatment(pin: Override) -> Treatment:
    activations = pin.activations
    return Treatment(
        pin.scheme, activations.granularity == Activations.PER_TOKEN, activations.HasField("float_channels")
    )
