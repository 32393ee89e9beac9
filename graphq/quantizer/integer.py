"""The static and dynamic modes: build, check, and raise layers to float until the result is good enough."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from graphq.calibrate.layers import find_layers
from graphq.ir import Model
from graphq.passes.probes import own_noise
from graphq.passes.qdq import saturating_layers
from graphq.plan import Settings
from graphq.plan.recipe import load_recipe
from graphq.plan.selection import NO_RANGE, has_integer_weight
from graphq.progress import showing_progress
from graphq.quantizer.budget import Budget, fewest_to_raise
from graphq.quantizer.build import Build, Evidence
from graphq.quantizer.decisions import recipe_text, treatments
from graphq.quantizer.judge import COLLAPSED_DB, POOR_DB, Judge, health_db
from graphq.quantizer.preparation import prepared
from graphq.quantizer.report import Report, Result
from graphq.quantizer.sensitivity import rank_layers
from graphq.runtime import Feed
from graphq.runtime.inputs import generate_inputs

_RANKING_SAMPLES = 4
_WORTH_SLOWING_DB = 1
_SHARE_REPAIRED = 1 / 3
"""Unasked, no more of the layers than this go back to float."""

_UNUSED_RANGE = "The recipe's result_range for {} has no effect: no such result is quantized."


class IntegerJob:
    """`result` is always the model that the current recipe gives."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        evidence: Evidence,
        judge: Judge | None,
        samples: Sequence[Feed],
    ) -> None:
        self._prepared = prepared(model)
        settings.require_matches(self._prepared)
        self._evidence, self._judge, self._samples = evidence, judge, samples
        self._raised: dict[str, str] = {}
        self._notes: list[str] = []
        self._rebuild(settings)

    def meet(self, budget: Budget) -> None:
        """Get within the budget, or else as near to it as a model with any quantized layer can."""

        def within(model: Model) -> bool:
            return budget.shortfall(model, self._judge) is None

        if self._build.may_gain_from_time and not within(self._model):
            self._lift_allowance("meet the budget")
        ranked: list[str] | None = None
        # A layer in float is no longer rebalanced, so the rebuilt model differs a little from the one tried.
        while not within(self._model) and len(self._build.quantized) > 1:
            ranked = [x for x in ranked or self._ranked() if x in self._build.quantized]
            chosen = self._fewest(ranked[:-1], within)
            self._raise(chosen or ranked[:-1], "raised to meet the budget")

    def repair(self) -> None:
        """Undo a collapse, if a few layers cause it."""
        if self._judge is None or not self._build.settings.recipe.repair or self._judge.obstacle():
            return
        judge, layers = self._judge, len(self._build.quantized)

        def reaches(goal: float, model: Model) -> bool:
            return health_db(judge.compare(model)) >= goal

        if self._build.may_gain_from_time and (first := health_db(judge.compare(self._model))) < COLLAPSED_DB:
            self._lift_allowance("repair a collapse", partial(reaches, first + _WORTH_SLOWING_DB))
        if layers < 2 or (before := health_db(judge.compare(self._model))) >= COLLAPSED_DB:
            return
        suspects = self._ranked()[: max(1, int(layers * _SHARE_REPAIRED))]
        for goal in (POOR_DB, COLLAPSED_DB):
            if chosen := self._fewest(suspects, partial(reaches, goal)):
                self._raise(chosen, "raised to repair a collapse")
                self._notes.append(
                    f"The first result had collapsed, to {before:.1f} dB. "
                    f"To repair it, these stay in float: {', '.join(chosen)}."
                )
                return

    def result(self, mode: str) -> Result:
        build, recipe = self._build, load_recipe(self._build.settings.recipe)
        recipe.repair = False
        own = {node.label for node in self._prepared.graph.all_nodes()}
        floats = {name: reason for name, reason in build.plan.floats.items() if name in own} | self._raised
        report = Report(mode, build.settings.target_name, treatments(build), floats, notes=list(self._notes))
        for name in {*build.stored_only} - {layer.name for layer in find_layers(self._model)}:
            report.float_layers[name] += "; only its weight is stored in 8 bits"
        report.recipe = recipe_text(recipe, build)
        has_own_ranges = self._describe_given_layers(report)
        if mode == "dynamic" and not build.plan.layers and has_own_ranges:
            report.mode = "static"
        elif mode == "dynamic":
            reason = "" if self._samples else "Without data the mode is dynamic. "
            report.notes.append(f"{reason}Matrix products find their inputs' ranges as the model runs.")
            if NO_RANGE in build.plan.floats.values():
                report.notes.append("The static mode, with --data, makes more layers compute in integers.")
        if self._evidence.statistics is not None:
            report.notes.append(
                "Statistics give only ranges. With --data alone, graphq also moves outliers "
                "and fits the rounding of weights, which is often more accurate."
            )
        report.warnings += map(_UNUSED_RANGE.format, build.unused_result_ranges)
        if build.settings.opset > 13:
            report.notes.append("ONNX Runtime has no 16-bit kernels, so those layers run slowly in it.")
        return Result(self._model, report)

    def _describe_given_layers(self, report: Report) -> bool:
        """Those that the model had quantized already. Says whether there are any."""
        given = [node.label for node in self._prepared.graph.all_nodes() if has_integer_weight(node)]
        report.layers |= dict.fromkeys(given, ("the model's own ranges",))
        if self._build.settings.target.saturates and (at_risk := saturating_layers(self._prepared)):
            report.warnings.append(
                f"{len(at_risk)} of the model's own quantized weights, first that of {at_risk[0].label}, "
                "can saturate on x86 CPUs without VNNI. The pass avoid-saturation stores the same values "
                "as uint8, which is safe but slower. The onnxruntime and integer targets apply it; "
                "--target onnxruntime-vnni keeps int8."
            )
        return bool(given)

    def _rebuild(self, settings: Settings) -> None:
        self._build = Build.decide(self._prepared, settings, self._evidence)
        self._model = self._build.model()

    def _lift_allowance(self, purpose: str, better: Callable[[Model], bool] = lambda _: True) -> None:
        """More operators around the integer kernels cost less time than layers in float."""
        before = self._build, self._model
        self._rebuild(self._build.settings.unhurried())
        if better(self._model):
            self._notes.append(f"To {purpose}, the limit on the time that accuracy may cost was lifted.")
        else:
            self._build, self._model = before

    def _raise(self, names: Sequence[str], reason: str) -> None:
        self._raised |= dict.fromkeys(names, reason)
        settings = self._build.settings.excluding(names)
        # Fewer layers earn less time, and the others must keep the forms with which they were tried.
        self._rebuild(settings if self._build.balance.hurried else settings.unhurried())

    def _ranked(self) -> list[str]:
        build = self._build
        fused = build.settings.target.saturates
        samples = self._samples or generate_inputs(self._prepared, _RANKING_SAMPLES)
        judge = Judge(
            self._prepared, samples, fused=fused, provider=self._evidence.provider, most=_RANKING_SAMPLES
        )

        def output_noise(names: Collection[str]) -> float:
            with showing_progress(None):
                return 10 ** -max(health_db(judge.compare(build.model(names))) / 10, -3)

        own = own_noise(
            build.balanced, self._model, samples[:2], provider=self._evidence.provider, fused=fused
        )
        return rank_layers({name: own.get(name, 0.0) for name in build.quantized}, output_noise)

    def _fewest(self, ranked: Sequence[str], good: Callable[[Model], bool]) -> list[str] | None:
        build = self._build
        return fewest_to_raise(ranked, lambda raised: good(build.model({*build.quantized} - {*raised})))
