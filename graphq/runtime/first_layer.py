"""Whether samples are on the scale that a model was trained on, as far as its first layer shows.

A batch normalization has stored the spread of what that layer gave in training. Once it is folded away, or
before a transformer, the first convolution of a picture still gives values near 1.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from graphq.dialects import standard_name
from graphq.dialects.tflite import DOMAIN
from graphq.ir import Array, Model, Node, Value
from graphq.runtime.segments import Segment
from graphq.runtime.session import CannotRun, Feed, open_session
from graphq.runtime.taps import open_taps

_LAYERS = ("Conv", "Gemm", "MatMul")
_PREPROCESSING = ("Add", "Cast", "Div", "Flatten", "Identity", "Mul", "Pad", "Reshape", "Sub", "Transpose")
_FEEDS = 8
_MAX_FACTOR = 20
"""Unscaled pixels are off by 60 to 255 times, and a wrong mean and deviation by 5 at most."""
_MIN_SPREAD = 0.02
"""Of a first convolution's results. Pixels of 0 to 1 give about 0.005 where training used 0 to 255."""
_MAX_PICTURE_CHANNELS = 4


def check_scale(model: Model, samples: Sequence[Feed]) -> None:
    """Warn of each input whose samples cannot be right."""
    step = -(-len(samples) // _FEEDS)
    for value in model.graph.inputs:
        nodes = _up_to_first_layer(value)
        if not nodes or not (_normalization(nodes[-1]) or _reads_pictures(nodes[-1])):
            continue
        feeds = [feed for feed in samples[::step] if np.size(feed.get(value.name, ()))]
        with suppress(CannotRun), np.errstate(all="ignore"):
            arrays = [feed[value.name] for feed in feeds]
            if feeds and (fault := _fault(nodes[-1], arrays, _results(model, value, nodes, feeds))):
                low, high = min(x.min() for x in arrays), max(x.max() for x in arrays)
                warnings.warn(
                    f"the samples of {value.name!r}, from {low:.3g} to {high:.3g}, are not scaled as the "
                    f"model's first layer expects: {fault}. Preprocess them as in training",
                    stacklevel=2,
                )


def _up_to_first_layer(value: Value) -> list[Node]:
    """The model's own preprocessing and then the layer, if the input leads straight to one."""
    nodes: list[Node] = []
    while node := _only_reader(value):
        nodes.append(node)
        if (kind := standard_name(node.op)) in _LAYERS:
            return nodes if node.inputs[0] is value else []
        if kind not in _PREPROCESSING:
            break
        value = node.output
    return []


def _only_reader(value: Value) -> Node | None:
    """The value's one reader, if all its other operands are constants."""
    readers = [x for x in value.users if standard_name(x.op) != "Shape"]
    if len(readers) != 1 or any(x is not value and x.const is None for x in readers[0].dependencies):
        return None
    return readers[0]


def _normalization(layer: Node) -> Node | None:
    reader = _only_reader(layer.output)
    return reader if reader and reader.is_op("BatchNormalization") else None


def _reads_pictures(layer: Node) -> bool:
    shape = layer.input(1).shape or ()
    axis = {"Conv": 1, "CONV_2D": 3}.get(layer.op.name)
    is_float = layer.op.domain != DOMAIN or layer.output.dtype == np.float32
    return bool(axis and is_float and len(shape) == 4 and shape[axis] in range(_MAX_PICTURE_CHANNELS + 1))


def _results(model: Model, value: Value, nodes: list[Node], feeds: Sequence[Feed]) -> Iterator[Array]:
    """The layer's results before any activation, with their channels on axis 1."""
    if model.format == "tflite":
        model = model.copy()
        layer = next(x for x in model.graph.nodes if x.name == nodes[-1].name)
        attrs = {name: x for name, x in layer.attrs.items() if name != "fused_activation_function"}
        name = model.graph.add(layer.op, layer.inputs, attrs).output.name
        session = open_taps(model, [name], optimize=True)
        return (np.moveaxis(session.run(feed)[name], -1, 1) for feed in feeds)
    segment = Segment(model.graph, (), lambda part: open_session(part, optimize=False, threads=1))
    segment.nodes, segment.inputs, segment.outputs = nodes, {value: None}, {nodes[-1].output: None}
    return (segment.run({value: feed[value.name]})[0] for feed in feeds)


def _fault(layer: Node, arrays: Sequence[Array], results: Iterator[Array]) -> str | None:
    moments = np.mean(list(map(_moments, results)), axis=0)
    mean, variance = moments[0], np.maximum(moments[1] - moments[0] ** 2, 0)
    if normalization := _normalization(layer):
        trained_mean, trained_variance = (normalization.input(i).numpy().astype(float) for i in (3, 4))
        alive = trained_variance > normalization.attrs.get("epsilon", 1e-5)
        if trained_mean.shape != mean.shape or not alive.any():
            return None
        factor = np.sqrt(np.median(((variance + (mean - trained_mean) ** 2) / trained_variance)[alive]))
        spread = np.sqrt(np.median((variance / trained_variance)[alive]))
        if factor > _MAX_FACTOR:
            return f"it gives values {factor:.0f} times as large as its batch normalization saw in training"
        if 0 < spread < 1 / _MAX_FACTOR:
            return (
                f"it gives values {1 / spread:.0f} times as small as its batch normalization saw in training"
            )
        return None
    spread, peak = np.sqrt(variance.mean()), max(float(abs(x).max()) for x in arrays)
    if spread > _MAX_FACTOR / 2 and peak > _MAX_FACTOR:
        return f"it gives values near {spread:.0f}, and near 1 is usual unless training used 0 to 255"
    if (
        0 < spread < _MIN_SPREAD
        and peak < _MAX_FACTOR
        and np.mean([x.std() for x in arrays]) > 5 * _MIN_SPREAD
    ):
        return f"it gives values near {spread:.1g}, and near 1 is usual; the model may take 0 to 255"
    return None


def _moments(result: Array) -> Array:
    """Each channel's mean and mean square."""
    channels = np.moveaxis(np.atleast_2d(result).astype(float), 1, 0)
    rows = channels.reshape(len(channels), -1)
    return np.array([rows.mean(axis=1), np.square(rows).mean(axis=1)])
