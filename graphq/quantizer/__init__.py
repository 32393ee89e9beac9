"""The whole job: prepare, calibrate, plan, emit, check, fall back."""

from graphq.quantizer.check import BudgetError
from graphq.quantizer.report import Report, Result

__all__ = ["BudgetError", "Report", "Result"]
