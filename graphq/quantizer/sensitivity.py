"""Which layers do the outputs most harm, in far fewer runs than there are layers.

Rounding errors are independent, so their powers add: what a group of layers does to the outputs,
less what half of it does, is the other half's. The noisiest group is halved again and again.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from graphq.progress import progress

_LARGEST_ADDITIVE_NOISE = 0.05
"""As a share of the signal. Past it the outputs are too wrong for errors to add, so both halves are run."""


def rank_layers(
    own_noise: Mapping[str, float], output_noise: Callable[[Collection[str]], float]
) -> list[str]:
    """The most harmful first.

    `own_noise` is each layer's error at its own result, which puts the suspects in the same groups.
    `output_noise` measures the model with only the given layers quantized.
    """
    suspects = tuple(sorted(own_noise, key=own_noise.__getitem__, reverse=True))
    groups: dict[Sequence[str], float] = {suspects: output_noise(suspects)}
    for _ in progress(range(min(len(suspects) - 1, 3 * len(suspects).bit_length())), "Ranking layers"):
        group = max((group for group in groups if len(group) > 1), key=groups.__getitem__)
        noise, middle = groups.pop(group), len(group) // 2
        first, second = group[:middle], group[middle:]
        groups[first] = output_noise(first)
        adds_up = noise < _LARGEST_ADDITIVE_NOISE
        groups[second] = max(noise - groups[first], 0) if adds_up else output_noise(second)
    harm = {}
    for group, noise in groups.items():
        total = sum(own_noise[name] for name in group)
        for name in group:
            harm[name] = noise * (own_noise[name] / total if 0 < total < math.inf else 1 / len(group))
    return sorted(suspects, key=harm.__getitem__, reverse=True)
