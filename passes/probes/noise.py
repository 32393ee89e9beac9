"""Each layer's own error, in one run."""

from collections.abc import Iterable

import numpy as np

from graphq.ir import Array, Model
from graphq.numerics import ErrorSum
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.passes.probes.twins import Twin, attach_twins
from graphq.progress import progress
from graphq.runtime import Feed
from graphq.runtime.taps import open_taps


def own_noise(
    reference: Model,
    quantized: Model,
    samples: Iterable[Feed],
    *,
    provider: str | None = None,
    fused: bool = True,
) -> dict[str, float]:
    """The power of each quantized layer's error over that of its result, by its label in `reference`.

    It covers the layer's weight and its quantizers, and no error that reaches it from other layers.
    Without `fused`, quantizers are simulated, so that this CPU's kernels play no part.
    """
    model = quantized.copy()
    model.make_names_unique()
    probes, _ = attach_twins(model, reference, [Twin.EXACT])
    pairs = {probe.name: [value.name for value in probe.pairs[Twin.EXACT]] for probe in probes}
    errors = {name: ErrorSum() for name in pairs}
    if pairs:
        names = [name for pair in pairs.values() for name in pair]
        session = open_taps(model, names, provider=provider, optimize=fused)
        for feed in progress(samples, "Measuring layers"):
            values = session.run(feed)
            for name, (got, wanted) in pairs.items():
                errors[name].add(*without_masks(values[wanted], values[got]))
    return {name: 10 ** (-error.sqnr / 10) for name, error in errors.items()}


def without_masks(wanted: Array, *others: Array) -> tuple[Array, ...]:
    """The arrays without the places at which the first holds a mask, an infinity or NaN."""
    if wanted.size == 0 or -MASK_MAGNITUDE < float(wanted.min()) <= float(wanted.max()) < MASK_MAGNITUDE:
        return wanted, *others
    kept = np.abs(wanted.astype(np.float32)) < MASK_MAGNITUDE
    return tuple(array[kept] for array in (wanted, *others))
