"""A damaged file gives a result or a refusal, never a traceback."""

import contextlib
import shutil
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from google.protobuf import text_format

import graphq
from graphq.cli import main
from graphq.formats import to_bytes
from graphq.protos import graphdef_pb2, statistics_pb2
from tests.faults.damage import damage_bytes, damage_json, damage_proto, damage_text

MODEL = """
<ir_version: 9, opset_import: ["": 17, "local": 1]>
g (float[N, 2, 4, 4] x, bool flag) => (float[N, 4] y) <int64[2] shape = {-1, 16}, float[N, 16] flat> {
    c = Conv <pads = [1, 1, 1, 1], strides = [1, 1], group = 1> (x, kernel, bias)
    n = BatchNormalization <epsilon = 0.001> (c, bias, bias, bias, bias)
    r = local.activate(n)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
    t = Transpose <perm = [0, 2, 3, 1]> (p)
    flat = Reshape(t, shape)
    h = Gemm <transB = 1, alpha = 2.0> (flat, dense, bias)
    y = If (flag) <
        then_branch = yes () => (float[N, 4] a) { a = MatMul(h, square) },
        else_branch = no () => (float[N, 4] b) { k = Constant <value = float {2}> () b = Mul(h, k) }>
}
<domain: "local", opset_import: ["": 17]> activate (v) => (w) { w = Relu(v) }
"""
WEIGHTS = {"kernel": (4, 2, 3, 3), "bias": (4,), "dense": (4, 16), "square": (4, 4)}

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
WINDOW = """attr { key: "strides" value { list { i: [1, 1, 1, 1] } } }
  attr { key: "padding" value { s: "SAME" } }"""


def constant(name, dtype, shape, values):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return f"""node {{ name: "{name}" op: "Const" attr {{ key: "dtype" value {{ type: {dtype} }} }}
  attr {{ key: "value" value {{ tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {values} }} }} }} }}"""


GRAPHDEF = f"""node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
  attr {{ key: "shape" value {{
    shape {{ dim [{{ size: -1 }}, {{ size: 2 }}, {{ size: 4 }}, {{ size: 4 }}] }} }} }} }}
{constant("kernel", "DT_FLOAT", [1, 1, 4, 2], "float_val: [1, -2, 3, 0.5, 0.1, -1, 2, 1]")}
{constant("bias", "DT_FLOAT", [2], "float_val: 0.5")}
{constant("shape", "DT_INT32", [2], "int_val: [-1, 16]")}
{constant("dense", "DT_FLOAT", [16, 2], "float_val: [0.3, -0.2, 0.1]")}
node {{ name: "c" op: "Conv2D" input: ["x", "kernel"] {FLOAT}
  {WINDOW} }}
node {{ name: "b" op: "BiasAdd" input: ["c", "bias"] {FLOAT} }}
node {{ name: "r" op: "Relu" input: ["b", "^c"] {FLOAT} }}
node {{ name: "p" op: "MaxPool" input: "r" {FLOAT}
  attr {{ key: "ksize" value {{ list {{ i: [1, 2, 2, 1] }} }} }}
  {WINDOW} }}
node {{ name: "flat" op: "Reshape" input: ["p:0", "shape"] {FLOAT} }}
node {{ name: "y" op: "MatMul" input: ["flat", "dense"] {FLOAT}
  attr {{ key: "transpose_b" value {{ b: false }} }} }}
versions {{ producer: 27 }}
"""

RECIPE = """version: 1
mode: STATIC
hold_out_every: 4
activations { type: UINT8 symmetric: false calibration: PERCENTILE percentile: 99.9 }
weights { type: INT8 granularity: PER_CHANNEL rounding: NEAREST }
layers { op_type: "Gemm" activations { range { min: -4 max: 4.5 } } }
layers { op_type: "Conv" result_range { min: 0 max: 6 } }
layers { op_type: "MatMul" activations { move_outliers: true outlier_strength: 0.5 } }
layers { name: "h*" exclude: false }
"""

QUANTIZE = "quantize model.onnx -o out.onnx"
ON_GRAPHDEF = [
    "quantize {} -o out.pb --data data.npz",
    "opt {} -o out.pb",
    "pack {} -o out --dtype uint8",
    "show {}",
]

FILES = {
    "model.onnx": (
        partial(damage_proto, kind=onnx.ModelProto),
        [f"{QUANTIZE} --data data.npz", QUANTIZE, "opt {} -o out.onnx --verify", "show {}"],
    ),
    "external.onnx": (
        partial(damage_proto, kind=onnx.ModelProto),
        ["opt {} -o out.onnx", "pack {} -o out --dtype uint8"],
    ),
    "graph.pb": (partial(damage_proto, kind=graphdef_pb2.GraphDef), ON_GRAPHDEF),
    "graph.pbtxt": (damage_text, ON_GRAPHDEF),
    "packed/model.json": (damage_json, ["pack {} -o out --dtype float16"]),
    "recipe.txtpb": (damage_text, [f"{QUANTIZE} --data data.npz --recipe {{}}"]),
    "model.stats": (partial(damage_proto, kind=statistics_pb2.Statistics), [f"{QUANTIZE} --stats {{}}"]),
    "data.npz": (damage_bytes, ["calibrate model.onnx --data {} -o out.stats"]),
}
"""Each valid file, the damage that keeps its syntax, and the commands that read it."""


def run(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


def write_valid_files():
    random = np.random.default_rng(0)
    proto = onnx.parser.parse_model(MODEL)
    for name, shape in WEIGHTS.items():
        weight = random.uniform(0.1 if name == "bias" else -1, 1, shape).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(proto, "model.onnx")
    onnx.save(proto, "external.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.savez("data.npz", x=random.normal(size=(4, 2, 4, 4)).astype(np.float32), flag=[True, False] * 2)
    Path("graph.pbtxt").write_text(GRAPHDEF)
    graph = text_format.Parse(GRAPHDEF, graphdef_pb2.GraphDef())
    Path("graph.pb").write_bytes(graph.SerializeToString(deterministic=True))
    Path("recipe.txtpb").write_text(RECIPE)
    run("pack graph.pb -o packed --dtype uint8")
    run("calibrate model.onnx --data data.npz -o model.stats")


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("valid")):
        write_valid_files()
    return folder


@pytest.fixture
def folder(valid_files, tmp_path, monkeypatch):
    shutil.copytree(valid_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def damaged(name, content, seed):
    random = Random(seed)
    return damage_bytes(content, random) if random.random() < 0.2 else FILES[name][0](content, random=random)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", ["model.onnx", "external.onnx", "graph.pb", "graph.pbtxt"])
def test_loading(name):
    content, loaded = Path(name).read_bytes(), 0
    for seed in range(100):
        Path(name).write_bytes(damaged(name, content, seed))
        with contextlib.suppress(graphq.GraphqError):
            model = graphq.load(name)
            loaded += bool(str(model) and to_bytes(model))
    assert 0 < loaded < 100


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 100), marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("name", FILES)
def test_commands(name, seeds):
    commands = [command.format(name) for command in FILES[name][1]]
    for command in commands:
        assert (result := run(command)).exit_code == 0, result.output
    content = Path(name).read_bytes()
    for seed in seeds:
        Path(name).write_bytes(damaged(name, content, seed))
        result = run(commands[seed % len(commands)])
        assert result.exit_code == 0 or "graphq: " in result.stderr, (seed, result.output)
