"""From the table of candidates to a plan. The planner never edits the model, nor reads an edited one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from graphq.evaluate import Floor
from graphq.evaluate.split import spread_over
from graphq.ir import Model
from graphq.layers import Conv
from graphq.plan.candidates import Entry, propose
from graphq.plan.costs import DecodingCosts, EstimatedCosts
from graphq.plan.pricing import Size, Time
from graphq.plan.selection import computes_in_integers
from graphq.plan.sensitivity import Sensitivities
from graphq.plan.solver import Choice, Problem, Row
from graphq.schemes import Candidate, Context, Group, Reason

_MIN_BUDGET = 50
"""In operators. In a tiny model any one costs as much as a layer, and yet very little."""

_USUAL_SPEED, _MAX_STRETCH, _STRETCHED_ERROR = 0.6, 2, 0.7
"""A plan that takes under 0.6 of float's time gets up to twice the default budget, if that gains 1.5 dB.

The operators that buy accuracy cost as much beside faster kernels, and the model should get no worse.
"""

_DOMINANT_ERROR, _DOMINANT_SIZE = 2 / 3, 1 / 3
"""A weight that makes this share of the error keeps 8 bits beyond the budget, if it is no larger."""

_BARGAIN_BUDGET, _BARGAIN_ERROR = 5, 1 / 10
"""The default latency budget grows this much if that gains 10 dB, and keeps as many layers in integers."""

_Options: TypeAlias = Sequence[Sequence[Candidate]]
"""For each group, the candidates among which to choose."""


@dataclass(frozen=True)
class Plan:
    candidates: tuple[Candidate, ...]
    """One for each group."""
    reasons: tuple[str, ...]

    @property
    def quantized(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.scheme.name != "float"]

    def changed_to(self, candidates: Sequence[Candidate], reason: Reason) -> Plan:
        """Reasons are about schemes, so another candidate of the same scheme keeps the one that it had."""
        steps = zip(self.candidates, candidates, self.reasons, strict=True)
        return Plan(tuple(candidates), tuple(why if a.scheme is b.scheme else reason for a, b, why in steps))


class Planner:
    """A mode with integer schemes minimizes time, and any other size. Error is local error x sensitivity."""

    def __init__(
        self,
        model: Model,
        groups: Sequence[Group],
        context: Context,
        costs: EstimatedCosts | None = None,
        floor: Floor | None = None,
        provider: str | None = None,
    ) -> None:
        self._model, self._context, self._floor, self._provider = model, context, floor or Floor(), provider
        self.table = propose(model, groups, context)
        costs = costs or EstimatedCosts(context.settings.target.spec.speeds)
        if language := context.decoder:
            tokens = max(feed[language.ids.name].shape[-1] for feed in spread_over(context.samples, 3))
            costs = DecodingCosts(costs, model, language.ids.name, tokens)
        self.time = Time(model, self.table, context, costs)
        self._price = self.time if computes_in_integers(context.settings) else Size()

    @property
    def has_choices(self) -> bool:
        return any(len(entry.steps) > 1 for entry in self.table)

    def first_plan(self) -> Plan:
        """The plan to try before any fallback."""
        return self.with_overhead(self.cheapest())

    def cheapest(self, max_error: float = math.inf) -> Plan:
        """The fastest or smallest plan within this error. Without a limit, no group falls back."""
        options = [entry.at_steps(min(entry.steps.values())) for entry in self.table]
        first = _chosen(options, self._problem(options, weighted=False).cheapest())
        plan = Plan(tuple(first), tuple(map(self._first_reason, self.table, first)))
        if max_error == math.inf:
            return plan
        options = [list(entry.steps) for entry in self.table]
        choice = self._problem(options, penalized=True).cheapest(max_error)
        return plan.changed_to(_chosen(options, choice), Reason.FLOOR)

    def with_overhead(self, plan: Plan) -> Plan:
        """The most accurate plan that costs no more than the recipe allows beyond this one."""
        by_time = self._price is self.time
        spends = by_time or (self._context.samples and self._context.settings.mode == "weights4")
        if not spends or not self.has_choices:
            return plan
        steps = [entry.steps[chosen] for entry, chosen in zip(self.table, plan.candidates, strict=True)]
        options = [
            x.at_steps(step, step if by_time else max(step, 1))
            for x, step in zip(self.table, steps, strict=True)
        ]
        # A gap in an integer region costs more than its estimate, so only a shortfall justifies one.
        if Reason.FLOOR not in plan.reasons and not self._context.settings.recipe.HasField("max_overhead"):
            options = [
                [x for x in each if x.in_region or not _is_integer_convolution(chosen)]
                for each, chosen in zip(options, plan.candidates, strict=True)
            ]
        start = [each.index(chosen) for each, chosen in zip(options, plan.candidates, strict=True)]
        problem = self._problem(options, weighted=False)
        budget, choice = self._budget(plan, problem.cost(start)), problem.least_error()
        if problem.cost(choice) > problem.cost(start) + budget:
            problem = self._problem(options)
            choice = problem.most_accurate(start, budget)
            choice = self._beyond_default(problem, options, start, choice) if by_time else choice
            dominant = self._dominant(plan) if budget and not by_time else None
            if dominant is not None and choice[dominant] == start[dominant]:
                choice = [*start[:dominant], problem.least_error()[dominant], *start[dominant + 1 :]]
        return plan.changed_to(_chosen(options, choice), Reason.ACCURACY)

    def in_float(self) -> Plan:
        """Every group at its last step of fallback."""
        last = [max(entry.steps, key=entry.steps.__getitem__) for entry in self.table]
        return self.cheapest().changed_to(last, Reason.FLOOR)

    def widest(self) -> Plan | None:
        """The plan with 16 bits throughout, for an NPU. It is tried before any layer falls back to float."""
        if not self._context.settings.target.is_npu:
            return None
        steps = ({x: step for x, step in entry.steps.items() if x.scheme.for_npu} for entry in self.table)
        first = self.cheapest()
        last = [max(x, key=x.__getitem__, default=y) for x, y in zip(steps, first.candidates, strict=True)]
        return first.changed_to(last, Reason.FLOOR)

    def most_precise(self) -> Plan:
        """Everything in float, but for the one candidate that has the least error."""
        plan = self.in_float()
        others = [x for entry in self.table for x in entry.steps if x.scheme.name != "float"]
        if plan.quantized or not others:
            return plan
        best = min(others, key=self._sensitivities.error)
        return plan.changed_to([best if x.group is best.group else x for x in plan.candidates], Reason.FLOOR)

    def could_run_in_float(self, plan: Plan) -> bool:
        """Whether some group runs another kernel than float's, though its mode does not insist."""
        return any(
            chosen.timed_as != "float" and other.timed_as == "float"
            for entry, chosen in zip(self.table, plan.candidates, strict=True)
            for other in entry.at_steps(entry.steps[chosen])
        )

    def errors(self, plan: Plan) -> dict[Group, float]:
        """The estimates, as shares of what the floor allows. The first call runs the model many times."""
        return {candidate.group: self._sensitivities.error(candidate) for candidate in plan.quantized}

    def error(self, plan: Plan) -> float:
        return sum(self.errors(plan).values())

    def refine(self) -> None:
        """Measure more, before a fallback relies on the estimates."""
        self._sensitivities.refine()

    def correct(self, plan: Plan, errors: Mapping[Group, float]) -> None:
        """Replace the estimates for the plan's groups with measured errors."""
        for candidate in plan.quantized:
            self._sensitivities.correct(candidate, errors[candidate.group])

    @cached_property
    def _sensitivities(self) -> Sensitivities:
        return Sensitivities(self._model, self.table, self._context, self._floor, self._provider)

    def _problem(self, options: _Options, *, weighted: bool = True, penalized: bool = False) -> Problem:
        """The solver's problem. Unless it is `weighted` it has local errors, which need no runs."""
        if all(len(each) == 1 for each in options):
            return Problem([[Row(0, 0)] for _ in options])
        rows, size = [], sum(entry.group.size for entry in self.table)
        total = sum(max(map(self._price.of, each)) for each in options)
        for entry, each in zip(self.table, options, strict=True):
            costs, step = list(map(self._price.of, each)), 0.0
            if penalized and self._price is self.time:  # a step back costs most where the weight is large
                step = max(costs) + total * entry.group.size / size
            errors = (self._sensitivities.error(x) if weighted else x.local_error for x in each)
            priced = zip(each, costs, errors, strict=True)
            rows.append([Row(cost + step * entry.steps[x], error, x.in_region) for x, cost, error in priced])
        return Problem(rows, self._price.links)

    def _budget(self, plan: Plan, cost: float) -> float:
        settings = self._context.settings
        if self._price is not self.time:
            widening = sum(x.group.size * max(8 - x.bits, 0) for x in plan.candidates)
            is_halved = self._context.decoder and not settings.recipe.HasField("eight_bit_share")
            return settings.recipe.eight_bit_share * widening / (2 if is_halved else 1)
        budget = settings.recipe.max_overhead * cost
        nodes = (layer.node for entry in self.table for layer in entry.group.layers)
        if settings.mode == "auto" and not any(map(settings.asks_for_activations, nodes)):
            return max(min(budget, self.time.in_float - cost), 0)
        return max(budget, _MIN_BUDGET * self.time.costs.operator(1))

    def _beyond_default(self, problem: Problem, options: _Options, start: Choice, choice: Choice) -> Choice:
        """A more accurate choice, if some time beyond the default budget gains much."""
        settings, cost, in_float = self._context.settings, problem.cost(start), self.time.in_float
        if settings.mode != "auto" or settings.recipe.HasField("max_overhead") or not 0 < cost < in_float:
            return choice

        def with_budget(factor: float) -> Choice:
            return problem.most_accurate(
                start, min(factor * settings.recipe.max_overhead * cost, in_float - cost)
            )

        def integers(some: Choice) -> int:
            return sum(candidate.timed_as != "float" for candidate in _chosen(options, some))

        bargain, error = with_budget(_BARGAIN_BUDGET), problem.error(choice)
        if integers(bargain) >= integers(choice) and problem.error(bargain) < _BARGAIN_ERROR * error:
            return bargain
        stretch = min(_USUAL_SPEED * in_float / cost, _MAX_STRETCH)
        better = with_budget(stretch) if stretch > 1 and self._context.decoder is None else choice
        return better if problem.error(better) < _STRETCHED_ERROR * error else choice

    def _dominant(self, plan: Plan) -> int | None:
        errors, size = self.errors(plan), sum(entry.group.size for entry in self.table)
        for index, group in enumerate(entry.group for entry in self.table):
            if (
                errors.get(group, 0) > _DOMINANT_ERROR * sum(errors.values())
                and group.size <= _DOMINANT_SIZE * size
            ):
                return index
        return None

    def _first_reason(self, entry: Entry, chosen: Candidate) -> str:
        is_auto = self._context.settings.mode == "auto"
        if entry.is_pinned:
            return entry.refusal or Reason.RECIPE
        if is_auto and any(candidate.scheme.computes_in_integers for candidate in entry.steps):
            return Reason.FASTEST if chosen.scheme.computes_in_integers else Reason.NO_FASTER
        if entry.refusal and (entry.steps[chosen] or is_auto):
            return entry.refusal
        return Reason.TABLE if not entry.group.by_input and self._price is self.time else Reason.MODE


def _is_integer_convolution(candidate: Candidate) -> bool:
    return candidate.in_region and isinstance(candidate.group.layers[0], Conv)


def _chosen(options: _Options, choice: Choice) -> list[Candidate]:
    return [each[index] for each, index in zip(options, choice, strict=True)]
