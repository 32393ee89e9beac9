"""Models above 2 GB, made of 64 MB tensors: `python -m benchmarks.large_models`.

It needs about 10 GB in the temporary folder, and memory to run the 3 GB model twice over.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import measure

GRAPHQ = Path(sys.executable).with_name("graphq")
WIDTH = 4096
LAYERS_PER_GB = 16


def generate(folder: Path, gigabytes: int) -> None:
    """A chain of residual layers with external data, its samples, and its output on one more input."""
    import numpy as np
    import onnx
    from onnx import helper

    random = np.random.default_rng(0)
    base = random.standard_normal((WIDTH, WIDTH), np.float32) / (10 * WIDTH**0.5)
    np.savez(folder / "samples.npz", x0=random.standard_normal((32, WIDTH), np.float32))
    first = x = random.standard_normal((2, WIDTH), np.float32)
    nodes, weights, count = [], [], gigabytes * LAYERS_PER_GB
    with (folder / "weights").open("wb") as file:
        for index in range(count):
            weight = np.roll(base, (index, 7 * index), (0, 1))  # distinct, and far quicker than drawing anew
            tensor = onnx.TensorProto(name=f"w{index}", dims=weight.shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell()), ("length", weight.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
            weights.append(tensor)
            nodes += [
                helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"product{index}"]),
                helper.make_node("Tanh", [f"product{index}"], [f"update{index}"]),
                helper.make_node("Add", [f"x{index}", f"update{index}"], [f"x{index + 1}"]),
            ]
            x = x + np.tanh(x @ weight)
    rows = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=["batch", WIDTH])
    graph = helper.make_graph(nodes, "chain", [rows("x0")], [rows(f"x{count}")], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.savez(folder / "expected.npz", x=first, y=x)


def fidelity(folder: Path) -> float:
    """Of the result in ONNX Runtime against NumPy's float run, on what the layers add to the input."""
    import numpy as np
    import onnxruntime

    expected = np.load(folder / "expected.npz")
    session = onnxruntime.InferenceSession(folder / "out.onnx", providers=["CPUExecutionProvider"])
    (actual,) = session.run(None, {"x0": expected["x"]})
    return 20 * float(
        np.log10(np.linalg.norm(expected["y"] - expected["x"]) / np.linalg.norm(actual - expected["y"]))
    )


def elsewhere(function: Any, *arguments: object) -> Any:
    """This process must stay small: its size would count towards the peaks of those that it starts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def row(gigabytes: int, mode: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        elsewhere(generate, folder, gigabytes)
        data = ("--data", folder / "samples.npz") if mode == "static" else ()
        cost = measure(
            GRAPHQ, "quantize", folder / "model.onnx", "-o", folder / "out.onnx", "--mode", mode, *data
        )
        size = sum(path.stat().st_size for path in folder.glob("out.onnx*")) / 2**30
        return (
            f"| {gigabytes} GB | {mode} | {cost.cpu_seconds:.0f} s | {cost.peak_gb:.2f} GB | {size:.2f} GB | "
            f"{elsewhere(fidelity, folder):.1f} dB |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["6:weights", "3:static"], metavar="GIGABYTES:MODE")
    cases = [case.split(":") for case in parser.parse_args().cases]
    print("| Model | mode | CPU time | peak memory | result | SQNR of its run |\n|---|---|---|---|---|---|")
    for gigabytes, mode in cases:
        print(row(int(gigabytes), mode), flush=True)


if __name__ == "__main__":
    main()
