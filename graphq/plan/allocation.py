"""Sharing out the time that a model may spend on conditioning its layers' inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from graphq.evaluate.disturbance import Disturbance
from graphq.plan.form_search import Menu
from graphq.plan.input_forms import InputForm
from graphq.plan.overhead import PRODUCTS_PER_OPERATOR
from graphq.runtime import CannotRun

_LEAST_ALLOWANCE = 50 * PRODUCTS_PER_OPERATOR
"""In a tiny model any operator costs as much as a layer, and yet very little."""

_PROBING_NOISE = 10 ** (-35 / 10)
"""Of a layer's result. It is about what quantizing adds, and small enough for errors to add up."""

_LEAST_HARM = 0.25
"""As a share of the median. A few runs of a model with few outputs may spare a layer by chance."""


def allocate(
    menus: Sequence[Menu],
    share: float,
    spared: float,
    output_noise: Callable[[list[Disturbance]], list[float]],
) -> tuple[list[InputForm], bool]:
    """A form from each menu, and whether time was too short for the best of each.

    Beyond the cheapest, they may add `share` to the layers' own time, and use the products `spared`
    elsewhere. The time goes first to what takes the most noise off the model's outputs for its cost.
    """
    room = max(share * sum(menu.work for menu in menus) + spared, _LEAST_ALLOWANCE)
    if not menus or sum(menu.options[-1].cost - menu.options[0].cost for menu in menus) <= room:
        return [menu.options[-1].form for menu in menus], False
    harms, chosen = _harms(menus, output_noise), [menu.options[0] for menu in menus]
    while steps := [
        (harms[index] * (now.noise - option.noise) / (option.cost - now.cost), index, option)
        for index, (menu, now) in enumerate(zip(menus, chosen, strict=True))
        for option in menu.options
        if 0 < option.cost - now.cost <= room
    ]:
        _, index, option = max(steps, key=lambda step: step[0])
        room -= option.cost - chosen[index].cost
        chosen[index] = option
    return [option.form for option in chosen], True


def _harms(menus: Sequence[Menu], output_noise: Callable[[list[Disturbance]], list[float]]) -> list[float]:
    """The outputs' noise for a given share of each site's own. Only their proportions matter."""
    # Uniform noise of amplitude a has the power a**2 / 3.
    probes = [Disturbance(x.layers, math.sqrt(3 * _PROBING_NOISE / x.gain)) for x in menus]
    with suppress(CannotRun):  # the model is random, or its shapes depend on the noise
        harms = np.array(output_noise(probes))
        if np.isfinite(harms).all() and harms.any():  # labels, for one, hide small errors
            return list(np.maximum(harms, _LEAST_HARM * np.median(harms[harms > 0])))
    return [1] * len(menus)
