"""`graphq quantize` against its peers on real pretrained models: fidelity, latency, size, time and memory.

It needs ../shared/zoo, whose build.py, build_mobile.py and build_speech.py make the models.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.measure import SHARED, Cost, measure


class Entry(NamedTuple):
    fast_peer: str
    """ONNX Runtime's dynamic quantizer takes no convolution, so it is run only where it is this."""
    fidelity: str
    """A format for the scorer's figures."""
    scored_every: int = 1


SIGNAL, CHOICE = "{sqnr_db:.1f} dB", "{sqnr_db:.1f} dB, {agreement:.1f}% agree"
MODELS = {
    "resnet50": Entry("ort-static", CHOICE, 2),
    "vit": Entry("ort-dynamic", CHOICE, 8),
    "distilbert": Entry("ort-dynamic", CHOICE),
    "minilm": Entry("ort-dynamic", SIGNAL),
    "distilgpt2": Entry("ort-dynamic", "perplexity {perplexity:.1f} ({float_perplexity:.1f} in float)"),
    "mobilenetv3": Entry("ort-static", CHOICE),
    "ocr-det": Entry("ort-static", "IoU {iou:.3f}"),
    "ocr-rec": Entry("ort-static", "{accuracy:.1f}% of lines"),
    "whisper-encoder": Entry("ort-dynamic", SIGNAL),
    "silero-lstm": Entry("ort-dynamic", SIGNAL),
    "piper": Entry("ort-static", "spectra {spectral_db:.1f} dB apart"),
}
SPEECH = ("whisper-encoder", "silero-lstm", "piper")
"""These are compared with ONNX Runtime's quantizers alone."""

TOOLS = {"graphq": "#0b7a75", "ort-static": "#8d99ae", "ort-dynamic": "#4a5568", "nncf": "#d97706"}
SCRIPTS = SHARED / "zoo"


@dataclass(frozen=True)
class Row:
    model: str
    tool: str
    cost: Cost
    score: dict[str, float]

    @property
    def fidelity(self) -> str:
        return MODELS[self.model].fidelity.format(**self.score)


def python(*arguments: object) -> Cost:
    return measure(sys.executable, "-B", *arguments)  # leaves no bytecode beside the scorer


def run_graphq(folder: Path, data: Path, out: Path) -> Cost:
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=out.parent)  # a first run times its layers too
    return python("-m", "graphq", "quantize", folder / "model.onnx", "--data", data, "-o", out, "--json")


def run_model(folder: Path, tools: list[str], scratch: Path) -> dict[str, Row]:
    name, entry, rows = folder.name, MODELS[folder.name], {}
    left_out = {"ort-dynamic"} - {entry.fast_peer} | ({"nncf"} if name in SPEECH else set())
    for tool in (x for x in tools if x not in left_out):
        click.echo(f"{name}: {tool}", err=True)
        out = scratch / f"{name}-{tool}.onnx"
        try:
            if tool == "graphq":
                cost = run_graphq(folder, folder / "calib", out)
            else:
                cost = python(SCRIPTS / "peers.py", folder, tool, out)
            scored = python(SCRIPTS / "score.py", folder, out, "--every", entry.scored_every)
        except RuntimeError as failure:
            click.echo(f"{name}: {tool} failed: {str(failure).splitlines()[-1]}")
        else:
            rows[tool] = Row(name, tool, cost, json.loads(scored.output))
    return rows


def against_peers(folder: Path, rows: dict[str, Row], scratch: Path) -> list[str]:
    """graphq's latency to the fast peer's, its share in integer kernels, and its CPU time to ort-static's."""
    name, samples = folder.name, folder / "eval"
    ours, peer = (scratch / f"{name}-{tool}.onnx" for tool in ("graphq", MODELS[name].fast_peer))
    latency = python("-m", "benchmarks.latency", samples, ours, peer).output.strip() if peer.exists() else ""
    share = float(python("-m", "benchmarks.kernels", samples, ours).output)
    static = rows.get("ort-static")
    cost = f"{rows['graphq'].cost.cpu_seconds / static.cost.cpu_seconds:.1f}" if static else ""
    return [name, MODELS[name].fast_peer, latency, f"{share:.0%}", cost]


