"""From a prepared float model to an integer one: balance, calibrate, plan, edit."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from graphq.calibrate.statistics import Statistics
from graphq.ir import Model
from graphq.passes.fidelity import EqualizeChannels, MoveOutliers, ScaleTokens
from graphq.passes.prepare import MergeCommonSubexpressions, UpgradeOpset
from graphq.passes.qdq import avoid_saturation, lower_to_integers, move_integers, remove_requantize
from graphq.passes.quantize import InsertQuantizers
from graphq.passes.weights import Weights
from graphq.pipeline import Pass, PassManager
from graphq.plan import Balance, Plan, Settings, blind_balance, calibrated_plan, choose_balance, make_plan
from graphq.plan.chain import result_maker
from graphq.plan.selection import NO_KERNEL, NO_RANGE
from graphq.protos.recipe_pb2 import Target
from graphq.runtime import Feed


@dataclass(frozen=True)
class Evidence:
    """What the ranges come from: stored statistics, or else samples, or else nothing."""

    samples: Sequence[Feed] = ()
    statistics: Statistics | None = None
    provider: str | None = None


@dataclass(frozen=True)
class Build:
    """Everything decided for one recipe. Editing is cheap, so any subset of the layers can be tried."""

    settings: Settings
    balance: Balance
    balanced: Model
    plan: Plan

    @classmethod
    def decide(cls, model: Model, settings: Settings, evidence: Evidence) -> Build:
        samples = evidence.samples if evidence.statistics is None else ()
        if samples:
            balance = choose_balance(model, samples, settings, evidence.provider)
        else:
            balance = blind_balance(model, settings, calibrated=evidence.statistics is not None)
        balancing = [step(balance=balance) for step in (EqualizeChannels, MoveOutliers, ScaleTokens)]
        balanced = PassManager([*balancing, UpgradeOpset(settings.opset)]).run(model)
        if samples:
            plan = calibrated_plan(balanced, samples, settings, evidence.provider)
        else:
            plan = make_plan(balanced, settings, evidence.statistics or Statistics())
        return cls(settings, balance, balanced, plan)

    @property
    def quantized(self) -> list[str]:
        """The names of the layers and lookups that lose precision."""
        return [*self.plan.layers, *self.plan.lookups, *self.stored_only]

    @property
    def may_gain_from_time(self) -> bool:
        """Whether accuracy was given up for an allowance that the user did not set."""
        return self.balance.hurried and not self.settings.recipe.HasField("max_overhead")

    @property
    def stored_only(self) -> list[str]:
        """The layers that must compute in float, but need not take a float's room in the file."""
        return [name for name, reason in self.plan.floats.items() if reason in (NO_KERNEL, NO_RANGE)]

    @property
    def unused_result_ranges(self) -> list[str]:
        """What the recipe names, where it fixes the range of results that all stay in float."""
        values = self.balanced.values()
        makers = [node for name in self.plan.results if (node := result_maker(values[name]))]
        return [
            ", ".join([*override.op_type, *override.name]) or "every node"
            for override in self.settings.recipe.layers
            if override.HasField("result_range")
            and not any(self.settings.matches(override, node) for node in makers)
        ]

    def model(self, only: Collection[str] | None = None) -> Model:
        plan = self.plan if only is None else self.plan.restricted_to(only, self.balanced, self.settings)
        passes = [InsertQuantizers(plan=plan), *_finishing(self.settings)]
        if stored := [name for name in self.stored_only if only is None or name in only]:
            passes.append(Weights(only=stored, fold_at_load=True))
        return PassManager(passes).run(self.balanced)


def _finishing(settings: Settings) -> list[Pass]:
    target = settings.target
    passes: list[Pass] = []
    if target.operators == Target.INTEGER or settings.recipe.integer_io:
        passes.append(move_integers())
    passes.append(remove_requantize())
    if target.operators != Target.QDQ:
        if target.saturates:
            passes.append(avoid_saturation())
        passes.append(
            lower_to_integers(only_unfused=target.operators != Target.INTEGER, x86_safe=target.saturates)
        )
    return [*passes, MergeCommonSubexpressions(weights=False)]
