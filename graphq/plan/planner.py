"""Which tensors are quantized, and on which grids."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphq.calibrate.layers import Layer, find_layers, find_lookups
from graphq.calibrate.ranges import choose_range
from graphq.calibrate.rows import RowSamples, observe
from graphq.calibrate.statistics import Statistics
from graphq.dialects.qdq import qparams_of
from graphq.ir import Model, Tensor, Value
from graphq.numerics import QParams
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.plan.chain import integer_chain, result_maker
from graphq.plan.input_forms import token_scaled
from graphq.plan.recipe import Settings, code_dtype
from graphq.plan.selection import EXCLUDED, NO_RANGE, select_layers
from graphq.plan.weights import TablePlan, WeightPlan, plan_table, plan_weight, weight_grid
from graphq.progress import progress
from graphq.protos.recipe_pb2 import Activations, Recipe, Target
from graphq.runtime import Feed

_ROWS = 4096


@dataclass(frozen=True)
class LayerPlan:
    input: QParams | None
    """None if the input's range is found as the model runs."""
    weight: WeightPlan


@dataclass(frozen=True)
class Plan:
    """What to quantize and on which grids, by the names of nodes and values."""

    target: Target
    layers: dict[str, LayerPlan] = field(default_factory=dict)
    results: dict[str, QParams] = field(default_factory=dict)
    """The values that all their readers get on a grid."""
    lookups: dict[str, TablePlan] = field(default_factory=dict)
    floats: dict[str, str] = field(default_factory=dict)
    """The layers that stay in float, with the reason."""

    def restricted_to(self, names: Collection[str], model: Model, settings: Settings) -> Plan:
        """The same plan for only some of its layers and lookups."""
        layers = {name: plan for name, plan in self.layers.items() if name in names}
        chain = integer_chain(model, [x for x in find_layers(model) if x.name in layers], settings)
        results = {x.name: self.results[x.name] for x in chain if x.name in self.results}
        lookups = {name: plan for name, plan in self.lookups.items() if name in names}
        return replace(self, layers=layers, results=results, lookups=lookups)


def observed_values(model: Model) -> list[str]:
    """The values of a prepared model whose statistics some recipe could need."""
    return list(dict.fromkeys(_needed(model, find_layers(model), Settings(Recipe(integer_io=True)))))


def calibrated_plan(
    model: Model, samples: Sequence[Feed], settings: Settings, provider: str | None = None
) -> Plan:
    layers = select_layers(model, settings).layers
    statistics, needed = Statistics(), list(dict.fromkeys(_needed(model, layers, settings)))
    with RowSamples(layers, len(samples), _ROWS) as rows:
        watchers = [
            (needed, lambda values: statistics.add_sample({x: values[x] for x in needed})),
            (rows.values, rows.add),
        ]
        observe(model, samples, watchers, description="Calibrating", provider=provider)
        return make_plan(model, settings, statistics, rows)


def make_plan(
    model: Model, settings: Settings, statistics: Statistics, rows: RowSamples | None = None
) -> Plan:
    """Without statistics, matrix products find their ranges as they run and convolutions stay in float."""
    selection = select_layers(model, settings)
    plan = Plan(settings.target, floats=selection.floats)
    grids = _Grids(settings, statistics)
    layers = []
    for layer in selection.layers:
        if reason := grids.obstacle(layer):
            plan.floats[layer.name] = reason
        else:
            layers.append(layer)
    for value, source in integer_chain(model, layers, settings).items():
        if (grid := grids.of_result(source)) is not None:
            plan.results[value.name] = grid
    inputs = {layer: plan.results.get(layer.input.name) or grids.of_input(layer) for layer in layers}
    for layer in progress(layers, "Rounding weights"):
        if (weight := _plan_weight(layer, inputs[layer], settings, rows)) is None:
            plan.floats[layer.name] = "its weight is not finite"
        else:
            plan.layers[layer.name] = LayerPlan(inputs[layer], weight)
    _plan_lookups(model, settings, plan, layers)
    return plan


def _needed(model: Model, layers: Sequence[Layer], settings: Settings) -> Iterator[str]:
    yield from (layer.input.name for layer in layers)
    yield from (source.name for source in integer_chain(model, layers, settings).values())


