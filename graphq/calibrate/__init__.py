"""Statistics of the values that a model computes, and the choice of their ranges."""

from graphq.calibrate.calibrators import HistogramCalibrator, MaxCalibrator
from graphq.calibrate.statistics import Statistics
from graphq.calibrate.storage import load_statistics, save_statistics
from graphq.calibrate.weights import calibrate_weights

__all__ = [
    "HistogramCalibrator",
    "MaxCalibrator",
    "Statistics",
    "calibrate_weights",
    "load_statistics",
    "save_statistics",
]
