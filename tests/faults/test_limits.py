"""A small file that declares something vast is refused quickly, in little memory."""

import json
import os
import subprocess
import sys

import onnx
import pytest
from onnx import TensorProto, helper, parser

import graphq
from graphq import limits
from graphq.formats import to_bytes
from graphq.formats.onnx.wire import _opening
from graphq.protos import graphdef_pb2
from tests.faults.test_damaged_files import constant

HEADER = '<ir_version: 9, opset_import: ["": 17, "local": 1]>'
SMALL = f"{HEADER} g (bool c, float[1] x) => (float[1] y) {{ y = Neg(x) }}"
VAST = [1 << 20, 1 << 20]

CAPPED = """
import json, resource, sys
from click.testing import CliRunner
from graphq.cli import main
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
results = [CliRunner().invoke(main, command, catch_exceptions=False) for command in sys.argv[1:]]
json.dump([(result.exit_code, result.stderr) for result in results], sys.stdout)
"""


def field(number, content):
    return _opening(number, len(content)) + content


def nested(depth):
    """Built from bytes, since protobuf refuses to go this deep."""

    def branch(level, nodes):
        result = helper.make_tensor_value_info(f"y{level}", TensorProto.FLOAT, [1])
        return helper.make_graph(nodes, "branch", [], [result])

    def leaf(level):
        return branch(level, [helper.make_node("Neg", ["x"], [f"y{level}"])])

    graph = leaf(depth).SerializeToString()
    for level in reversed(range(depth)):
        then = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH).SerializeToString()
        node = helper.make_node("If", ["c"], [f"y{level}"], else_branch=leaf(level + 1)).SerializeToString()
        graph = field(1, node + field(5, then + field(6, graph))) + branch(level, []).SerializeToString()
    return parser.parse_model(SMALL).SerializeToString() + field(7, graph)


def calling(bodies):
    functions = [
        f'<domain: "local", opset_import: ["": 17, "local": 1]> f{i} (x) => (y) {{ {body} }}'
        for i, body in enumerate(bodies)
    ]
    return parser.parse_model(SMALL.replace("Neg", "local.f0") + "\n".join(functions)).SerializeToString()


def with_tensor(**fields):
    proto = parser.parse_model(SMALL)
    proto.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, **fields)
    return proto.SerializeToString()


def with_sparse_tensor():
    proto = parser.parse_model(SMALL)
    proto.graph.sparse_initializer.add(values=TensorProto(name="w", data_type=1, dims=[0]), dims=VAST)
    return proto.SerializeToString()


def with_nodes(count):
    return parser.parse_model(SMALL).SerializeToString() + field(7, field(1, b"") * count)


def test_past_a_limit_the_refusal_is_quick(tmp_path):
    pytest.importorskip("resource")
    doubling = [f"t = local.f{i + 1}(x) y = local.f{i + 1}(t)" for i in range(28)]
    manifest = [{"paths": [], "weights": [{"name": "w", "dtype": "float32", "shape": VAST}]}]
    node = field(1, graphdef_pb2.NodeDef(name="n").SerializeToString())
    files = {
        "nodes.onnx": (with_nodes(limits.MAX_NODES), "1,000,000 nodes"),
        "more_nodes.onnx": (with_nodes(20 * limits.MAX_NODES), "1,000,000 nodes"),
        "nodes.pb": (node * (limits.MAX_NODES + 1), "1,000,000 nodes"),
        "inlined.onnx": (calling([*doubling, "y = Neg(x)"]), "1,000,000 nodes"),
        "deep.onnx": (nested(limits.MAX_NESTING + 1), "nested more than 30"),
        "deeper.onnx": (nested(500), "nested more than 30"),
        "calls.onnx": (calling([*(f"y = local.f{i + 1}(x)" for i in range(99)), "y = Neg(x)"]), "nested"),
        "recursive.onnx": (calling(["y = local.f1(x)", "y = local.f0(x)"]), "calls itself"),
        "tensor.onnx": (with_tensor(dims=VAST), "limit of 16 GiB"),
        "empty.onnx": (with_tensor(dims=[0, *VAST, *VAST]), "limit of 16 GiB"),
        "hollow.onnx": (with_tensor(dims=[1 << 30], raw_data=b"1234"), "does not hold"),
        "axes.onnx": (with_tensor(dims=[1] * 65, float_data=[1]), "64 axes"),
        "sparse.onnx": (with_sparse_tensor(), "limit of 16 GiB"),
        "tensor.pbtxt": (constant("w", "DT_FLOAT", VAST, "float_val: 1").encode(), "limit of 16 GiB"),
        "manifest.json": (json.dumps(manifest).encode(), "limit of 16 GiB"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    commands = [f"pack {x} -o out --dtype uint8" if "json" in x else f"quantize {x} -o out" for x in files]
    output = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *commands],
        cwd=tmp_path,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    for (name, (_, cause)), (status, message) in zip(files.items(), json.loads(output), strict=True):
        assert (status, cause in message) == (2, True), (name, message)


def test_nesting_up_to_the_limit_works():
    model = graphq.load(nested(limits.MAX_NESTING))
    assert len(graphq.load(to_bytes(model.copy())).graph.all_nodes()) == 2 * limits.MAX_NESTING + 2
