"""What calibration must record for the schemes in play."""

from collections.abc import Sequence

from graphq.calibrate.growth import dynamic_axes
from graphq.calibrate.watch import Watch
from graphq.ir import Model
from graphq.layers import Layer, Linear, Lookup
from graphq.plan.npu import quantizable_values
from graphq.plan.regions import integer_regions
from graphq.plan.selection import computes_in_integers, schemes_in_play
from graphq.recipe import Settings

_ROWS = 4096
"""How many rows of each layer's input are kept."""


def calibrates(settings: Settings) -> bool:
    return any(scheme.needs_ranges or scheme.needs_rows for scheme in schemes_in_play(settings))


def watch_for(model: Model, layers: Sequence[Layer], settings: Settings, samples: int = 0) -> Watch:
    """What calibration must record.

    With the number of `samples` it keeps rows too. Without, it keeps only what can be stored.
    """
    in_play = schemes_in_play(settings)
    layers = [layer for layer in layers if not isinstance(layer, Lookup)]
    values = []
    if any(scheme.needs_ranges for scheme in in_play) and settings.mode != "dynamic":
        values = [*(layer.input for layer in layers), *integer_regions(model, layers, settings).values()]
    if settings.target.is_npu:
        values += quantizable_values(model)
    in_integers = computes_in_integers(settings)
    linear = [layer.window for layer in layers if isinstance(layer, Linear)]
    # A subgraph's values come without their shapes, which a convolution's patches need.
    wants_patches = values or model.format == "tflite"
    others = (x.window for x in layers if wants_patches and x.window and x.input.graph.owner is None)
    return Watch(
        values=list(dict.fromkeys(value.name for value in values)),
        channels={window.value: (-1, window.channels) for window in linear if in_integers},
        windows=list(dict.fromkeys([*linear, *others])) if samples else (),
        rows_per_sample=_ROWS / samples if samples else 0,
        dynamic_axes=dynamic_axes(model) if in_integers else {},
    )
