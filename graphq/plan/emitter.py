"""Carrying out a plan: fit each chosen candidate, then let its scheme edit the graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

from graphq.ir import Model, Value
from graphq.layers import Layer, Lookup, find_layers
from graphq.numerics import QParams
from graphq.plan.regions import integer_regions
from graphq.plan.selection import dequantizer_of
from graphq.progress import progress
from graphq.protos.recipe_pb2 import Override
from graphq.recipe import exact_pattern
from graphq.rewrite import Builder
from graphq.rewrite.editing import put_after, set_operand
from graphq.schemes import Candidate, Context, Group
from graphq.schemes.activations import GATES, has_fused_kernel, lower_gate
from graphq.schemes.ranges import result_qparams

_NAME = "insert-quantizers"


class Emitter:
    """Remembers what it has fitted, so that another plan for the same model costs only what differs."""

    def __init__(self, model: Model, context: Context) -> None:
        self._model, self._context = model, context
        self._fitted: dict[object, Any] = {}
        self._result_qparams = cache(partial(result_qparams, context=context))

    def tensors(self, candidates: Iterable[Candidate]) -> dict[str, QParams]:
        """The values of the integer regions, which all their readers get quantized."""
        layers = [
            x for each in candidates if each.in_region for readers in each.group.by_input for x in readers
        ]
        regions = integer_regions(self._model, layers, self._context.settings)
        return {x.name: qparams for x, source in regions.items() if (qparams := self._result_qparams(source))}

    def emit(self, candidates: Sequence[Candidate], model: Model) -> Model:
        """Edit a copy of the planned model, or as the emitter's last job that model itself."""
        tensors, fitted = self.tensors(candidates), self._fit(candidates)
        values, layers = model.values(), {layer.name: layer for layer in find_layers(model)}
        gates = [x for name in tensors if (x := values[name].made_by(*GATES)) and x.input(0).name in tensors]
        gates = [node for node in gates if has_fused_kernel(node, self._context.settings)]
        operands = [node.input(0).name for node in gates]
        for name, qparams in tensors.items():
            _quantize_result(values[name], qparams)
        for node, name in zip(gates, operands, strict=True):
            lower_gate(node, tensors[name], _NAME)
        integers = {
            x.name for each in candidates if each.scheme.computes_in_integers for x in each.group.layers
        }
        for name, layer in () if self._context.settings.target.keeps_qdq else layers.items():
            if name not in integers and not isinstance(layer, Lookup) and dequantizer_of(layer.input):
                _keep_float(layer)
        for candidate in candidates:
            group = Group(tuple(layers[layer.name] for layer in candidate.group.layers))
            candidate.scheme.emit(group, fitted[candidate], self._context)
        for scheme in dict.fromkeys(candidate.scheme for candidate in candidates):
            scheme.finish(model, [x for x in candidates if x.scheme is scheme], self._context)
        return model

    def treatments(self, candidates: Sequence[Candidate]) -> dict[str, tuple[str, ...]]:
        """What was done to each layer, in words."""
        fitted = self._fit(candidates)
        return {x.name: tuple(c.scheme.describe(c, fitted[c], x)) for c in candidates for x in c.group.layers}

    def pins(self, candidates: Sequence[Candidate]) -> list[Override]:
        """The lines of a recipe that leave each group only this candidate."""
        overrides = []
        for candidate, fitted in self._fit(candidates).items():
            for layer in candidate.group.layers:
                overrides.append(Override(name=[exact_pattern(layer.name)], scheme=candidate.scheme.name))
                candidate.scheme.pin(candidate, fitted, layer, overrides[-1])
        return overrides

    def _fit(self, candidates: Sequence[Candidate]) -> dict[Candidate, Any]:
        tensors, keys = self.tensors(candidates), {}
        for candidate in candidates:
            inputs = (layers[0].input.name for layers in candidate.group.by_input if candidate.in_region)
            keys[candidate] = (candidate, *map(tensors.get, inputs))
        if missing := [candidate for candidate in candidates if keys[candidate] not in self._fitted]:
            for candidate in progress(missing, "Rounding weights"):
                known = tensors if candidate.in_region else {}
                self._fitted[keys[candidate]] = candidate.scheme.fit(candidate, self._context, known)
        return {candidate: self._fitted[keys[candidate]] for candidate in candidates}


def _quantize_result(value: Value, qparams: QParams) -> None:
    b = Builder(value.producer or value.users[0], _NAME)
    put_after(b, value, b.DQ(b.Q(value, qparams), qparams))


def _keep_float(layer: Layer) -> None:
    """ONNX Runtime quantizes a float weight that it finds between quantizers, and lets it saturate.

    A Sum of one operand is a copy that it does not see through.
    """
    b = Builder(layer.node, _NAME)
    set_operand(b, layer.node, layer.input_index, b.Sum(layer.input))
