"""How much error is allowed, and the fewest layers to leave in float so as to stay within it."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache

from graphq.errors import CheckError, InputError
from graphq.ir import Model
from graphq.quantizer.judge import Judge
from graphq.quantizer.report import Result

_MOST_LAYERS_RECONSIDERED = 8


class BudgetError(CheckError):
    """No quantized model stays within the budget. `closest` is the one that came nearest."""

    def __init__(self, message: str, closest: Result) -> None:
        super().__init__(message)
        self.closest = closest


@dataclass(frozen=True)
class Budget:
    min_sqnr: float | None = None
    metric: Callable[[Model], float] | None = None
    min_score: float = -math.inf

    @classmethod
    def of(
        cls,
        model: Model,
        min_sqnr: float | None,
        metric: Callable[[Model], float] | None,
        max_drop: float | None,
    ) -> Budget | None:
        if (metric is None) != (max_drop is None):
            raise InputError("metric and max_drop go together")
        if min_sqnr is not None and not math.isfinite(min_sqnr):
            raise InputError(f"the least SQNR must be a finite number of dB, not {min_sqnr}")
        if metric is None or max_drop is None:
            return None if min_sqnr is None else cls(min_sqnr)
        if not 0 <= max_drop < math.inf:
            raise InputError(f"max_drop must be a finite number from 0 up, not {max_drop}")
        if not math.isfinite(score := _score(metric, model)):
            raise InputError(f"the metric must give the float model a finite score, not {score}")
        return cls(min_sqnr, metric, score - max_drop)

    def shortfall(self, model: Model, judge: Judge | None) -> str | None:
        """By how much the model misses the budget, in words; None if it does not."""
        if (
            self.min_sqnr is not None
            and judge
            and not (sqnr := judge.compare(model).sqnr_db) >= self.min_sqnr
        ):
            return f"{sqnr:.1f} dB, where {self.min_sqnr:g} dB are asked for"
        if self.metric is not None and not (score := _score(self.metric, model)) >= self.min_score:
            return f"a score of {score:.6g}, where {self.min_score:.6g} is asked for"
        return None


def _score(metric: Callable[[Model], float], model: Model) -> float:
    score = metric(model.copy())
    try:
        return float(score)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the metric must return one number, not a {type(score).__name__}") from None


def fewest_to_raise(ranked: Sequence[str], suffices: Callable[[Collection[str]], bool]) -> list[str] | None:
    """A short list of the ranked layers that is enough to leave in float; None if all of them are not."""

    @cache
    def enough(names: tuple[str, ...]) -> bool:
        return suffices(names)

    # Doubling first: the answer is usually small, and a model with few float layers loads fastest.
    high = 1
    while not enough(tuple(ranked[:high])):
        if high >= len(ranked):
            return None
        high *= 2
    counts = range(high // 2 + 1, min(high, len(ranked)) + 1)
    raised = list(ranked[: counts[bisect.bisect_left(counts, True, key=lambda n: enough(tuple(ranked[:n])))]])
    for name in raised[-2::-1][:_MOST_LAYERS_RECONSIDERED]:
        if enough(rest := tuple(other for other in raised if other != name)):
            raised = list(rest)
    return raised
