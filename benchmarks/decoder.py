"""SmolLM2 with a cache against ONNX Runtime's and GenAI's builds: `python -m benchmarks.decoder ZOO`.

Build the model first, with `python ../shared/zoo/build_decoder.py ZOO`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks.measure import SHARED, measure

SCRIPTS = SHARED / "zoo"
PEERS = {"ort-dynamic": {"auto": ()}, "genai-int4": {"weights4": ("--mode", "weights4")}}
"""Each with the runs of graphq that compete with it."""

PHASES = {"step": (1, 124, 40), "prompt": (120, 0, 7), "late step": (1, 1024, 20)}
"""The new tokens, those in the cache, and the number of runs."""


def build(folder: Path, name: str, options: tuple[str, ...] | None, out: Path) -> str:
    """The table's cells for CPU time and peak memory. A result that is there already is not made again."""
    cells = out.with_suffix(".cost")
    if not (out.exists() and cells.exists()):
        if options is None:
            cost = measure(sys.executable, SCRIPTS / "peers.py", folder, name, out)
        else:
            data = "--data", SCRIPTS / "data" / "wikitext2-calib.txt", "--target", "onnxruntime-contrib"
            cost = measure(
                sys.executable, "-m", "graphq", "quantize", folder / "model.onnx", "-o", out, *data, *options
            )
        cells.write_text(f"{cost.cpu_seconds:.0f} s | {cost.peak_gb:.2f} GB")
    return cells.read_text()


def timings(paths: list[Path]) -> dict[str, list[tuple[float, float]]]:
    """For each phase and model: its seconds on one thread, and their ratio to the first model's."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions, found = [onnxruntime.InferenceSession(path, options) for path in paths], {}

    def feed(session: onnxruntime.InferenceSession, new: int, old: int) -> dict[str, object]:
        places = np.arange(old + new)[None]
        known = {"input_ids": 100 + places[:, old:], "position_ids": places[:, old:]}
        known["attention_mask"] = np.ones_like(places)
        return {
            x.name: known[x.name]
            if x.name in known
            else np.ones((1, x.shape[1], old, 64), np.int8 if "int8" in x.type else np.float32)
            for x in session.get_inputs()
        }

    def seconds(session: onnxruntime.InferenceSession, inputs: dict[str, object]) -> float:
        start = time.process_time()
        session.run(None, inputs)
        return time.process_time() - start

    for phase, (new, old, runs) in PHASES.items():
        feeds = [feed(session, new, old) for session in sessions]
        times = np.array([list(map(seconds, sessions, feeds)) for _ in range(runs + 1)])[1:]
        found[phase] = list(zip(np.median(times, 0), np.median(times / times[:, :1], 0), strict=True))
    return found


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.option("--keep", type=Path, help="A folder for the results, which a later run takes from there.")
@click.option("--int8-cache", is_flag=True, help="Also 4 bits with an int8 cache.")
def main(zoo: Path, keep: Path | None, int8_cache: bool) -> None:
    folder = zoo / "smollm2-cache"
    if int8_cache:
        PEERS["genai-int4"]["weights4-int8-cache"] = ("--mode", "weights4", "--int8-cache")
    with tempfile.TemporaryDirectory() as scratch:
        (place := keep or Path(scratch)).mkdir(exist_ok=True)
        runs = {
            name: options for peer, ours in PEERS.items() for name, options in {peer: None, **ours}.items()
        }
        paths = {name: place / f"{name}.onnx" for name in runs}
        costs = {name: build(folder, name, options, paths[name]) for name, options in runs.items()}
        scored = measure(sys.executable, SCRIPTS / "score.py", folder, *paths.values())
        scores = dict(zip(runs, map(json.loads, scored.output.splitlines()), strict=True))
        click.echo(f"| | Perplexity | Size | {' | '.join(PHASES)} | CPU time | Peak |")
        click.echo("|---" + "|--:" * 7 + "|")
        for peer, ours in PEERS.items():
            timed = timings([paths[name] for name in (peer, *ours)])
            for index, name in enumerate((peer, *ours)):
                score = scores[name]
                cells = [name, f"{score['perplexity'] / score['float_perplexity'] - 1:+.1%}", score["size"]]
                for phase, (new, _, _) in PHASES.items():
                    seconds, ratio = timed[phase][index]
                    cells.append(f"{new / seconds:.0f}" + f" ({ratio:.2f})" * (name != peer))
                click.echo(f"| {' | '.join(map(str, cells))} | {costs[name]} |")
    click.echo(f"\nAgainst the float model, as the scorer has it:\n{scored.output}")


if __name__ == "__main__":
    main()
