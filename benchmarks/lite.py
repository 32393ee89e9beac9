"""`graphq quantize --mode static` beside AI Edge Quantizer, on two TensorFlow Lite models of MLPerf Tiny."""

import json
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

import graphq
from benchmarks.measure import SHARED, measure
from graphq.evaluate.interface import recorded_interface
from graphq.ir import Array
from graphq.runtime import Feed
from graphq.runtime.timing import latency

SCRIPT = SHARED / "zoo" / "lite.py"
FILES = SHARED / "real" / "mlperf-tiny"
MODELS = {
    "resnet8": ("pretrainedResnet.tflite", "pretrainedResnet_quant.tflite"),
    "vww": ("vww_96_float.tflite", "vww_96_int8.tflite"),
}
"""Each with its published int8 file."""


def rows(name: str, scratch: Path) -> list[str]:
    original, published = (FILES / file for file in MODELS[name])
    samples, ours, peers = (scratch / f"{name}{end}" for end in (".npy", ".tflite", "-peer.tflite"))
    measure(sys.executable, SCRIPT, "samples", name, samples)
    options = "--mode", "static", "--min-sqnr", 0, "--min-agreement", 0
    measure(sys.executable, "-m", "graphq", "quantize", original, "--data", samples, "-o", ours, *options)
    measure(sys.executable, SCRIPT, "peer", name, peers)
    scored = measure(sys.executable, SCRIPT, "score", name, ours, peers, published)
    scores = map(json.loads, scored.output.splitlines())
    files = {"graphq": ours, "AI Edge Quantizer": peers, "the published file": published}
    return [
        f"| {name} | {tool} | {x['sqnr_db']} dB | {x['agreement']}% | {x['latency']:.2f} "
        f"| {time_against(peers, file, np.load(samples)):.2f} | {x['size']:.3f} |"
        for (tool, file), x in zip(files.items(), scores, strict=True)
    ]


def time_against(peer: Path, other: Path, pictures: Array) -> float:
    """The two run in turn. Their times against the float model drift with the machine's load."""
    first, second = graphq.load(peer), graphq.load(other)

    def feed(model: graphq.Model, picture: Array) -> Feed:
        return recorded_interface(model).encode({model.graph.inputs[0].name: picture[None]})

    return latency(first, second, [(feed(first, x), feed(second, x)) for x in pictures]).ratio


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(list(MODELS)))
def main(models: tuple[str, ...]) -> None:
    print("| Model | Tool | SQNR | Agreement | Latency | Against the peer | Size |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in models or MODELS:
            print(*rows(name, Path(scratch)), sep="\n")


if __name__ == "__main__":
    main()
