"""A tensor on any device gives what the same values give as an array."""

import numpy as np
import pytest

from graphq import GraphqError
from graphq.calibrate import HistogramCalibrator, MaxCalibrator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int8"])
@pytest.mark.parametrize(("num_bins", "skip_zeros"), [(2048, False), (49, True), (1, False)])
def test_histogram(torch, device, dtype, num_bins, skip_zeros):
    noise = torch.randn(300, 700, device=device)
    batches = [
        0 * noise,
        (5 * noise).relu(),
        (20 * noise).T[::2],
        noise[0, 0],
        noise[:0],
        (9 * noise).round(),
    ]
    on_device, on_host = (HistogramCalibrator(num_bins=num_bins, skip_zeros=skip_zeros) for _ in range(2))
    for batch in batches:
        batch = batch.to(getattr(torch, dtype))
        on_device.collect(batch)
        on_host.collect(batch.double().cpu().numpy())
        np.testing.assert_array_equal(on_device._calib_hist, on_host._calib_hist)
    np.testing.assert_array_equal(on_device._calib_bin_edges, on_host._calib_bin_edges)


@pytest.mark.parametrize("num_bins", [7, 49, 100, 2048, 30_000])
def test_values_on_edges(torch, device, num_bins):
    calibrator = HistogramCalibrator(num_bins=num_bins)
    calibrator.collect(torch.arange(num_bins + 1, device=device) * 49)
    assert calibrator._calib_hist.tolist() == [1] * (num_bins - 1) + [2]


def test_counts_beyond_the_integers_of_float32(torch, device):
    calibrator, size = HistogramCalibrator(), 2**24 + 3
    calibrator.collect(torch.ones(size, device=device))
    assert (calibrator._calib_hist[0], calibrator._calib_hist[-1]) == (0, size)


@pytest.mark.parametrize("axis", [None, 1, (0, -1), (0, 1, 2)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_max(torch, device, axis, dtype):
    x = torch.randn(4, 5, 6, device=device, dtype=getattr(torch, dtype), requires_grad=True)
    on_device, on_host = MaxCalibrator(axis=axis), MaxCalibrator(axis=axis)
    on_device.collect(x)
    on_host.collect(x.detach().float().cpu().numpy())
    np.testing.assert_array_equal(on_device.compute_amax(), on_host.compute_amax(), strict=True)


def test_only_the_counts_reach_the_host(torch, device, monkeypatch):
    moved, cpu = [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: moved.append(self.numel()) or cpu(self))
    HistogramCalibrator().collect(torch.randn(1_000_000, device=device))
    assert 0 < sum(moved) < 2100


def test_nan_is_refused(torch, device):
    for calibrator in (HistogramCalibrator(), MaxCalibrator()):
        with pytest.raises(GraphqError, match="NaN"):
            calibrator.collect(torch.tensor([1.0, torch.nan, 2.0], device=device))
