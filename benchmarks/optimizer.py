"""`graphq opt` against onnxscript's optimizer and onnxslim: nodes left, cost, error and latency.

    python -m benchmarks.optimizer ZOO [MODEL ...]

ZOO holds a folder for each model, with model.onnx and eval/*.npz. Each tool runs in a process of its own,
from file to file. Latency is ONNX Runtime's on one thread, as a share of the original model's.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import measure

MODELS = ("minilm", "distilbert", "distilgpt2")

TOOLS = {
    "graphq": "from graphq import PassManager, load, save; from graphq.passes.simplify import optimize;"
    "model = load(source); started = clock();"
    "model = PassManager([optimize()]).run(model); spent = clock() - started; save(model, result)",
    "onnxscript": "import onnx_ir, onnxscript.optimizer; model = onnx_ir.load(source); started = clock();"
    "onnxscript.optimizer.optimize(model); spent = clock() - started; onnx_ir.save(model, result)",
    "onnxslim": "import onnx, onnxslim; model = onnx.load(source); started = clock();"
    "model = onnxslim.slim(model); spent = clock() - started; onnx.save(model, result)",
}
SCRIPT = "import sys; from time import process_time as clock; source, result = sys.argv[1:]; {}; print(spent)"

SAMPLES = 2
ROUNDS = 5


def compare(folder: Path, paths: list[Path]) -> list[dict[str, float]]:
    """Each model against the first. The runs alternate, so that all meet the same noise."""
    import numpy as np

    import graphq
    from graphq.runtime import open_session

    models = [graphq.load(path) for path in paths]
    sessions = [open_session(model, threads=1) for model in models]
    names = [value.name for value in models[0].graph.inputs]
    feeds = [
        {name: np.load(path)[name] for name in names} for path in sorted(folder.glob("eval/*.npz"))[:SAMPLES]
    ]
    best, outputs = [float("inf")] * len(paths), [np.zeros(0)] * len(paths)
    for _ in range(ROUNDS):
        for index, session in enumerate(sessions):
            started = time.process_time()
            results = [session.run(feed) for feed in feeds]
            best[index] = min(best[index], time.process_time() - started)
            outputs[index] = np.concatenate(
                [array.ravel() for result in results for array in result.values()]
            )
    return [
        {
            "nodes": len(model.graph.all_nodes()),
            "error": float(np.abs(output - outputs[0]).max() / np.abs(outputs[0]).max()),
            "latency": seconds / best[0],
        }
        for model, output, seconds in zip(models, outputs, best, strict=True)
    ]


def report(folder: Path) -> None:
    source = folder / "model.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        results = {tool: Path(scratch, f"{tool}.onnx") for tool in TOOLS}
        costs = [measure(sys.executable, "-c", SCRIPT.format(TOOLS[x]), source, results[x]) for x in TOOLS]
        command = (
            sys.executable,
            "-m",
            "benchmarks.optimizer",
            folder,
            "--compare",
            source,
            *results.values(),
        )
        original, *scores = json.loads(measure(*command).output)
    print(f"| {folder.name} | none | {original['nodes']} | | | | | 1.00 |")
    for tool, cost, score in zip(TOOLS, costs, scores, strict=True):
        print(
            f"| | {tool} | {score['nodes']} | {float(cost.output.split()[-1]):.2f} | {cost.cpu_seconds:.1f} "
            f"| {cost.peak_gb:.2f} | {score['error']:.0e} | {score['latency']:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--compare", nargs="+", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.compare:
        print(json.dumps(compare(arguments.zoo, arguments.compare)))
        return
    print("| Model | Tool | Nodes | Pass, CPU s | File to file, CPU s | Peak GB | Relative error | Latency |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.models:
        report(arguments.zoo / name)


if __name__ == "__main__":
    main()
