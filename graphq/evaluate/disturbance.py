"""How much a model's outputs suffer from noise at an inner value, measured in one session for many values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx

from graphq.evaluate.comparer import Comparer
from graphq.evaluate.draws import pin_draws
from graphq.ir import Graph, Model, Op, Port, Type, Value
from graphq.progress import progress
from graphq.runtime.session import Feed, open_session

_NOWHERE = -1


class Disturbance(NamedTuple):
    """Uniform noise on the first operand of some nodes, which is the same float value for all of them."""

    readers: Sequence[str]
    amplitude: float


def output_noise(
    model: Model, samples: Sequence[Feed], disturbances: Sequence[Disturbance], provider: str | None = None
) -> list[float]:
    """For each disturbance alone, the power of the worst output's error over that of the output."""
    noisy, comparer = pin_draws(model).copy(), Comparer(model)
    nodes = {node.label: node for node in noisy.graph.all_nodes()}
    choice = noisy.graph.add_input(noisy.graph.context.fresh_name("disturbed"), Type(np.dtype(np.int64), ()))
    for index, (labels, amplitude) in enumerate(disturbances):
        readers = [nodes[label] for label in labels]
        graph, value = readers[0].graph, readers[0].input(0)
        chosen = graph.add(Op("", "Equal"), [choice, graph.constant(np.int64(index))]).output
        branches = {"then_branch": _branch(value, amplitude, index), "else_branch": _branch(value, 0, index)}
        disturbed = graph.add(Op("", "If"), [chosen], branches).output
        for reader in readers:
            graph.set_input(reader, 0, disturbed)
    session = open_session(noisy, provider=provider)
    totals = np.zeros(len(disturbances))
    for feed in progress(samples, "Weighing layers"):
        clean = session.run({**feed, choice.name: np.array(_NOWHERE, np.int64)})
        for index in range(len(disturbances)):
            got = session.run({**feed, choice.name: np.array(index, np.int64)})
            totals[index] += np.nan_to_num(
                10 ** (-comparer.compare([(clean, got)]).sqnr_db / 10), posinf=np.inf
            )
    return list(totals / len(samples))


def _branch(value: Value, amplitude: float, seed: int) -> Graph:
    graph = Graph(value.graph.context, "disturbed" if amplitude else "clean")
    if amplitude:
        attrs = {"low": -amplitude, "high": amplitude, "seed": float(seed + 1)}
        noise = graph.add(Op("", "RandomUniformLike"), [value], attrs).output
        result = graph.add(Op("", "Add"), [value, noise]).output
    else:
        result = graph.add(Op("", "Identity"), [value]).output
    graph.add_output(result, Port(result.name, source=onnx.ValueInfoProto()))
    return graph
