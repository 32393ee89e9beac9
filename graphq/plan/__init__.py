"""Recipe, target and statistics in; decisions out, as plain data. Nothing here edits a model."""

from graphq.plan.balance import Balance, blind_balance, choose_balance
from graphq.plan.input_forms import InputForm, TokenScale
from graphq.plan.planner import LayerPlan, Plan, calibrated_plan, make_plan, observed_values
from graphq.plan.recipe import RecipeSource, Settings
from graphq.plan.weights import TablePlan, WeightPlan

__all__ = [
    "Balance",
    "InputForm",
    "LayerPlan",
    "Plan",
    "RecipeSource",
    "Settings",
    "TablePlan",
    "TokenScale",
    "WeightPlan",
    "blind_balance",
    "calibrated_plan",
    "choose_balance",
    "make_plan",
    "observed_values",
]
