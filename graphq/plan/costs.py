"""The time that layers take: timed on this machine, or estimated from a target's speeds."""

from __future__ import annotations

import math
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import numpy as np
import onnx

from graphq.ir import Graph, LazyTensor, Model, Op, Port, Type, Value
from graphq.ir.context import Context as GraphContext
from graphq.layers import Layer, Linear, find_layers
from graphq.pipeline import PassManager
from graphq.plan.emitter import Emitter
from graphq.progress import showing_progress
from graphq.protos.recipe_pb2 import Activations, Range, Recipe, Speeds, Weights
from graphq.recipe import Settings
from graphq.runtime import CannotRun
from graphq.runtime.decoding import ANSWER_SHARE
from graphq.runtime.timing import TimingCache, kernel_seconds
from graphq.schemes import Candidate, Context, Group, Survey, schemes

_NANOSECOND = 1e-9
_TIMED_SIZES = (1 << 8, 1 << 14, 1 << 17, 1 << 21)
_CACHE_PENALTIES = (1, 1, 1.9, 2.6)
"""At those sizes: an element costs more as a tensor outgrows each cache."""

_ROW = 256
_MAX_REQUIRED_OPERANDS = 3


class EstimatedCosts:
    def __init__(self, speeds: Speeds) -> None:
        self._speeds = speeds

    def kernels(self, layer: Layer, shape: tuple[int, ...], kinds: Collection[str]) -> dict[str, float]:
        """Seconds for the layer alone, on an input of this shape, in each of the named schemes."""
        products, speeds = layer.positions(shape) * sum(x.tensor.size for x in layer.weights), self._speeds
        integers = {name for name, scheme in schemes().items() if scheme.computes_in_integers}
        rates = {x: speeds.integer_product if x in integers else speeds.float_product for x in kinds}
        return {kind: (products * rate + speeds.operator_start) * _NANOSECOND for kind, rate in rates.items()}

    def operator(self, elements: float) -> float:
        """Seconds for an operator such as Add."""
        penalty = np.interp(math.log(max(elements, 1)), np.log(_TIMED_SIZES), _CACHE_PENALTIES)
        return float(elements * penalty * self._speeds.element + self._speeds.operator_start) * _NANOSECOND


class MeasuredCosts(EstimatedCosts):
    """Each kind and shape of layer is timed once for this machine, so that a rerun decides the same."""

    def __init__(self, settings: Settings, cache: TimingCache) -> None:
        super().__init__(settings.target.spec.speeds)
        self._target, self._cache = settings.target, cache

    @cached_property
    def _operators(self) -> list[float]:
        return self._cache.get("Mul", _time_operators)

    def _net(self, seconds: float) -> float:
        """Profiling adds as much to each node as it makes the smallest one take, less that node's start."""
        return max(seconds - self._operators[0], 0) + self._speeds.operator_start * _NANOSECOND

    def kernels(self, layer: Layer, shape: tuple[int, ...], kinds: Collection[str]) -> dict[str, float]:
        node, kinds = layer.node, sorted(kinds)
        operands = [x and (x.dtype, x.shape if x is not layer.input else shape) for x in node.inputs]
        key = repr((self._target.spec.saturates, str(node.op), sorted(node.attrs.items()), operands, kinds))

        def measure() -> list[float]:
            x = np.random.default_rng(0).uniform(-1, 1, shape).astype(layer.input.dtype)
            with showing_progress(None):
                models = [self._lowered(_alone(layer, shape), kind) for kind in kinds]
            timed = kernel_seconds(models, {"x": x})
            return [sum(map(self._net, nodes)) for nodes in timed]

        with suppress(CannotRun), showing_progress(None):
            return dict(zip(kinds, self._cache.get(key, measure), strict=True))
        return super().kernels(layer, shape, kinds)

    def operator(self, elements: float) -> float:
        largest = self._operators[-1] * elements / _TIMED_SIZES[-1]
        return self._net(float(np.interp(elements, _TIMED_SIZES, self._operators, right=largest)))

    def _lowered(self, model: Model, kind: str) -> Model:
        activations = Activations(range=Range(min=-1, max=1))
        recipe = Recipe(mode=Recipe.STATIC, activations=activations, weights=Weights(fold_at_load=False))
        recipe.target = self._target.name
        context = Context(Settings(recipe))
        context.settings.target = self._target  # with the domains that the whole model has brought
        for proposal in schemes()[kind].propose(Survey(Group(tuple(find_layers(model))), context)):
            if isinstance(proposal, Candidate):
                Emitter(model, context).emit([proposal], model)
                return PassManager(self._target.lowering()).run(model)
        raise CannotRun(f"the scheme {kind} does not take the layer alone")


class DecodingCosts(EstimatedCosts):
    """A decoder's time for a prompt and for its answer, which comes a token at a time."""

    def __init__(self, costs: EstimatedCosts, model: Model, ids: str, tokens: int) -> None:
        self._costs, self._tokens, self._steps = costs, tokens, ANSWER_SHARE * tokens
        self._follows_tokens = {x for x in model.graph.inputs if x.name == ids}
        for node in model.graph.all_nodes():
            if not self._follows_tokens.isdisjoint(node.dependencies):
                self._follows_tokens.update(node.outputs)

    def kernels(self, layer: Layer, shape: tuple[int, ...], kinds: Collection[str]) -> dict[str, float]:
        if layer.input not in self._follows_tokens or not isinstance(layer, Linear):
            return self._costs.kernels(layer, shape, kinds)
        # What was observed may be either phase, or both.
        prompt, step = (
            self._costs.kernels(layer, (*[1] * (len(shape) - 2), rows, shape[-1]), kinds)
            for rows in (self._tokens, 1)
        )
        return {kind: prompt[kind] + self._steps * step[kind] for kind in kinds}

    def operator(self, elements: float) -> float:
        return self._costs.operator(elements) + self._steps * self._costs.operator(elements / self._tokens)


def _alone(layer: Layer, shape: tuple[int, ...]) -> Model:
    """A model of just this layer, whose input is x."""
    node = layer.node
    graph = Graph(node.graph.context.copy(), "layer")
    operands: dict[Value | None, Value | None] = {
        x: graph.constant(x.const) for x in node.inputs if x and x.const
    }
    for view in (view for view in layer.weights if view.operand not in operands):
        operands[view.operand] = graph.constant(LazyTensor(np.float32, view.shape, view.numpy))
    graph.context.names.pop("x", None)
    operands |= {None: None, layer.input: graph.add_input("x", Type(layer.input.dtype, shape))}
    # Later operands, such as a first state, are optional and take no time.
    if node.subgraphs or not all(x in operands for x in node.inputs[:_MAX_REQUIRED_OPERANDS]):
        raise CannotRun("the layer has several inputs")
    return _returning(graph.add(node.op, [*map(operands.get, node.inputs)], node.attrs).output)


def _time_operators() -> list[float]:
    seconds = []
    for size in _TIMED_SIZES:
        graph, x = Graph(GraphContext({"": 17}), "operator"), np.ones((size // _ROW, _ROW), np.float32)
        operands = graph.add_input("x", Type(x.dtype, x.shape)), graph.constant(2 * x[0])
        seconds += kernel_seconds([_returning(graph.add(Op("", "Mul"), operands).output)], {"x": x})[0]
    return seconds


def _returning(result: Value) -> Model:
    result.graph.add_output(result, Port(result.name, source=onnx.ValueInfoProto()))
    return Model(result.graph)
