"""The whole job: prepare, calibrate, plan, edit, check, repair."""

from graphq.quantizer.check import BudgetError
from graphq.quantizer.report import Report, Result

__all__ = ["BudgetError", "Report", "Result"]
