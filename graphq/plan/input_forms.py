"""How a matrix product's input is conditioned before it is quantized."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphq.calibrate.layers import Layer
from graphq.ir import Array, Value
from graphq.plan.recipe import Settings
from graphq.protos.recipe_pb2 import Activations

_SMALLEST_TOKEN = 1e-12


@dataclass(frozen=True)
class TokenScale:
    """Each row is divided by its greatest magnitude or its greatest value, but at least by `floor`."""

    floor: float = _SMALLEST_TOKEN
    magnitudes: bool = True


@dataclass(frozen=True)
class InputForm:
    """The layers read (x - shift) / scale. Some channels may go round in float, and tokens be scaled."""

    layers: tuple[str, ...]
    strength: float | None = None
    scale: Array | None = None
    shift: Array | None = None
    tokens: TokenScale | None = None
    float_channels: tuple[int, ...] = ()


def linear_sites(layers: Sequence[Layer]) -> list[list[Layer]]:
    """The linear layers, grouped by the input that they share. Inputs that have a grid are left alone."""
    sites: dict[object, list[Layer]] = {}
    for layer in layers:
        if layer.is_linear and not layer.input.made_by("DequantizeLinear") and not token_scaled(layer.input):
            sites.setdefault((layer.input, layer.node.graph), []).append(layer)
    return list(sites.values())


def token_scaled(value: Value) -> TokenScale | None:
    """How the value has been divided by each token's maximum, if it has."""
    division = value.made_by("Div")
    floored = division and division.input(1).made_by("Max")
    peak = floored and floored.input(0).made_by("ReduceMax")
    if not (division and floored and peak) or (floor := floored.inputs[-1]) is None or floor.const is None:
        return None
    magnitudes = peak.input(0).made_by("Abs")
    if (magnitudes or peak).input(0) is not division.input(0) or floor.const.size != 1:
        return None
    return TokenScale(floor.numpy().item(), magnitudes is not None)


def blind_form(site: Sequence[Layer], settings: Settings, *, calibrated: bool) -> InputForm:
    """Without rows to try anything on, tokens are scaled unless there is a range to use."""
    wanted = settings.shared_by(layer.node for layer in site).activations
    per_token = (
        wanted.granularity == Activations.PER_TOKEN if wanted.HasField("granularity") else not calibrated
    )
    return InputForm(
        tuple(layer.name for layer in site),
        tokens=TokenScale() if per_token and not wanted.HasField("range") else None,
    )
