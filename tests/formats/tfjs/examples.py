"""Weights and files that several test modules use."""

import json

import numpy as np
from click.testing import CliRunner

from graphq.cli import main
from graphq.formats.tfjs import read_weights

EVERY_TYPE = {
    "flags": np.array([True, False, True]),
    "matrix": np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32),
    "no_words": np.empty((0, 2), object),
    "words": np.array([["naïve".encode(), b""]], object),
    "scalar": np.array(-2.5, np.float32),
    "counts": np.int32([[-7], [2**31 - 1]]),
    "phases": np.complex64([1 + 2j, -3j]),
}

OLDEST_SHARD = bytes([0, 128, 255, 0, 255])
OLDEST_MANIFEST = [
    {
        "paths": ["group1-shard1of1"],
        "weights": [
            {"name": name, "shape": [size], "dtype": dtype, "quantization": {"dtype": "uint8", **qparams}}
            for name, size, dtype, qparams in [
                ("weight1", 3, "float32", {"min": 1.0, "scale": 2 / 255}),
                ("weight2", 2, "int32", {"min": 4.0, "scale": 1 / 255}),
            ]
        ],
    }
]


def group(**arrays):
    return [{"name": name, "data": data} for name, data in arrays.items()]


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def pack(source, folder, dtype="uint8", *options):
    return CliRunner().invoke(main, ["pack", str(source), "-o", str(folder), "--dtype", dtype, *options])


def weights_of(path):
    document = json.loads(path.read_text())
    manifest = document["weightsManifest"] if isinstance(document, dict) else document
    return {x["name"]: x["data"] for x in read_weights(manifest, path.parent, flatten=True)}


def frozen_graph(path):
    """y = concat(leaky_relu(x @ w + 0.5), x), with a control input, an unstated default and a short list."""
    values = "".join(f"float_val: {x} " for x in EVERY_TYPE["matrix"].flat)
    floats = 'attr { key: "T" value { type: DT_FLOAT } }'

    def constant(name, dtype, shape, contents):
        dims = "".join(f"dim {{ size: {size} }}" for size in shape)
        return f"""node {{ name: "{name}" op: "Const" attr {{ key: "dtype" value {{ type: {dtype} }} }}
            attr {{ key: "value" value {{
                tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {contents} }} }} }} }}"""

    path.write_text(f"""
        node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
            attr {{ key: "shape" value {{ shape {{ }} }} }} }}
        {constant("w", "DT_FLOAT", [5, 3], values)}
        {constant("b", "DT_FLOAT", [3], "float_val: 0.5")}
        {constant("axis", "DT_INT32", [], "int_val: 1")}
        node {{ name: "product" op: "MatMul" input: ["x", "w"] {floats} }}
        node {{ name: "sum" op: "BiasAdd" input: ["product", "b"] {floats} }}
        node {{ name: "active" op: "LeakyRelu" input: "sum" {floats} }}
        node {{ name: "y" op: "ConcatV2" input: ["active", "x", "axis", "^product"] {floats}
            attr {{ key: "N" value {{ i: 2 }} }} }}
    """)
    return path