def memory_growth(folder: Path, scratch: Path, once: Cost) -> float:
    many = scratch / f"{folder.name}-many"
    many.mkdir()
    for copy in range(10):
        for file in (folder / "calib").iterdir():
            shutil.copyfile(file, many / f"{copy}-{file.name}")
    return run_graphq(folder, many, scratch / "many.onnx").peak_gb / once.peak_gb


def print_table(headings: list[str], lines: list[list[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *lines):
        click.echo(f"| {' | '.join(cells)} |")
    click.echo()


def cells(row: Row) -> list[str]:
    shares = f"{row.score['latency']:.2f}", f"{row.score['size']:.3f}"
    return [
        row.model,
        row.tool,
        row.fidelity,
        *shares,
        f"{row.cost.cpu_seconds:.0f}",
        f"{row.cost.peak_gb:.2f}",
    ]


def draw(rows: list[Row], path: Path) -> None:
    """A line for each model, with a bar for each tool."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    models = list(dict.fromkeys(row.model for row in rows))
    figure = Figure(figsize=(8, 0.7 + 0.5 * len(models)), layout="constrained")
    error, speed = figure.subplots(1, 2, sharey=True)
    for place, model in enumerate(models):
        own = [row for row in rows if row.model == model]
        for index, row in enumerate(own):
            bar = {"y": place + 0.2 * (index - (len(own) - 1) / 2), "height": 0.19, "color": TOOLS[row.tool]}
            speed.barh(width=row.score["latency"], **bar)
            if "sqnr_db" in row.score:
                error.barh(width=row.score["sqnr_db"], **bar)
            else:
                error.text(0.5, bar["y"], row.fidelity, color=bar["color"], va="center", fontsize=7)
    speed.axvline(1, color="#4a5568", linestyle="--", linewidth=0.8)
    error.set(xlabel="SQNR, dB (longer is better)", yticks=range(len(models)), yticklabels=models)
    speed.set(xlabel="Latency, as a share of float's (shorter is better)")
    error.invert_yaxis()
    for axes in (error, speed):
        axes.spines[["top", "right"]].set_visible(False)
    tools = [Patch(color=TOOLS[tool], label=tool) for tool in dict.fromkeys(row.tool for row in rows)]
    figure.legend(handles=tools, loc="outside upper center", ncols=len(tools), frameon=False)
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("models", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--tools", default=",".join(TOOLS), show_default=True)
@click.option("--plot", type=Path, help="Draw fidelity and latency in this PNG.")
@click.option(
    "--tenfold", multiple=True, metavar="MODEL", help="Also quantize this one with ten times the samples."
)
def main(zoo: Path, models: tuple[str, ...], tools: str, plot: Path | None, tenfold: tuple[str, ...]) -> None:
    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name in models or MODELS:
            found = run_model(zoo / name, tools.split(","), Path(folder))
            rows += found.values()
            if "graphq" in found:
                ratios.append(against_peers(zoo / name, found, Path(folder)))
            if name in tenfold:
                growth = memory_growth(zoo / name, Path(folder), found["graphq"].cost)
                click.echo(f"{name}: ten times the samples take {growth:.2f} of the memory")
    print_table(
        ["Model", "Tool", "Fidelity", "Latency", "Size", "CPU time, s", "Peak, GB"], [*map(cells, rows)]
    )
    print_table(
        ["Model", "Fast peer", "Latency to its", "In integer kernels", "CPU time to ort-static's"], ratios
    )
    if plot:
        draw(rows, plot)


if __name__ == "__main__":
    main()
