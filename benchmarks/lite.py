"""`graphq quantize --mode static` beside AI Edge Quantizer, on two TensorFlow Lite models of MLPerf Tiny."""

import json
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.measure import SHARED, measure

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
    return [
        f"| {name} | {tool} | {x['sqnr_db']} dB | {x['agreement']}% | {x['latency']:.2f} | {x['size']:.3f} |"
        for tool, x in zip(("graphq", "AI Edge Quantizer", "the published file"), scores, strict=True)
    ]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(list(MODELS)))
def main(models: tuple[str, ...]) -> None:
    print("| Model | Tool | SQNR | Agreement | Latency | Size |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in models or MODELS:
            print(*rows(name, Path(scratch)), sep="\n")


if __name__ == "__main__":
    main()
