"""`HistogramCalibrator.collect` on a GPU, against plain PyTorch: python -m benchmarks.calibration_gpu"""

import statistics
import time
from collections.abc import Callable

import torch

from graphq.calibrate import HistogramCalibrator

SIZE = 64 << 20


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(33):
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[3:])


def plain(x: torch.Tensor) -> torch.Tensor:
    magnitudes = x.abs()
    return magnitudes.histc(2048, 0, magnitudes.max().item())


def row(label: str, x: torch.Tensor) -> str:
    calibrator = HistogramCalibrator()
    theirs, ours = milliseconds(lambda: plain(x)), milliseconds(lambda: calibrator.collect(x))
    return f"| {label} | {theirs:.2f} ms | {ours:.2f} ms | {theirs / ours:.1f} |"


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    torch.manual_seed(0)
    x = torch.randn(SIZE, device="cuda")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| 64 million float32 values | abs, max, histc | collect | times as fast |\n|---|---|---|---|")
    print(row("ReLU outputs", x.relu()))
    print(row("normal", x))


if __name__ == "__main__":
    main()
