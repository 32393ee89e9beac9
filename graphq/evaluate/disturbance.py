"""How much a model's outputs suffer from noise at inner values, measured in one session for many of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphq.dialects import tflite
from graphq.evaluate.comparer import Comparer
from graphq.evaluate.draws import pin_draws
from graphq.evaluate.floor import Floor
from graphq.evaluate.runner import Runner
from graphq.ir import Graph, Model, Op, Port, Type, Value
from graphq.progress import progress
from graphq.runtime import Feed

_NOWHERE = -1


class Disturbance(NamedTuple):
    """Uniform noise on a float value."""

    value: str
    amplitude: float
    readers: Sequence[str] = ()
    """If any are named, only these nodes get the noise."""
    relative: bool = False
    """Whether the amplitude is in units of the value's root mean square."""
    keeps_zeros: bool = False


def output_errors(
    model: Model,
    samples: Sequence[Feed],
    probes: Sequence[Sequence[Disturbance]],
    floor: Floor | None = None,
    provider: str | None = None,
) -> list[float]:
    """For each probe alone, the worst output's error as a share of what the floor allows."""
    noisy, floor = pin_draws(model).copy(), floor or Floor()
    # Agreement on one sample is mostly luck, so it counts only where nothing else shows the error.
    comparers = Comparer(model, replace(floor, min_agreement=0)), Comparer(model, floor)
    values, nodes = noisy.values(), {node.label: node for node in noisy.graph.all_nodes()}
    choice = noisy.graph.add_input(noisy.graph.context.fresh_name("probe"), Type(np.dtype(np.int64), ()))
    numbered = [(index, noise) for index, probe in enumerate(probes) for noise in probe]
    # Those for some readers come first, so that the noise for all readers goes in before them.
    for seed, (index, noise) in enumerate(sorted(numbered, key=lambda x: not x[1].readers), 1):
        value, readers = values[noise.value], [nodes[name] for name in noise.readers]
        graph = readers[0].graph if readers else value.graph
        switched = _scaled_noise if model.format == "tflite" else _branching_noise
        earlier = [] if readers else value.users
        switch = switched(graph, value, noise, seed, (choice, graph.constant(np.int64(index))))
        for reader in readers:
            graph.set_inputs(reader, [switch if x is value else x for x in reader.inputs])
        if not readers:
            graph.replace(value, switch, sparing={*value.users} - {*earlier})
    runner, totals = Runner(noisy, provider), np.zeros(len(probes))
    runs = [(feed, index) for feed in range(len(samples)) for index in range(_NOWHERE, len(probes))]
    clean = {}
    for feed, index in progress(runs, "Measuring each layer's sensitivity"):
        outputs = runner.run({**samples[feed], choice.name: np.array(index, np.int64)})
        if index == _NOWHERE:
            clean = outputs
        else:
            totals[index] += next(filter(None, (x.error_share([(clean, outputs)]) for x in comparers)), 0)
    return list(totals / len(samples))


def _branching_noise(
    graph: Graph, value: Value, noise: Disturbance, seed: int, if_equal: Sequence[Value]
) -> Value:
    chosen = _add(graph, "Equal", *if_equal)
    return _add(graph, "If", chosen, then_branch=_branch(value, noise, seed), else_branch=_branch(value))


def _scaled_noise(
    graph: Graph, value: Value, noise: Disturbance, seed: int, if_equal: Sequence[Value]
) -> Value:
    """In TensorFlow Lite's operators: stored noise, times 0 or 1."""

    def add(op: str, *operands: Value) -> Value:
        return graph.add(Op(tflite.DOMAIN, op), operands).output

    shape = [size if isinstance(size, int) else 1 for size in value.shape or ()]
    drawn = graph.constant(
        (np.random.default_rng(seed).uniform(-1, 1, shape) * noise.amplitude).astype(np.float32)
    )
    scaled = add("MUL", drawn, add("CAST", add("EQUAL", *if_equal)))
    if noise.relative or noise.keeps_zeros:
        scaled = add("MUL", scaled, value if noise.relative else add("SIGN", value))
    return add("ADD", value, scaled)


def _branch(value: Value, noise: Disturbance | None = None, seed: int = 0) -> Graph:
    graph = Graph(value.graph.context, "disturbed" if noise else "clean")
    if noise is None:
        result = _add(graph, "Identity", value)
    else:
        drawn = _add(
            graph, "RandomUniformLike", value, low=-noise.amplitude, high=noise.amplitude, seed=float(seed)
        )
        if noise.relative:
            drawn = _add(
                graph,
                "Mul",
                drawn,
                _add(graph, "Sqrt", _add(graph, "ReduceMean", _add(graph, "Mul", value, value))),
            )
        if noise.keeps_zeros:
            drawn = _add(graph, "Mul", drawn, _add(graph, "Sign", value))
        result = _add(graph, "Add", value, drawn)
    graph.add_output(result, Port(result.name, source=onnx.ValueInfoProto()))
    return graph


def _add(graph: Graph, op: str, *operands: Value, **attrs: Any) -> Value:
    return graph.add(Op("", op), operands, attrs).output
