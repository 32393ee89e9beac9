"""Property tests draw the same examples on every machine, and leave nothing behind."""

from hypothesis import HealthCheck, settings

settings.register_profile(
    "graphq", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("graphq")
