"""The ranges of a model's weights, which need no samples."""

import numpy as np
from onnx.inliner import inline_local_functions

from graphq.calibrate.calibrators import check_at_least, check_method, qmax, threshold
from graphq.calibrate.reductions import bin_indices
from graphq.errors import InputError
from graphq.formats.models import ModelSource, load
from graphq.ir import Array, Model
from graphq.layers import LAYER_OPS, find_layers
from graphq.progress import progress

_CELLS_AT_ONCE = 1 << 21
"""Channels are searched in groups whose values and histograms stay this small."""


def calibrate_weights(
    model: ModelSource,
    method: str = "percentile",
    perchannel: bool = True,
    percentile: float = 99.99,
    num_bins: int = 2048,
) -> dict[str, Array]:
    """The amax of each layer's weight for signed 8-bit quantization, by "max", "mse" or "percentile".

    The keys are the weights' names. A result per channel broadcasts against the weight as it is stored;
    one per tensor is a scalar. A weight that layers share takes its channels from the first of them.
    """
    check_method(method, ("max", "mse", "percentile"), percentile)
    check_at_least(1, num_bins=num_bins)
    ranges: dict[str, Array] = {}
    for layer in progress(find_layers(_with_plain_weights(load(model))), "Calibrating weights"):
        if (name := layer.weight.stored.name) in ranges or not layer.node.is_op(*LAYER_OPS):
            continue
        weight = layer.weight.stored.numpy().astype(np.float32, copy=False)
        axis = layer.weight.stored_channel_axis if perchannel and weight.ndim > 1 else None
        rows = weight.reshape(1, -1) if axis is None else np.moveaxis(weight, axis, 0)
        rows = rows.reshape(len(rows), -1)
        amax = np.maximum(np.abs(rows.min(axis=1)), np.abs(rows.max(axis=1)))
        if not np.isfinite(amax).all():
            raise InputError(f"the weight {name!r} holds NaN or infinity")
        if method != "max":
            amax = _searched(rows, amax, method, percentile, num_bins)
        shape = [size if index == axis else 1 for index, size in enumerate(weight.shape)]
        ranges[name] = amax.reshape(shape) if perchannel else amax[0]
    return ranges


def _with_plain_weights(model: Model) -> Model:
    """Layers come out of local functions, and read their weights past any Identity or fake quantizer."""
    if model.format != "onnx":
        raise InputError("calibrate_weights takes an ONNX model, not a TensorFlow graph")
    if model.functions:
        model = load(inline_local_functions(model.to_onnx()))
    for weight in model.graph.inputs:
        if weight.default is not None:  # older exporters list every weight as an input
            stored, name = model.graph.constant(weight.default), weight.name
            weight.name, stored.name = stored.name, name
            model.graph.replace(weight, stored)
    for node in model.graph.all_nodes():
        if node.is_op("Identity"):
            node.graph.replace(node.output, node.input(0))
        elif node.is_op("DequantizeLinear") and (quantizer := node.input(0).made_by("QuantizeLinear")):
            node.graph.replace(node.output, quantizer.input(0))
    model.make_names_unique()
    return model


def _searched(rows: Array, peaks: Array, method: str, percentile: float, num_bins: int) -> Array:
    widths, largest = peaks.astype(np.float64) / num_bins, qmax(8, unsigned=False)
    size = max(_CELLS_AT_ONCE // max(num_bins, rows.shape[1]), 1)
    found = []
    for group in (slice(start, start + size) for start in range(0, len(rows), size)):
        counts = _histograms(rows[group], widths[group], num_bins)
        found.append(threshold(method, counts, widths[group], largest, percentile))
    return np.concatenate(found)


def _histograms(rows: Array, widths: Array, num_bins: int) -> Array:
    widths = np.where(widths > 0, widths, 1)[:, None]
    counts = np.zeros(len(rows) * num_bins, np.int64)
    for start in range(0, rows.shape[1], _CELLS_AT_ONCE):
        bins = np.minimum(bin_indices(rows[:, start : start + _CELLS_AT_ONCE], widths), num_bins - 1)
        bins += np.arange(len(rows))[:, None] * num_bins
        np.add.at(counts, bins.ravel(), 1)
    return counts.reshape(len(rows), num_bins)
