"""The exact rewrites that make a float model easier to quantize, chosen in one run over the samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphq.calibrate.channels import ChannelProfile, ChannelProfiles
from graphq.calibrate.rows import RowSamples, observe
from graphq.ir import Model
from graphq.plan.equalization import Equalization, channel_groups, choose_equalization
from graphq.plan.input_forms import InputForm, blind_form, choose_form, linear_sites
from graphq.plan.recipe import Settings
from graphq.plan.selection import select_layers
from graphq.progress import progress
from graphq.runtime import Feed

_MOST_SAMPLES = 48
"""The ranges are set afterwards on all the samples, so these need only show the channels' proportions."""

_ROWS = 768


@dataclass(frozen=True)
class Balance:
    equalizations: list[Equalization] = field(default_factory=list)
    forms: list[InputForm] = field(default_factory=list)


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
    keys = [(value.name, 1) for group in groups for value in group.quantized]
    keys += [(site[0].input.name, -1) for site in sites if site[0].node.graph is model.graph]
    profiles = ChannelProfiles({key: ChannelProfile() for key in keys})
    samples = samples[:: -(-len(samples) // _MOST_SAMPLES)]
    balance = Balance()
    with RowSamples([site[0] for site in sites], len(samples), _ROWS) as rows:
        watchers = [(profiles.names, profiles.add), (rows.values, rows.add)]
        observe(model, samples, watchers, description="Looking for outliers", provider=provider)
        balance.equalizations.extend(
            x for group in groups if (x := choose_equalization(group, profiles, settings))
        )
        equalized = {name for equalization in balance.equalizations for name in equalization.readers}
        for site in progress(sites, "Balancing layers"):
            sample = rows.of(site[0]) if site[0].node.graph is model.graph else None
            if sample is None or site[0].name in equalized:
                balance.forms.append(blind_form(site, settings, calibrated=True))
            else:
                balance.forms.append(choose_form(site, profiles[site[0].input.name, -1], sample, settings))
    return balance
