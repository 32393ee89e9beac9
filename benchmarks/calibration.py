"""What calibration costs: `python -m benchmarks.calibration ZOO`, where ZOO holds resnet50/.

The entropy search is compared with nvidia-modelopt's if that is installed. Install PyTorch's CPU build
first, or it pulls the GPU one.
"""

import argparse
import importlib.util
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import Cost, measure

ROUNDS = 4

PLAIN_INFERENCE = """
import os, pathlib, sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = len(os.sched_getaffinity(0))
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    session.run(None, dict(numpy.load(path)))
"""


def timed(work: Callable[[], Any], rounds: int = 1) -> tuple[float, Any]:
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def command_costs(model: Path, samples: Path, repeats: int, rounds: int, cache: str) -> tuple[Cost, Cost]:
    """The fastest of several alternating runs of each whole process, start-up included."""
    with tempfile.TemporaryDirectory() as folder:
        data, stats = Path(folder, "data"), Path(folder, "stats")
        data.mkdir()
        for index, path in enumerate(sorted(samples.iterdir()) * repeats):
            (data / f"{index}.npz").symlink_to(path.absolute())
        graphq = Path(sys.executable).with_name("graphq")
        # With bytecode cached, as pip leaves it, even where the environment forbids writing it.
        python = ("env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPYCACHEPREFIX={cache}", sys.executable)
        commands = (
            (*python, "-c", PLAIN_INFERENCE, model, data),
            (*python, graphq, "calibrate", model, "--data", data, "-o", stats),
        )
        runs = [[measure(*command) for command in commands] for _ in range(rounds)]
    plain, ours = map(least, zip(*runs, strict=True))
    return plain, ours


def least(costs: Sequence[Cost]) -> Cost:
    fastest = min(costs, key=lambda cost: cost.wall_seconds)
    return replace(fastest, cpu_seconds=min(cost.cpu_seconds for cost in costs))


def show_command(model: Path, samples: Path, cache: str, quick: bool) -> None:
    print("| ResNet-50 images | Plain, CPU | graphq calibrate, CPU | Ratio | Ratio of wall time | Peak |")
    print("|---|---|---|---|---|---|")
    for repeats, rounds in [(1, ROUNDS)] if quick else [(1, ROUNDS), (5, 1)]:
        plain, ours = command_costs(model, samples, repeats, rounds, cache)
        print(
            f"| {repeats * len(list(samples.iterdir()))} | {plain.cpu_seconds:.2f} s | "
            f"{ours.cpu_seconds:.2f} s | {ours.cpu_seconds / plain.cpu_seconds:.2f} | "
            f"{ours.wall_seconds / plain.wall_seconds:.2f} | {ours.peak_gb:.2f} GB |"
        )


def show_weights(model: Path) -> None:
    import graphq
    from graphq.calibrate import calibrate_weights

    loaded = graphq.load(model)
    print("| calibrate_weights on ResNet-50 | channels | time |\n|---|---|---|")
    for method in ("max", "percentile", "mse"):
        seconds, ranges = timed(partial(calibrate_weights, loaded, method))
        print(f"| {method} | {sum(amax.size for amax in ranges.values())} | {seconds:.2f} s |")


def show_entropy() -> None:
    if not importlib.util.find_spec("modelopt"):
        print("The entropy search is not compared: nvidia-modelopt is not installed.")
        return
    import torch

    with warnings.catch_warnings(action="ignore"):
        from modelopt.torch.quantization import calib

    from graphq.calibrate import HistogramCalibrator

    torch.manual_seed(0)
    normal, other = torch.randn(2, 1_000_000)
    print("| Entropy search, 2,048 bins | nvidia-modelopt | graphq | times as fast | their bin | our bin |")
    print("|---|---|---|---|---|---|")
    for label, x in {"normal": normal, "heavy-tailed, after ReLU": (normal * other).relu()}.items():
        theirs, ours = calib.HistogramCalibrator(), HistogramCalibrator()
        theirs.collect(x)
        ours.collect(x)
        slow, their_amax = timed(partial(theirs.compute_amax, "entropy"))
        fast, our_amax = timed(partial(ours.compute_amax, "entropy"), ROUNDS)
        bins = " | ".join(
            f"{2048 * float(amax) / float(x.abs().max()):.0f}" for amax in (their_amax, our_amax)
        )
        print(f"| {label} | {slow:.1f} s | {1e3 * fast:.1f} ms | {slow / fast:.0f} | {bins} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--quick", action="store_true", help="time the command on the zoo's images alone")
    arguments = parser.parse_args()
    resnet = arguments.zoo / "resnet50"
    with tempfile.TemporaryDirectory() as cache:  # first, while this process is small
        show_command(resnet / "model.onnx", resnet / "calib", cache, arguments.quick)
    print()
    show_weights(resnet / "model.onnx")
    print()
    show_entropy()


if __name__ == "__main__":
    main()
