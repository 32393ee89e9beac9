"""Small float models, and the ways in which tools quantize them."""

import logging
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

DIGITS = Path(__file__).parents[2] / "examples" / "digits"


def parse(text, **constants):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def perceptron(names=("first", "second")):
    model = parse(
        """perceptron (float[1, 24, 32] x) => (float[1, 24, 16] y) {
            a = MatMul(x, w1)
            b = Add(a, b1)
            c = Tanh(b)
            y = MatMul(c, w2)
        }""",
        w1=normal(32, 48, seed=1) / 8,
        b1=normal(48, seed=2) / 4,
        w2=normal(48, 16, seed=3) / 8,
    )
    model.graph.node[0].name, model.graph.node[3].name = names
    return model


def sequences(count=6, scale=1):
    return [{"x": normal(1, 24, 32, seed=10 + seed) * np.float32(scale)} for seed in range(count)]


def digit_samples(count=8):
    return [{"image": x} for x in np.split(np.load(DIGITS / "samples.npz")["image"][: 16 * count], count)]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def by_onnxruntime(model, feeds, folder, **options):
    """Static with feeds, and dynamic without. The weights leave room unless told otherwise."""
    source, target = folder / "float.onnx", folder / "onnxruntime.onnx"
    onnx.save(model, source)
    options = {"per_channel": True, "reduce_range": True} | options
    logging.disable(logging.WARNING)
    try:
        if feeds is None:
            quantization.quantize_dynamic(source, target, **options)
        else:
            options.setdefault("activation_type", quantization.QuantType.QUInt8)
            quantization.quantize_static(source, target, _Reader(feeds), **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(target)
