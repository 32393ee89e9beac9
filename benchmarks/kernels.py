"""The share of a model's time that goes to integer kernels: `python -m benchmarks.kernels SAMPLES MODEL`."""

import sys
import tempfile
from pathlib import Path

import graphq
from graphq.runtime.onnxruntime import OrtSession
from graphq.runtime.samples import read_samples

INTEGER_KERNELS = {
    "ConvInteger", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat",
    "MatMulNBits", "QGemm", "QLinearConv", "QLinearMatMul",
}  # fmt: skip
RUNS = 4

if __name__ == "__main__":
    model = graphq.load(sys.argv[2])
    feed = read_samples(sys.argv[1], model)[0]
    with tempfile.TemporaryDirectory() as folder:
        session = OrtSession(model, threads=1, profile=Path(folder, "profile"))
        for _ in range(RUNS):
            session.run(feed)
        seconds = [(op, min(times)) for (op, _), times in session.end_profile().items()]
    print(sum(x for op, x in seconds if op in INTEGER_KERNELS) / sum(x for _, x in seconds))
