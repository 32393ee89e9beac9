"""Tightening the plan until the model that it gives meets the floor."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from graphq.evaluate import Evaluator
from graphq.ir import Model
from graphq.plan import Plan, Planner
from graphq.plan.sensitivity import attribute_error
from graphq.progress import progress, showing_progress
from graphq.schemes import Candidate, Group

_MIN_STEP_DB, _MAX_STEP_DB = 1, 15
_MAX_DOUBT_DB = 4
_AIM_DB = 0.75
"""A trial aims this far above the floor, and one that lands within twice this ends the search."""

_MAX_REFINEMENTS = 3
_MAX_TRIALS = 24
_MISLED_DB, _SURPRISE_DB = 6, 12
"""Estimates are wrong if they fall by the first to little effect, or the effect is the second larger."""


class _Trial(NamedTuple):
    plan: Plan
    headroom_db: float


class Fallback:
    """`search` evaluates the trials. `confirmation` evaluates the outcome, on other samples."""

    def __init__(
        self,
        planner: Planner,
        build: Callable[[Sequence[Candidate]], Model],
        search: Evaluator,
        confirmation: Evaluator,
        tracer: Callable[[], Evaluator],
    ) -> None:
        self._planner, self._search, self._confirmation, self._tracer = planner, search, confirmation, tracer
        self.build = lru_cache(2)(build)

    def best_plan(self) -> Plan:
        """The first plan that is confirmed, or else the one with any quantized layer that came closest."""
        first = self._planner.first_plan()
        comparison = self._confirmation.compare(self.build(first.candidates))
        if not (comparison.is_too_inexact and self._planner.has_choices):
            return first
        self._planner.refine()
        failed, margin_db = _Trial(first, comparison.headroom_db), 0.0
        if failed.headroom_db > -_MAX_DOUBT_DB:  # so near the floor, the search's own samples may pass
            failed = _Trial(first, self._search.compare(self.build(first.candidates)).headroom_db)
            margin_db = max(failed.headroom_db - comparison.headroom_db, 0)
        while (found := self._tighten(failed, margin_db)).headroom_db >= margin_db:
            plans = [self._planner.with_overhead(found.plan), found.plan]
            if (widest := self._planner.widest()) and len(found.plan.quantized) < len(widest.quantized):
                plans.insert(0, widest)
            for plan in dict.fromkeys(plans):
                if (headroom := self._confirmation.compare(self.build(plan.candidates)).headroom_db) >= 0:
                    return plan
            # The search's samples flatter the model, so more is asked of them.
            margin_db = found.headroom_db + min(max(-headroom, _MIN_STEP_DB), _MAX_DOUBT_DB)
            failed = found
        widest = self._planner.widest()
        is_met = widest and not self._confirmation.compare(self.build(widest.candidates)).shortfall
        return widest if widest and is_met else found.plan

    def _tighten(self, failed: _Trial, goal_db: float) -> _Trial:
        """The cheapest plan found that has this headroom on the search's samples, or else the last tried."""
        planner, passed, last, start = self._planner, None, failed, failed
        refinements, is_traced, widest = 0, False, planner.widest()
        for _ in progress(range(_MAX_TRIALS), "Falling back to meet the floor"):
            step_db = min(max(goal_db + _AIM_DB - last.headroom_db, -_MAX_STEP_DB), _MAX_STEP_DB)
            limit, high = planner.error(last.plan) / _power(step_db), planner.error(failed.plan)
            if passed is None:
                plan = planner.cheapest(min(limit, high / _power(_MIN_STEP_DB)))
                plan = plan if plan.quantized else planner.most_precise()
                if widest and len(plan.quantized) < len(widest.quantized) and planner.error(widest) < high:
                    plan = widest
            else:
                low = planner.error(passed.plan)
                plan = planner.cheapest(limit if low < limit < high else math.sqrt(low * high))
            if any(plan.candidates == x.plan.candidates for x in (failed, passed) if x):
                break
            with showing_progress(None):
                last = _Trial(plan, self._search.compare(self.build(plan.candidates)).headroom_db)
            refinements += passed is not None
            if last.headroom_db >= goal_db:
                passed = last
            else:
                failed = last
            if passed and (passed.headroom_db < goal_db + 2 * _AIM_DB or refinements == _MAX_REFINEMENTS):
                break
            if not is_traced and self._is_misled(start, last):
                self._trace(failed.plan)
                is_traced, last, failed = True, start, start
        return passed or failed

    def _is_misled(self, start: _Trial, last: _Trial) -> bool:
        before, after = self._planner.error(start.plan), self._planner.error(last.plan)
        expected_db = 10 * math.log10(before / after) if before and after else math.inf
        gain_db = last.headroom_db - start.headroom_db
        return (
            expected_db >= _MISLED_DB and not gain_db >= expected_db / 3
        ) or gain_db > expected_db + _SURPRISE_DB

    def _trace(self, plan: Plan) -> None:
        evaluator = self._tracer()

        def trial(groups: Collection[Group]) -> float:
            with showing_progress(None):
                model = self.build(tuple(x for x in plan.quantized if x.group in groups))
                return max((output.error_share for output in evaluator.compare(model)), default=0)

        self._planner.correct(plan, attribute_error(self._planner.errors(plan), trial))


def _power(db: float) -> float:
    return 10 ** (db / 10)
