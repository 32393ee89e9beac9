"""Tests draw the same examples on every machine, go by no clock, and leave nothing behind."""

import math

import pytest
from hypothesis import HealthCheck, settings

from graphq.plan.costs import EstimatedCosts
from graphq.protos.recipe_pb2 import Speeds

settings.register_profile(
    "graphq", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("graphq")

INTEGERS_WIN = Speeds(float_product=1000, integer_product=0.0125)


@pytest.fixture(autouse=True)
def speeds(monkeypatch, tmp_path_factory):
    """Stands in for this machine's timings. Unless a test changes it, integer kernels are far faster."""
    table = Speeds()
    table.CopyFrom(INTEGERS_WIN)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr("graphq.quantizer.stages.MeasuredCosts", lambda *_: EstimatedCosts(table))
    monkeypatch.setattr("graphq.quantizer.stages.measure_latency", lambda *_, **__: None)
    monkeypatch.setattr("graphq.runtime.timing._MAX_WAIT", math.inf)
    return table
