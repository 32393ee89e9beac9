"""The table of candidates: what every allowed scheme proposes for every group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphq.ir import Model
from graphq.layers import Conv
from graphq.plan.logarithms import nodes_before_logarithms
from graphq.plan.npu import Followers
from graphq.plan.raw_features import raw_values, safe_schemes
from graphq.plan.selection import allowed_schemes
from graphq.progress import progress
from graphq.schemes import Candidate, Context, Group, Reason, Survey, schemes
from graphq.schemes.base import Probe

_MIN_GAIN_DB = 0.4
"""For each operator that a candidate adds, however much time there is."""

_GOOD_ENOUGH = 10 ** (-46 / 10)
"""A local error this small is not worth another operator."""

_MAX_UNCHECKED_ERROR = 10 ** (-25 / 10)


@dataclass(frozen=True)
class Entry:
    """One group's part of the table."""

    group: Group
    steps: dict[Candidate, int]
    """Each candidate with its number of fallback steps."""
    probe: Probe
    is_pinned: bool
    refusal: str | None
    """Why a scheme that the mode prefers has no candidate."""

    def at_steps(self, *steps: int) -> list[Candidate]:
        return [candidate for candidate, step in self.steps.items() if step in steps]


def propose(model: Model, groups: Sequence[Group], context: Context) -> list[Entry]:
    layers = [layer for group in groups for layer in group.layers]
    raw = set() if context.samples else raw_values(model)
    logged = set() if context.samples else nodes_before_logarithms(model)
    # Their ranges differ too much from channel to channel to be trusted unchecked.
    is_fragile = not context.samples and any(isinstance(x, Conv) and x.is_depthwise for x in layers)
    is_npu, entries = context.settings.target.is_npu, []
    followers = Followers(model, (x.node for x in layers), context) if is_npu else None
    for group in progress(groups, "Estimating each layer's error"):
        survey = Survey(group, context)
        allowed = allowed_schemes([layer.node for layer in group.layers], context.settings)
        refusal: str | None = None
        if not (is_pinned := bool(survey.wanted.scheme)):
            allowed, refusal = safe_schemes(allowed, survey, raw, logged)
            if is_fragile and context.settings.mode == "auto" and isinstance(group.layers[0], Conv):
                allowed = {
                    scheme: step for scheme, step in allowed.items() if not scheme.computes_in_integers
                }
                refusal = refusal or (Reason.UNSAFE if context.observations.statistics else Reason.NO_RANGE)
        steps = {}
        for scheme, step in sorted(allowed.items(), key=lambda item: item[1]):
            for proposal in scheme.propose(survey):
                if isinstance(proposal, Candidate) and (is_pinned or _is_safe(proposal, survey)):
                    steps[followers.with_operators(proposal) if followers else proposal] = step
                elif isinstance(proposal, Candidate):
                    refusal = refusal or Reason.UNSAFE
                elif refusal is None or not scheme.computes_in_integers:
                    refusal = proposal
        steps = _worthwhile(steps) or dict.fromkeys(_as_it_is(survey), 3)
        entries.append(Entry(group, steps, survey.probe, is_pinned, refusal))
    return entries


def _as_it_is(survey: Survey) -> list[Candidate]:
    return [x for x in schemes()["float"].propose(survey) if isinstance(x, Candidate)]


def _is_safe(candidate: Candidate, survey: Survey) -> bool:
    """Whether a candidate may be used.

    Without samples nothing checks the result, so one that the statistics show to be poor may not.
    """
    if not math.isfinite(candidate.local_error):
        return False
    is_unchecked = not survey.context.samples and all(shared.rows for shared in survey.inputs)
    return not (is_unchecked and survey.inputs and candidate.local_error > _MAX_UNCHECKED_ERROR)


def _worthwhile(steps: dict[Candidate, int]) -> dict[Candidate, int]:
    """Among those that run the same kernel, each that adds operators must gain enough by them."""

    def level_db(candidate: Candidate) -> float:
        penalty_db = _MIN_GAIN_DB * len(candidate.extra_operators)
        return 10 * math.log10(candidate.local_error + _GOOD_ENOUGH) + penalty_db

    best: dict[object, Candidate] = {}
    kept = {}
    for candidate in sorted(steps, key=lambda x: (sum(x.extra_operators), x.local_error)):
        kind = candidate.timed_as, candidate.bits, steps[candidate]
        rival = best.get(kind)
        if not rival or (candidate.local_error < rival.local_error and level_db(candidate) < level_db(rival)):
            best[kind], kept[candidate] = candidate, steps[candidate]
    return kept
