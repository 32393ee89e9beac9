"""The debugger on real models: its advice, its ranking and its cost.

python -m benchmarks.debugger ZOO [--only advice|ranking|cost] [--models A,B] [--work FOLDER]

ZOO holds the models that shared/zoo/build.py exports. The first run quantizes them with ONNX
Runtime, which takes some minutes; with --work, later runs reuse those files.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import SHARED, measure

MODELS = "minilm,distilbert,distilgpt2,resnet50,vit"
GRAPHQ = sys.executable, "-m", "graphq"
PEERS = sys.executable, SHARED / "zoo" / "peers.py"
SPOILING_FACTOR = 4
SCORED_SAMPLES = 24

RUIN = """
import sys, numpy, pathlib
from onnxruntime import quantization
folder, out = pathlib.Path(sys.argv[1]), sys.argv[2]
feeds = (dict(numpy.load(file)) for file in sorted((folder / "calib").glob("*.npz")))
reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
quantization.quantize_static(
    folder / "model.onnx", out, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
)
"""


def by_peer(folder: Path, peer: str, work: Path) -> Path:
    path = work / f"{folder.name}-{peer}.onnx"
    if not path.exists() and peer == "ruined":
        measure(sys.executable, "-c", RUIN, folder, path)
    elif not path.exists():
        measure(*PEERS, folder, peer, path)
    return path


def subset(folder: Path, count: int, work: Path) -> Path:
    files, chosen = sorted(folder.glob("*.npz")), work / f"{folder.parent.name}-{folder.name}-{count}"
    if not chosen.exists():
        chosen.mkdir()
        for file in files[:: max(len(files) // count, 1)][:count]:
            (chosen / file.name).symlink_to(file.resolve())
    return chosen


def advice(zoo: Path, names: list[str], work: Path) -> None:
    print("| Model | Causes named | Before | After the advice |\n|---|---|---|---|")
    for name, peer in (("distilbert", "ruined"), ("vit", "ort-static")):
        if name not in names:
            continue
        model, quantized = zoo / name / "model.onnx", by_peer(zoo / name, peer, work)
        recipe, mended = work / f"{name}.txtpb", work / f"{name}-mended.onnx"
        scored = "--data", subset(zoo / name / "eval", SCORED_SAMPLES, work), "--json"
        found = json.loads(
            measure(*GRAPHQ, "debug", model, quantized, *scored, "--save-recipe", recipe).output
        )
        measure(*GRAPHQ, "quantize", model, "-o", mended, "--data", zoo / name / "calib", "--recipe", recipe)
        after = json.loads(measure(*GRAPHQ, "compare", model, mended, *scored).output)["sqnr_db"]
        causes = ", ".join(cause["kind"] for cause in found["causes"])
        print(f"| {name}, {peer} | {causes} | {found['sqnr_db']:.1f} dB | {after:.1f} dB |", flush=True)


def spoil(source: str, target: str) -> None:
    """Multiply the weight scale of the middle layer, and print that layer's name."""
    import onnx
    from onnx import numpy_helper

    model = onnx.load(source)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    decoders = {
        x.output[0]: x for x in model.graph.node if x.op_type == "DequantizeLinear" and x.input[0] in stored
    }
    layers = [
        x for x in model.graph.node if x.op_type in ("Conv", "Gemm", "MatMul") and x.input[1] in decoders
    ]
    layer = layers[len(layers) // 2]
    decoder = decoders[layer.input[1]]
    scale = numpy_helper.to_array(stored[decoder.input[1]])
    model.graph.initializer.append(
        numpy_helper.from_array((scale * SPOILING_FACTOR).astype(scale.dtype), "spoiled")
    )
    decoder.input[1] = "spoiled"
    onnx.save(model, target)
    print(layer.name)


def ranking(zoo: Path, names: list[str], work: Path) -> None:
    print("| Model | Spoiled layer | Its rank | Its own SQNR | The worst other's |\n|---|---|---|---|---|")
    for name in names:
        source, spoiled = by_peer(zoo / name, "ort-static", work), work / "spoiled.onnx"
        call = "import sys; from benchmarks.debugger import spoil; spoil(*sys.argv[1:])"
        victim = measure(sys.executable, "-c", call, source, spoiled).output.strip()
        data = "--data", subset(zoo / name / "eval", 2, work), "--json"
        layers = json.loads(measure(*GRAPHQ, "debug", zoo / name / "model.onnx", spoiled, *data).output)[
            "layers"
        ]
        rank = [layer["name"] for layer in layers].index(victim)
        own, other = layers.pop(rank)["own_sqnr_db"], layers[0]["own_sqnr_db"]
        print(f"| {name} | `{victim}` | {rank + 1} | {own:.1f} dB | {other:.1f} dB |", flush=True)


def cost(zoo: Path, names: list[str], work: Path) -> None:
    print("| Model | Samples | Float's CPU time | CPU ratio | Wall ratio | Peak | Peak on 8 samples |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        folder = zoo / name
        command = *GRAPHQ, "debug", folder / "model.onnx", by_peer(folder, "ort-static", work), "--data"
        floor = measure(*PEERS, folder, "float", work / "unused.onnx")
        whole, few = measure(*command, folder / "calib"), measure(*command, subset(folder / "calib", 8, work))
        count = len(list((folder / "calib").glob("*.npz")))
        ratios = whole.cpu_seconds / floor.cpu_seconds, whole.wall_seconds / floor.wall_seconds
        times = f"{floor.cpu_seconds:.1f} s | {ratios[0]:.1f} | {ratios[1]:.1f}"
        print(f"| {name} | {count} | {times} | {whole.peak_gb:.2f} GB | {few.peak_gb:.2f} GB |", flush=True)


def main() -> None:
    parts = {"advice": advice, "ranking": ranking, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--models", default=MODELS)
    parser.add_argument("--work", type=Path, help="where to keep the quantized models")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        work.mkdir(exist_ok=True)
        for part in [arguments.only] if arguments.only else parts:
            parts[part](arguments.zoo, arguments.models.split(","), work)
            print()


if __name__ == "__main__":
    main()
