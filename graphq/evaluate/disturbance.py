"""How much a model's outputs suffer from noise at inner values, measured in one session for many of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphq.dialects import tflite
from graphq.evaluate.comparer import Comparer
from graphq.evaluate.draws import pin_draws
from graphq.evaluate.floor import Floor
from graphq.evaluate.runner import Runner
from graphq.evaluate.split import feedback_of
from graphq.evaluate.tracing import is_attention_map
from graphq.ir import Array, Graph, Model, Op, Port, Type, Value
from graphq.runtime import Feed


class Disturbance(NamedTuple):
    """Uniform noise on a float value."""

    value: str
    amplitude: float
    readers: Sequence[str] = ()
    """If any are named, only these nodes get the noise."""
    relative: bool = False
    """Whether the amplitude is in units of the value's root mean square."""
    keeps_zeros: bool = False


class NoisyModel:
    """A model in which each probe, a set of disturbances, can be switched on."""

    def __init__(
        self,
        model: Model,
        samples: Sequence[Feed],
        probes: Sequence[Sequence[Disturbance]],
        floor: Floor | None = None,
        provider: str | None = None,
    ) -> None:
        model, floor = _with_logits(model), floor or Floor()
        # Agreement on one sample is mostly luck, so it counts only where nothing else shows the error.
        floors = replace(floor, min_agreement=0), floor
        self._comparers = [Comparer(model, x, feedback_of(samples)) for x in floors]
        noisy = pin_draws(model).copy()
        self._switches = _add_probes(noisy, probes)
        self._runner, self._samples = Runner(noisy, provider), samples
        self._clean = {0: self._run((), 0)}

    def count_outputs(self) -> int:
        """The numbers that one run gives."""
        return sum(getattr(x, "size", 1) for x in self._clean[0].values())

    def error(self, probes: Collection[int], sample: int) -> float:
        """With these probes on, the worst output's error as a share of what the floor allows."""
        if sample not in self._clean:
            self._clean[sample] = self._run((), sample)
        pairs = [(self._clean[sample], self._run(probes, sample))]
        return next(filter(None, (comparer.error_share(pairs) for comparer in self._comparers)), 0)

    def _run(self, probes: Collection[int], sample: int) -> dict[str, Array]:
        switches = {name: np.array(index in probes) for index, name in enumerate(self._switches)}
        outputs = self._runner.run({**self._samples[sample], **switches})
        language = self._comparers[0].language
        caches = set(language.presents.values() if language else ())
        return {name: x for name, x in outputs.items() if name not in caches}


def _add_probes(model: Model, probes: Sequence[Sequence[Disturbance]]) -> list[str]:
    """Returns the name of each one's switch, a new input."""
    values, nodes = model.values(), {node.label: node for node in model.graph.all_nodes()}
    names = [model.graph.context.fresh_name("probe") for _ in probes]
    switches = [model.graph.add_input(name, Type(np.dtype(bool), ())) for name in names]
    switched = _scaled_noise if model.format == "tflite" else _branching_noise
    noises = [(switch, noise) for switch, probe in zip(switches, probes, strict=True) for noise in probe]
    # Those for some readers come first, so that the noise for all readers goes in before them.
    for seed, (switch, noise) in enumerate(sorted(noises, key=lambda x: not x[1].readers), 1):
        value, readers = values[noise.value], [nodes[name] for name in noise.readers]
        graph, earlier = readers[0].graph if readers else value.graph, value.users
        if model.format == "tflite" and not graph.is_main:
            continue  # such a subgraph cannot read the switch
        noisy = switched(graph, value, noise, seed, switch)
        for reader in readers:
            graph.set_inputs(reader, [noisy if x is value else x for x in reader.inputs])
        if not readers:
            graph.replace(value, noisy, sparing={*value.users} - {*earlier})
    return names


def _branching_noise(graph: Graph, value: Value, noise: Disturbance, seed: int, switch: Value) -> Value:
    return _add(graph, "If", switch, then_branch=_branch(value, noise, seed), else_branch=_branch(value))


def _scaled_noise(graph: Graph, value: Value, noise: Disturbance, seed: int, switch: Value) -> Value:
    """In TensorFlow Lite's operators: stored noise, times 0 or 1."""

    def add(op: str, *operands: Value) -> Value:
        return graph.add(Op(tflite.DOMAIN, op), operands).output

    shape = [size if isinstance(size, int) else 1 for size in value.shape or ()]
    drawn = graph.constant(
        (np.random.default_rng(seed).uniform(-1, 1, shape) * noise.amplitude).astype(np.float32)
    )
    scaled = add("MUL", drawn, add("CAST", switch))
    if noise.relative or noise.keeps_zeros:
        scaled = add("MUL", scaled, value if noise.relative else add("SIGN", value))
    return add("ADD", value, scaled)


def _with_logits(model: Model) -> Model:
    """Confident probabilities hide a small error on most samples, and magnify it on a few."""
    model = model.copy()
    logits = [
        softmax.input(0) if (softmax := x.made_by("LogSoftmax", "Softmax")) and not is_attention_map(x) else x
        for x in model.graph.outputs
    ]
    if len({*logits}) == len(logits):
        model.graph.set_outputs(logits, model.graph.ports)
    return model


def _branch(value: Value, noise: Disturbance | None = None, seed: int = 0) -> Graph:
    graph = Graph(value.graph.context, "disturbed" if noise else "clean")
    if noise is None:
        result = _add(graph, "Identity", value)
    else:
        drawn = _add(
            graph, "RandomUniformLike", value, low=-noise.amplitude, high=noise.amplitude, seed=float(seed)
        )
        if noise.relative:
            power = _add(graph, "ReduceMean", _add(graph, "Mul", value, value))
            drawn = _add(graph, "Mul", drawn, _add(graph, "Sqrt", power))
        if noise.keeps_zeros:
            drawn = _add(graph, "Mul", drawn, _add(graph, "Sign", value))
        result = _add(graph, "Add", value, drawn)
    graph.add_output(result, Port(result.name, source=onnx.ValueInfoProto()))
    return graph


def _add(graph: Graph, op: str, *operands: Value, **attrs: Any) -> Value:
    return graph.add(Op("", op), operands, attrs).output
