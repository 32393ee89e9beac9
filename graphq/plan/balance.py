"""The exact rewrites that make a float model easier to quantize, chosen on the samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from graphq.calibrate.channels import ChannelProfile, ChannelProfiles
from graphq.calibrate.rows import RowSamples, observe
from graphq.evaluate.disturbance import output_noise
from graphq.ir import Model
from graphq.plan.allocation import allocate
from graphq.plan.equalization import Equalization, channel_groups, choose_equalization
from graphq.plan.form_search import menu_of
from graphq.plan.input_forms import InputForm, blind_form, linear_sites
from graphq.plan.overhead import spared_work
from graphq.plan.recipe import Settings
from graphq.plan.selection import select_layers
from graphq.progress import progress
from graphq.runtime import Feed

_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 128
_ENOUGH_ELEMENTS = 2_000_000

_ROWS = 768


@dataclass(frozen=True)
class Balance:
    equalizations: list[Equalization] = field(default_factory=list)
    forms: list[InputForm] = field(default_factory=list)
    searched: frozenset[str] = frozenset()
    """The layers whose forms were chosen on samples."""
    hurried: bool = False
    """Whether more accurate forms were passed over for speed."""


def blind_balance(model: Model, settings: Settings, *, calibrated: bool) -> Balance:
    """Without samples. `calibrated` says whether there are stored ranges."""
    sites = linear_sites(select_layers(model, settings).layers)
    return Balance(forms=[blind_form(site, settings, calibrated=calibrated) for site in sites])


def choose_balance(
    model: Model, samples: Sequence[Feed], settings: Settings, provider: str | None = None
) -> Balance:
    layers = select_layers(model, settings).layers
    groups = channel_groups(model, layers)
    sites = linear_sites(layers)
    profiles = ChannelProfiles()
    for group in groups:
        profiles |= {(x.name, 1): ChannelProfile(group.producers[0].shape[0]) for x in group.quantized}
    profiles |= {(site[0].input.name, -1): ChannelProfile(site[0].input_channels) for site in sites}
    samples = _enough_of(samples)
    forms = []
    with RowSamples([site[0] for site in sites], len(samples), _ROWS) as rows:
        watchers = [(profiles.names, profiles.add), (rows.values, rows.add)]
        observe(model, samples, watchers, description="Looking for outliers", provider=provider)
        equalizations = [x for group in groups if (x := choose_equalization(group, profiles, settings))]
        equalized = {name for equalization in equalizations for name in equalization.readers}
        counts = {x: profiles[x.input.name, -1].rows_per_sample for site in sites for x in site}
        typical_work = sum(math.prod(x.shape) * count for x, count in counts.items()) / max(len(sites), 1)
        menus = []
        for site in progress(sites, "Balancing layers"):
            if (sample := rows.of(site[0])) is None or site[0].name in equalized:
                forms.append(blind_form(site, settings, calibrated=True))
            else:
                menus.append(menu_of(site, profiles[site[0].input.name, -1], sample, settings, typical_work))
    # Weighing the sites takes about as long as one more run over the samples.
    few = samples[:: max(len(menus), 1)]
    measure = partial(output_noise, model, few, provider=provider)
    chosen, hurried = allocate(menus, settings.recipe.max_overhead, spared_work(counts), measure)
    searched = frozenset(name for form in chosen for name in form.layers)
    return Balance(equalizations, [*forms, *chosen], searched, hurried)


def _enough_of(samples: Sequence[Feed]) -> Sequence[Feed]:
    """The ranges are set afterwards on all the samples, so these need only show the channels' proportions."""
    elements = sum(array.size for array in samples[0].values())
    wanted = min(max(_ENOUGH_ELEMENTS // max(elements, 1), _FEWEST_SAMPLES), _MOST_SAMPLES)
    return samples[:: max(len(samples) // wanted, 1)]
