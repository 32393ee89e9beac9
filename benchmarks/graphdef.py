"""Frozen TensorFlow graphs: the error of each mode when TensorFlow runs it, and the time for a long chain.

python -m benchmarks.graphdef [errors] [chain]
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import graphq
from benchmarks.measure import SHARED
from graphq.formats import to_bytes
from graphq.protos import graphdef_pb2 as pb

REAL = SHARED / "real"
RUNS = 5


@dataclass(frozen=True)
class Case:
    """The figures are the largest errors of TensorFlow 1's quantize_graph, where they are known."""

    path: Path
    output: str
    eightbit: float | None
    weights: float | None

    @property
    def old_errors(self) -> dict[str, float | None]:
        return {"eightbit": self.eightbit, "weights": self.weights, "weights_rounded": self.weights}

    def feeds(self) -> Iterator[dict[str, Any]]:
        random = np.random.default_rng(0)
        for _ in range(RUNS):
            if self.path.parent.name == "arm-kws":
                yield {"wav_data:0": self.path.with_name("silence.wav").read_bytes()}
            else:
                rows = {"X:0": random.random((4, 784), np.float32)}
                yield {**rows, "keep_prob:0": 1} if self.path.stem == "lstm" else rows


CASES = [
    Case(REAL / "arm-kws/DNN_S.pb", "labels_softmax", 0.0096, 0.013),
    # The old tool's eight-bit CNN_S does not run, so it is held to the figure of DS_CNN_S.
    Case(REAL / "arm-kws/CNN_S.pb", "labels_softmax", 0.20, 0.018),
    Case(REAL / "arm-kws/DS_CNN_S.pb", "labels_softmax", 0.20, 0.053),
    Case(REAL / "tf2onnx/fc-layers.pb", "output", 1.9, 0.20),
    Case(REAL / "tf2onnx/ae0.pb", "output", 0.11, 0.052),
    Case(REAL / "tf2onnx/lstm.pb", "output", 1.0, 0.33),
    Case(REAL / "tf2onnx/regression.pb", "pred", None, None),
]


def measure_case(case: Case, mode: str) -> tuple[float, float]:
    """The median over the runs of the largest error, and how many times smaller the file is."""
    original, rewritten = case.path.read_bytes(), to_bytes(graphq.quantize(case.path, mode=mode).model)
    pairs = zip(_outputs(original, case), _outputs(rewritten, case), strict=True)
    return float(np.median([np.abs(a - b).max() for a, b in pairs])), len(original) / len(rewritten)


def _outputs(content: bytes, case: Case) -> list[Any]:
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(content), name="")
        return [session.run(f"{case.output}:0", feed) for feed in case.feeds()]


def errors() -> None:
    print(
        "| Graph | eightbit | weights | weights_rounded | Times smaller in weights |\n|---|---|---|---|---|"
    )
    for case in CASES:
        results = {mode: measure_case(case, mode) for mode in case.old_errors}
        cells = [
            f"{results[mode][0]:.2g}" + (f" ({results[mode][0] / old:.2f})" if old else "")
            for mode, old in case.old_errors.items()
        ]
        print(f"| {case.path.name} | {' | '.join(cells)} | {results['weights'][1]:.2f} |", flush=True)


def layers(count: int) -> bytes:
    """A chain of MatMul, BiasAdd, Relu and Identity, of this many nodes with their constants."""
    graph, floats = pb.GraphDef(), pb.AttrValue(type=pb.DT_FLOAT)
    last = graph.node.add(name="x", op="Placeholder", attr={"dtype": floats}).name
    while len(graph.node) < count:
        for op, shape in (("MatMul", (4, 4)), ("BiasAdd", (4,)), ("Relu", ()), ("Identity", ())):
            name, inputs = f"{op}{len(graph.node)}", [last]
            if shape:
                dims = {"dim": [{"size": size} for size in shape]}
                value = {"tensor": {"dtype": pb.DT_FLOAT, "tensor_shape": dims, "float_val": [-1, 0.5]}}
                inputs.append(f"{name}/weights")
                graph.node.add(
                    name=inputs[1], op="Const", attr={"dtype": floats, "value": pb.AttrValue(**value)}
                )
            last = graph.node.add(name=name, op=op, input=inputs, attr={"T": floats}).name
    return graph.SerializeToString()


def chain() -> None:
    print(
        "| Nodes | CPU seconds to load, rewrite to eightbit and save | Microseconds a node |\n|---|---|---|"
    )
    graphq.quantize(layers(6))  # so that imports are not timed
    for count in (5_000, 50_000):
        content, started = layers(count), time.process_time()
        to_bytes(graphq.quantize(content).model)
        seconds = time.process_time() - started
        print(f"| {count:,} | {seconds:.1f} | {seconds / count * 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    for table in (errors, chain):
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            table()
            print()
