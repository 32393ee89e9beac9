import numpy as np
import onnx.parser

import graphq


def taking(inputs, body=""):
    """A model with these inputs, of which the first is called x."""
    header = '<ir_version: 9, opset_import: ["": 17]>'
    return graphq.load(
        onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {body or '{ y = Identity(x) }'}")
    )


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def assert_feeds(samples, expected):
    assert len(samples) == len(expected)
    for feed, wanted in zip(samples, expected, strict=True):
        assert feed.keys() == wanted.keys()
        for name, array in wanted.items():
            np.testing.assert_array_equal(feed[name], array, strict=True)
