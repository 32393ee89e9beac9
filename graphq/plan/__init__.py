"""The planner: one table of candidates, one solver and one emitter."""

from graphq.plan.emitter import Emitter
from graphq.plan.planner import Plan, Planner

__all__ = ["Emitter", "Plan", "Planner"]
