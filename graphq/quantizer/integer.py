"""The static and dynamic modes: build, check, and raise layers to float until the result is good enough."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from graphq.calibrate.layers import find_layers
from graphq.evaluate import Evaluator, Floor
from graphq.ir import Model
from graphq.passes.probes import own_noise
from graphq.passes.qdq import saturating_layers
from graphq.plan import Settings
from graphq.plan.recipe import load_recipe
from graphq.plan.selection import NO_RANGE, has_integer_weight
from graphq.progress import showing_progress
from graphq.quantizer.budget import fewest_to_raise
from graphq.quantizer.build import Build, Evidence
from graphq.quantizer.check import runs_fused
from graphq.quantizer.decisions import recipe_text, treatments
from graphq.quantizer.preparation import prepared
from graphq.quantizer.report import Report, Result
from graphq.quantizer.sensitivity import rank_layers
from graphq.runtime import Feed
from graphq.runtime.inputs import generate_inputs

_RANKING_SAMPLES = 4
_MAX_TIGHTENING_DB = 6
_EXTRA_TIGHTENING_DB = 0.5

_UNUSED_RANGE = "The recipe's result_range for {} has no effect: no such result is quantized."


class IntegerJob:
    """`result` is always the model that the current recipe gives."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        evidence: Evidence,
        samples: Sequence[Feed],
    ) -> None:
        self._prepared = prepared(model)
        settings.require_matches(self._prepared)
        self._evidence, self._samples = evidence, samples
        self._raised: dict[str, str] = {}
        self._notes: list[str] = []
        self._rebuild(settings)

    def meet(self, search: Evaluator, confirmation: Evaluator) -> None:
        """Meet the floor, or else come as near to it as a model with any quantized layer can."""
        first = confirmation.compare(self._model)
        if not first.shortfall or any(output.kind == "empty" for output in first):
            return
        if self._build.may_gain_from_time:
            self._lift_allowance(lambda model: confirmation.compare(model).headroom_db > first.headroom_db)
        ranked: list[str] = []
        while (headroom := confirmation.compare(self._model).headroom_db) < 0 and len(
            self._build.quantized
        ) > 1:
            # If the search's samples already pass, they flatter the model, so more is asked of them.
            goal = search.compare(self._model).headroom_db
            goal = 0 if goal < 0 else goal + min(-headroom, _MAX_TIGHTENING_DB) + _EXTRA_TIGHTENING_DB
            ranked = [x for x in ranked or self._ranked(search.floor) if x in self._build.quantized]
            chosen = self._fewest(ranked[:-1], search, goal)
            self._raise(chosen or ranked[:-1], "raised to meet the floor")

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

    def _lift_allowance(self, better: Callable[[Model], bool]) -> None:
        """More operators around the integer kernels cost less time than layers in float."""
        before = self._build, self._model
        self._rebuild(self._build.settings.unhurried())
        if better(self._model):
            self._notes.append("Ignored max_overhead to reach the accuracy floor; the model may run slower.")
        else:
            self._build, self._model = before

    def _raise(self, names: Sequence[str], reason: str) -> None:
        self._raised |= dict.fromkeys(names, reason)
        settings = self._build.settings.excluding(names)
        # Fewer layers earn less time, and the others must keep the forms with which they were tried.
        self._rebuild(settings if self._build.balance.hurried else settings.unhurried())

    def _ranked(self, floor: Floor) -> list[str]:
        build = self._build
        fused = runs_fused(build.settings.target)
        samples = self._samples or generate_inputs(self._prepared, _RANKING_SAMPLES)
        floor = replace(floor, metric=None, max_drop=None)
        evaluator = Evaluator(
            self._prepared, samples, floor, self._evidence.provider, fused, max_samples=_RANKING_SAMPLES
        )

        def output_noise(names: Collection[str]) -> float:
            with showing_progress(None):
                share = max((x.error_share for x in evaluator.compare(build.model(names))), default=0)
                return min(share * 10 ** (-floor.sqnr / 10), 1e3)

        own = own_noise(
            build.balanced, self._model, samples[:2], provider=self._evidence.provider, fused=fused
        )
        return rank_layers({name: own.get(name, 0.0) for name in build.quantized}, output_noise)

    def _fewest(self, ranked: Sequence[str], search: Evaluator, goal_db: float) -> list[str] | None:
        layers, model = {*self._build.quantized}, self._build.model
        return fewest_to_raise(
            ranked, lambda raised: search.compare(model(layers - {*raised})).headroom_db >= goal_db
        )
