"""graphq beside ONNX Runtime's quantizers: `python -m benchmarks.any_model [MODEL SAMPLES]`.

It needs nothing outside the clone, since the default is examples/digits. Each tool calibrates on every
other batch of the samples, and its first output is scored on the rest.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
from onnxruntime import quantization

import graphq
from graphq.runtime import Feed
from graphq.runtime.samples import read_samples

DIGITS = Path(__file__).resolve().parents[1] / "examples" / "digits"
TIMING_SECONDS = 2


def by_graphq(model: Path, result: Path, feeds: Sequence[Feed]) -> None:
    graphq.save(graphq.quantize(model, feeds).model, result)


def by_ort_static(model: Path, result: Path, feeds: Sequence[Feed]) -> None:
    waiting = map(dict, feeds)
    reader = SimpleNamespace(get_next=lambda: next(waiting, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        model, result, reader, per_channel=True, reduce_range=True, activation_type=unsigned
    )


def by_ort_dynamic(model: Path, result: Path, feeds: Sequence[Feed]) -> None:
    quantization.quantize_dynamic(model, result, per_channel=True, reduce_range=True)


TOOLS = {"graphq": by_graphq, "ort-static": by_ort_static, "ort-dynamic": by_ort_dynamic}


def runner(model: Path) -> Callable[[Feed], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, dict(feed))[0]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def sqnr_and_latency(model: Path, result: Path, feeds: Sequence[Feed]) -> tuple[float, float]:
    before, after = runner(model), runner(result)
    expected, actual = (
        np.concatenate([run(x).ravel() for x in feeds], dtype=float) for run in (before, after)
    )
    ratios, deadline = [], time.process_time() + TIMING_SECONDS
    while time.process_time() < deadline:  # in turn, which cancels the machine's drift
        feed = feeds[len(ratios) % len(feeds)]
        a, b, c, d = (seconds(run, feed) for run in (after, before, before, after))
        ratios.append((a + d) / (b + c))
    sqnr = 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual - expected))
    return float(sqnr), statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", default=DIGITS / "model.onnx")
    parser.add_argument("samples", type=Path, nargs="?", default=DIGITS / "samples.npz")
    arguments = parser.parse_args()
    model = arguments.model
    feeds = list(read_samples(arguments.samples, graphq.load(model)))
    if len(feeds) < 2:
        parser.error("the samples must make two batches or more")
    logging.disable(logging.WARNING)  # the peers advise steps that would add to their time
    print("| Tool | SQNR, dB | Latency | Size | CPU time, s |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, quantize in TOOLS.items():
            result = Path(folder, f"{name}.onnx")
            spent = seconds(quantize, model, result, feeds[::2])
            sqnr, latency = sqnr_and_latency(model, result, feeds[1::2])
            size = result.stat().st_size / model.stat().st_size
            print(f"| {name} | {sqnr:.1f} | {latency:.2f} | {size:.3f} | {spent:.1f} |", flush=True)


if __name__ == "__main__":
    main()
