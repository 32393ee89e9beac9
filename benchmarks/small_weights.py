"""4-bit weights on SmolLM2 against ONNX Runtime's: `python -m benchmarks.small_weights ZOO`."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import SHARED, measure

GRAPHQ = Path(sys.executable).with_name("graphq")
PEER = "ort-block4"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--peer", type=Path, help=f"the result of {PEER}, if it has been made already")
    parser.add_argument("--all", action="store_true", help="also the modes that need no data")
    arguments = parser.parse_args()
    folder = arguments.zoo / "smollm2"
    runs = {"weights4, with data": ("--mode", "weights4", "--data", folder / "calib")}
    if arguments.all:
        runs |= {mode: ("--mode", mode) for mode in ("weights4", "weights", "float16")}
    with tempfile.TemporaryDirectory() as scratch:
        paths = {name: Path(scratch, f"{index}.onnx") for index, name in enumerate([PEER, *runs])}
        costs = {
            name: measure(GRAPHQ, "quantize", folder / "model.onnx", "-o", paths[name], *options)
            for name, options in runs.items()
        }
        if arguments.peer:
            paths[PEER] = arguments.peer
        else:
            costs[PEER] = measure(sys.executable, SHARED / "zoo" / "peers.py", folder, PEER, paths[PEER])
        scored = measure(sys.executable, SHARED / "zoo" / "score.py", folder, *paths.values())
    scores = dict(zip(paths, map(json.loads, scored.output.splitlines()), strict=True))
    print(f"| SmolLM2-135M | perplexity | size | latency, to {PEER}'s | CPU time | peak memory |")
    print("|---|---|---|---|---|---|")
    print(f"| float | {scores[PEER]['float_perplexity']:.1f} | 1 | {1 / scores[PEER]['latency']:.2f} | | |")
    for name, score in scores.items():
        cost = f"{costs[name].cpu_seconds:.0f} s | {costs[name].peak_gb:.2f} GB" if name in costs else "|"
        latency = score["latency"] / scores[PEER]["latency"]
        print(f"| {name} | {score['perplexity']:.1f} | {score['size']:.3f} | {latency:.2f} | {cost} |")


if __name__ == "__main__":
    main()
