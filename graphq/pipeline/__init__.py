"""Passes, the manager that runs them, its observers, and the registry that names them."""

from graphq.pipeline.base import Observer, Pass, RuleInfo
from graphq.pipeline.manager import PassManager, Pipeline, Repeat, run_pass
from graphq.pipeline.observers import Printer, Profile
from graphq.pipeline.registry import create, register, registered
from graphq.pipeline.syntax import parse_pipeline

__all__ = [
    "Observer",
    "Pass",
    "PassManager",
    "Pipeline",
    "Printer",
    "Profile",
    "Repeat",
    "RuleInfo",
    "create",
    "parse_pipeline",
    "register",
    "registered",
    "run_pass",
]
