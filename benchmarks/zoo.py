"""`graphq quantize` against its peers on real pretrained models: fidelity, latency, size, time and memory.

Build the models first, with `python ../shared/zoo/build.py ZOO`.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.measure import SHARED, Cost, measure

MODELS = ("resnet50", "vit", "distilbert", "minilm", "distilgpt2")
TOOLS = ("graphq", "ort-static", "ort-dynamic", "nncf")
SCORED_EVERY = {"vit": 4}
"""Its evaluation set takes minutes."""

SCRIPTS = SHARED / "zoo"


@dataclass(frozen=True)
class Row:
    model: str
    tool: str
    cost: Cost
    score: dict[str, float]


def fast_peer(model: str) -> str:
    return "ort-static" if model == "resnet50" else "ort-dynamic"


def run_graphq(folder: Path, data: Path, out: Path) -> Cost:
    return measure(
        sys.executable, "-m", "graphq", "quantize", folder / "model.onnx", "--data", data, "-o", out, "--json"
    )


def run_model(folder: Path, tools: list[str], scratch: Path) -> list[Row]:
    name, costs = folder.name, {}
    files = {
        tool: scratch / f"{name}-{tool}.onnx" for tool in tools if (name, tool) != ("resnet50", "ort-dynamic")
    }
    for tool, out in files.items():
        click.echo(f"{name}: {tool}", err=True)
        if tool == "graphq":
            costs[tool] = run_graphq(folder, folder / "calib", out)
        else:
            costs[tool] = measure(sys.executable, SCRIPTS / "peers.py", folder, tool, out)
    scored = measure(
        sys.executable, SCRIPTS / "score.py", folder, *files.values(), "--every", SCORED_EVERY.get(name, 1)
    )
    scores = map(json.loads, scored.output.splitlines())
    return [Row(name, tool, costs[tool], score) for tool, score in zip(files, scores, strict=True)]


def kernel_counts(path: Path) -> str:
    """Integer kernels in ONNX Runtime's optimized graph, and weights that it dequantizes on every call."""
    return measure(sys.executable, "-m", "benchmarks.kernels", path).output.strip()


def memory_growth(folder: Path, scratch: Path, once: Cost) -> float:
    many = scratch / f"{folder.name}-many"
    many.mkdir()
    for copy in range(10):
        for file in (folder / "calib").iterdir():
            shutil.copyfile(file, many / f"{copy}-{file.name}")
    return run_graphq(folder, many, scratch / "many.onnx").peak_gb / once.peak_gb


def print_table(rows: list[Row]) -> None:
    click.echo(
        "| Model | Tool | SQNR, dB | Task | Latency | Size | Time, s | Peak, GB |\n"
        "|---|---|--:|---|--:|--:|--:|--:|"
    )
    for row in rows:
        score = row.score
        kind = next(key for key in ("accuracy", "perplexity", "cosine") if key in score)
        task = f"{kind} {score[kind]:g}" + (
            f" (float {score[f'float_{kind}']:g})" if kind != "cosine" else ""
        )
        cells = (
            row.model,
            row.tool,
            score["sqnr_db"],
            task,
            f"{score['latency']:.2f}",
            f"{score['size']:.3f}",
        )
        click.echo(
            f"| {' | '.join(map(str, cells))} | {row.cost.wall_seconds:.0f} | {row.cost.peak_gb:.2f} |"
        )


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    colours = dict(zip(TOOLS, ("#0b7a75", "#8d99ae", "#4a5568", "#d97706"), strict=True))
    markers = dict(zip(MODELS, "os^Dv", strict=True))
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        size = 70 if row.tool == "graphq" else 40
        axes.scatter(
            row.score["latency"], row.score["sqnr_db"], size, colours[row.tool], marker=markers[row.model]
        )
    for tool, colour in colours.items():
        axes.plot([], [], color=colour, linewidth=6, label=tool)
    for model, marker in markers.items():
        axes.scatter([], [], facecolors="none", edgecolors="black", marker=marker, label=model)
    axes.axvline(1, color="#cbd5e0", linestyle="--", zorder=0)
    axes.set(
        xlabel="Latency, as a share of the float model's (left is faster)", ylabel="SQNR, dB (up is better)"
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("models", nargs=-1)
@click.option("--tools", default=",".join(TOOLS), show_default=True)
@click.option("--plot", type=Path, help="Draw fidelity against latency in this PNG.")
@click.option(
    "--tenfold", multiple=True, metavar="MODEL", help="Also quantize this one with ten times the samples."
)
def main(zoo: Path, models: tuple[str, ...], tools: str, plot: Path | None, tenfold: tuple[str, ...]) -> None:
    rows, findings = [], []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name in models or MODELS:
            found = {row.tool: row for row in run_model(zoo / name, tools.split(","), scratch)}
            rows += found.values()
            ours = scratch / f"{name}-graphq.onnx"
            finding = f"- {name}: {kernel_counts(ours)}"
            if fast_peer(name) in found:
                peer = scratch / f"{name}-{fast_peer(name)}.onnx"
                ratio = measure(
                    sys.executable, "-m", "benchmarks.latency", zoo / name / "eval", ours, peer
                ).output.strip()
                finding += f"; {ratio} of {fast_peer(name)}'s latency"
            if name in tenfold:
                growth = memory_growth(zoo / name, scratch, found["graphq"].cost)
                finding += f"; ten times the samples take {growth:.2f} of the memory"
            findings.append(finding)
    print_table(rows)
    click.echo("\n" + "\n".join(findings))
    if plot:
        draw(rows, plot)


if __name__ == "__main__":
    main()
