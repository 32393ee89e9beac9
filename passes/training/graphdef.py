"""The TensorFlow nodes of a fake quantizer: its range variables, their updates and the delay."""

from dataclasses import dataclass, field

import numpy as np

from graphq.dialects.tf import DOMAIN
from graphq.ir import Graph, Node, Value
from graphq.numerics.fake_quant import symmetric_ratio
from graphq.passes.training.placement import Site
from graphq.passes.training.scopes import Input, Scope

DECAY = 0.999
STEP = "fake_quantization_step"
INITIALIZER = "quant_vars/init"

_USUAL_INITIALIZER = "init"
"""What `tf.global_variables_initializer` calls its node."""


@dataclass
class FakeQuantNodes:
    """Builds the quantizers of one pass. `finish` must follow."""

    graph: Graph
    training: bool
    _initializers: list[Node] = field(default_factory=list)
    _step: Value | None = None

    def fixed(self, scope: Scope, x: Value, low: float, high: float, bits: int, delay: int) -> Value:
        quantized = scope.add(
            "FakeQuantWithMinMaxArgs", x, min=low, max=high, num_bits=bits, narrow_range=False
        )
        return self._delayed(scope, x, quantized, delay)

    def learned(self, scope: Scope, site: Site, bits: int, symmetric: bool, delay: int) -> Value:
        x, narrow = site.value, site.is_weight
        low, high = (self._variable(scope, *pair) for pair in zip(("min", "max"), site.start, strict=True))
        if not self.training:
            low, high = (
                scope.add("Identity", low, name="min/read"),
                scope.add("Identity", high, name="max/read"),
            )
        else:
            least, greatest = _batch_range(scope, x, symmetric_ratio(bits, narrow) if symmetric else None)
            if not site.is_weight:
                least, greatest = self._moving_averages(scope, min=least, max=greatest)
            rule = "Last" if site.is_weight else "Ema"
            low = scope.add("Assign", low, least, name=f"AssignMin{rule}")
            high = scope.add("Assign", high, greatest, name=f"AssignMax{rule}")
        quantized = scope.add("FakeQuantWithMinMaxVars", x, low, high, num_bits=bits, narrow_range=narrow)
        return self._delayed(scope, x, quantized, delay)

    def has_reached(self, scope: Scope, step: int, name: str) -> Value:
        """True from evaluation number `step` on."""
        return scope.add("GreaterEqual", self._counted_step(), np.int64(step), name=name)

    def finish(self) -> None:
        """Have one node run all the new initializers, and the graph's own initializer run that."""
        if not self._initializers:
            return
        groups = {node.name: node for node in self.graph.nodes if node.is_op("NoOp", domain=DOMAIN)}
        group = groups.get(INITIALIZER) or self._root.node("NoOp", [], INITIALIZER, {}, results=0)
        self.graph.set_inputs(group, [], [*group.controls, *self._initializers])
        if (usual := groups.get(_USUAL_INITIALIZER)) is not None and group not in usual.controls:
            self.graph.set_inputs(usual, [], [*usual.controls, group])

    @property
    def _root(self) -> Scope:
        return Scope(self.graph, "", DOMAIN, None)

    def _variable(self, scope: Scope, name: str, start: float, dtype: type = np.float32) -> Value:
        variable = scope.add("VariableV2", name=name, dtype=np.dtype(dtype), shape=())
        initial = scope.constant(dtype(start), f"{name}/initial_value")
        self._initializers.append(scope.node("Assign", [variable, initial], f"{name}/Assign", {}))
        return variable

    def _moving_averages(self, scope: Scope, **samples: Value) -> list[Value]:
        """b = d * b + (1 - d) * sample, from 0. After t updates, b / (1 - d^t) is free of that start."""
        updates = scope.add("AssignAdd", self._variable(scope, "local_step", 0), 1, name="local_step/update")
        total_weight = scope.add("Sub", 1, scope.add("Pow", DECAY, updates))
        averages = []
        for name, sample in samples.items():
            biased = self._variable(scope, f"{name}/biased", 0)
            change = scope.add("Mul", scope.add("Sub", biased, sample), 1 - DECAY)
            biased = scope.add("AssignSub", biased, change, name=f"{name}/biased/update")
            averages.append(scope.add("RealDiv", biased, total_weight))
        return averages

    def _delayed(self, scope: Scope, raw: Value, quantized: Value, delay: int) -> Value:
        """Select computes both sides, so ranges move meanwhile. An imported Switch would lack a gradient."""
        if not delay:
            return quantized
        active = self.has_reached(scope, delay, "activate_quant")
        return scope.add("Select", active, quantized, raw, name="delayed_quant")

    def _counted_step(self) -> Value:
        """The number of this evaluation, from 1."""
        name = f"{STEP}/increment"
        self._step = self._step or next((x.output for x in self.graph.nodes if x.name == name), None)
        if self._step is None:
            counter = self._variable(self._root, STEP, 0, np.int64)
            self._step = self._root.add("AssignAdd", counter, np.int64(1), name=name)
        return self._step


def _batch_range(scope: Scope, x: Value, ratio: float | None) -> tuple[Value, Value]:
    flat = scope.add("Reshape", x, np.array([-1], np.int32))
    least = scope.add("Min", flat, np.int32(0), name="BatchMin")
    greatest = scope.add("Max", flat, np.int32(0), name="BatchMax")
    low: Input = 0 if ratio is None else scope.add("RealDiv", greatest, ratio)
    high: Input = 0 if ratio is None else scope.add("Mul", least, ratio)
    return scope.add("Minimum", least, low), scope.add("Maximum", greatest, high)
