"""The time that a form's operators take, counted in an integer kernel's products."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphq.calibrate.layers import Layer
from graphq.plan.input_forms import InputForm
from graphq.plan.norm_gains import foldable_gain

PRODUCTS_PER_OPERATOR = 80_000
"""For starting one, about a microsecond."""

_ELEMENT_BITS, _PRODUCTS_PER_ELEMENT = (14, 17, 22), (16, 30, 42)
"""An element costs more as a tensor outgrows each cache. Measured in ONNX Runtime with AVX2."""


def operator_widths(form: InputForm, site: Sequence[Layer]) -> list[float]:
    """For each operator beside the site's integer kernels, the elements that it goes over in a row."""
    inputs, outputs = site[0].input_channels, [layer.shape[layer.channel_axis or 0] for layer in site]
    shifted = form.shift is not None
    widths: list[float] = [n for n, layer in zip(outputs, site, strict=True) if shifted or layer.bias]
    if foldable_gain(site[0].input, [layer.node for layer in site]) is None:
        widths += [inputs] * ((form.scale is not None) + shifted)
    if form.tokens:
        widths += [inputs / 2, 1, inputs, *outputs] + [inputs] * form.tokens.magnitudes
    if count := len(form.float_channels):
        widths += [count, *(n * (1 + count / 8) for n in outputs), *outputs]
    return widths


def spared_work(rows: Mapping[Layer, float]) -> float:
    """The products that hoist-slices has saved, given each layer's rows for each sample."""
    whole = max(rows.values(), default=0)
    narrowed = (x for x in rows if x.node.origin and x.node.origin.made_by == "hoist-slices")
    return sum(math.prod(layer.shape) * (whole - rows[layer]) for layer in narrowed)


def cost_of(widths: Sequence[float], rows: float) -> float:
    elements = np.multiply(widths, rows)
    prices = np.interp(np.log2(np.maximum(elements, 1)), _ELEMENT_BITS, _PRODUCTS_PER_ELEMENT)
    return float(elements @ prices) + PRODUCTS_PER_OPERATOR * len(widths)