def _plan_weight(
    layer: Layer, input_grid: QParams | None, settings: Settings, rows: RowSamples | None
) -> WeightPlan | None:
    weight, wanted = layer.weight(), settings[layer.node].weights
    if not np.isfinite([weight.min(), weight.max()]).all():
        return None
    if token_scaled(layer.input):
        # The error's mean is multiplied by each token's scale, so it is no constant.
        wanted.correct_bias = False
    grid = weight_grid(
        layer, weight, wanted, settings.target, float(input_grid.scale) if input_grid else None
    )
    # Codes that suit one reader's inputs would not suit the others, and the weight is stored once.
    sample = rows.of(layer) if rows is not None and layer.owns_weight else None
    return plan_weight(layer, weight, grid, wanted, settings.target, sample)


def _plan_lookups(model: Model, settings: Settings, plan: Plan, layers: Sequence[Layer]) -> None:
    tables: dict[Value, TablePlan | None] = {}
    for layer in layers:  # a tied table is the output layer's weight, with a scale for each word
        if layer.name in plan.layers and layer.is_linear:
            weight, perm = plan.layers[layer.name].weight, layer.perm or (0, 1)
            if weight.grid.axis is not None and perm[weight.grid.axis] == 0:
                codes = Tensor(weight.codes.numpy().transpose(perm))
                tables[layer.stored] = TablePlan(replace(weight.grid, axis=0), codes)
    for node in find_lookups(model):
        table, wanted = node.input(0), settings[node]
        if wanted.exclude:
            plan.floats[node.label] = EXCLUDED
            continue
        if table not in tables:
            contents = table.numpy()
            is_mask = not max(-float(contents.min()), float(contents.max())) < MASK_MAGNITUDE
            tables[table] = (
                None if is_mask else plan_table(contents.astype(np.float32, copy=False), wanted.weights)
            )
        if (found := tables[table]) is None:
            plan.floats[node.label] = "its table holds a mask"
        else:
            plan.lookups[node.label] = found


class _Grids:
    """The grids of activations."""

    def __init__(self, settings: Settings, statistics: Statistics) -> None:
        self._settings, self._statistics = settings, statistics

    def obstacle(self, layer: Layer) -> str | None:
        """Why the layer cannot be quantized, if it cannot."""
        seen = self._statistics.get(layer.input.name)
        if seen is not None and not seen.empty and max(-seen.low, seen.high) >= MASK_MAGNITUDE:
            return "its input holds a mask"
        bias = layer.node.optional_input(2)
        if bias is not None and not float(np.abs(bias.numpy()).max()) < MASK_MAGNITUDE:
            return "its bias holds a mask"
        finds_own_range = layer.node.is_op("Gemm", "MatMul") and layer.weight_index == 1
        if self.of_input(layer) is None and (
            not finds_own_range or self._settings.target.operators == Target.QDQ
        ):
            return NO_RANGE
        return None

    def of_input(self, layer: Layer) -> QParams | None:
        value = layer.input
        if (
            (existing := value.made_by("DequantizeLinear"))
            and (grid := qparams_of(existing))
            and grid.per_tensor
        ):
            return grid
        wanted = self._settings[layer.node].activations
        if tokens := token_scaled(value):
            wanted.calibration = Activations.MINMAX
            if tokens.magnitudes:
                wanted.range.min, wanted.range.max = -1, 1
        return self._grid(value, wanted)

    def of_result(self, value: Value) -> QParams | None:
        """Its readers' settings decide, since a layer's settings are about what it reads."""
        producer = result_maker(value)
        own = self._settings.shared_by([producer] if producer else [])
        wanted = self._settings.shared_by(value.users).activations
        if own.HasField("result_range"):
            wanted.range.CopyFrom(own.result_range)
        return self._grid(value, wanted)

    def _grid(self, value: Value, wanted: Activations) -> QParams | None:
        dtype = code_dtype(wanted)
        if wanted.HasField("range"):
            low, high = wanted.range.min, wanted.range.max
        elif (seen := self._statistics.get(value.name)) is None or seen.empty:
            return None
        else:
            method = Activations.Calibration.Name(wanted.calibration).lower()
            low, high = choose_range(
                seen, method, dtype=dtype, symmetric=wanted.symmetric, percentile=wanted.percentile
            )
        return QParams.from_range(low, high, dtype, symmetric=wanted.symmetric)
