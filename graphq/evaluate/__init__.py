"""Judging a model against its float reference: each output as it is used, and all against one floor."""

from graphq.evaluate.comparer import Comparer
from graphq.evaluate.comparison import Comparison, OutputError
from graphq.evaluate.draws import pin_draws
from graphq.evaluate.evaluator import Evaluator
from graphq.evaluate.floor import Floor
from graphq.evaluate.split import Split, split_samples

__all__ = [
    "Comparer",
    "Comparison",
    "Evaluator",
    "Floor",
    "OutputError",
    "Split",
    "pin_draws",
    "split_samples",
]
