"""The ways to run a layer, one file each."""

from graphq.schemes import contrib, dynamic, float16, npu, planar, static, tflite, weights, weights4  # noqa: F401  # they register themselves
from graphq.schemes.base import (
    Candidate,
    Context,
    Group,
    Reason as Reason,
    Scheme,
    register_scheme,
    schemes as schemes,
)
from graphq.schemes.survey import Survey

__all__ = ["Candidate", "Context", "Group", "Scheme", "Survey", "register_scheme"]
