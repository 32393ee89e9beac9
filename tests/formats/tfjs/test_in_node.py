"""TensorFlow.js itself decodes and runs what graphq writes. Node must find it, as through NODE_PATH."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import graphq
from benchmarks.measure import SHARED
from graphq.formats.tfjs import write_weights
from graphq.numerics import sqnr
from graphq.runtime import open_session
from tests.formats.tfjs.examples import (
    EVERY_TYPE,
    OLDEST_MANIFEST,
    OLDEST_SHARD,
    frozen_graph,
    group,
    pack,
    weights_of,
)

pytestmark = pytest.mark.slow

MIN_SQNR = {"uint8": 25, "uint16": 70, "float16": 55}
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def tfjs():
    probe = ["node", "-e", "require.resolve('@tensorflow/tfjs')"]
    if not shutil.which("node") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Node and @tensorflow/tfjs")

    def run(jobs):
        command = ["node", Path(__file__).with_name("oracle.cjs")]
        done = subprocess.run(command, input=json.dumps(jobs, default=str), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return json.loads(done.stdout)

    return run


def real(name):
    path = SHARED / "real" / name
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path


def array(tensor):
    if tensor["dtype"] == "string":
        return np.array([text.encode() for text in tensor["values"]], object).reshape(tensor["shape"])
    if tensor["dtype"] == "complex64":
        return np.float32(tensor["values"]).view(np.complex64).reshape(tensor["shape"])
    return np.array(tensor["values"], tensor["dtype"]).reshape(tensor["shape"])


def assert_same_weights(tfjs, paths):
    for path, theirs in zip(paths, tfjs([{"path": path} for path in paths]), strict=True):
        ours = weights_of(path)
        assert ours.keys() == theirs.keys()
        for name, data in ours.items():
            np.testing.assert_array_equal(data, array(theirs[name]), strict=True, err_msg=name)


def packings(source, folder):
    for dtype in MIN_SQNR:
        assert pack(source, folder / dtype, dtype).exit_code == 0
    return [next((folder / dtype).glob("*.json")) for dtype in MIN_SQNR]


def assert_predicts(tfjs, paths, inputs, expected):
    results = tfjs([{"path": path, "inputs": inputs} for path in paths])
    for result, least in zip(results, MIN_SQNR.values(), strict=True):
        assert sqnr(expected, array(result)) > least


def test_every_type_and_generation_decodes_alike(tfjs, tmp_path):
    weights = group(**EVERY_TYPE, tiny=np.float32([1e-7, -6e-5, 65504, -0.0]))
    for dtype in MIN_SQNR:
        write_weights([weights], tmp_path / dtype, 7, quantization_dtype_map={dtype: True})
    (tmp_path / "group1-shard1of1").write_bytes(OLDEST_SHARD)
    (tmp_path / "oldest.json").write_text(json.dumps(OLDEST_MANIFEST))
    assert_same_weights(tfjs, sorted(tmp_path.rglob("*.json")))


def test_a_packed_graphdef_predicts(tfjs, tmp_path):
    x = RANDOM.normal(size=(4, 5)).astype(np.float32)
    summed = x @ EVERY_TYPE["matrix"] + 0.5
    expected = np.hstack([np.maximum(summed, 0.2 * summed), x])
    assert_predicts(tfjs, packings(frozen_graph(tmp_path / "g.pbtxt"), tmp_path), {"x": x.tolist()}, expected)


@pytest.mark.parametrize("lower_control_flow", [False, True])
def test_a_loop_predicts_as_in_tensorflow(tfjs, tmp_path, lower_control_flow):
    tf = pytest.importorskip("tensorflow")
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    @tf.function(input_signature=[tf.TensorSpec([1, 3])])
    def recur(x):
        square = EVERY_TYPE["matrix"][:3]
        return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, tf.tanh(x @ square)), (0, x))[1]

    frozen = convert_variables_to_constants_v2(recur.get_concrete_function(), lower_control_flow)
    graphq.save(graphq.load(frozen.graph.as_graph_def(), outputs="Identity"), tmp_path / "loop.pb")
    x = [[1.0, 2.0, 3.0]]
    assert_predicts(tfjs, packings(tmp_path / "loop.pb", tmp_path), {"x": x}, recur(x).numpy())


@pytest.mark.parametrize("name", ["tiny_face_detector", "face_landmark_68_tiny"])
def test_real_manifests_decode_alike_before_and_after_packing(tfjs, tmp_path, name):
    source = real(f"face-api/{name}_model-weights_manifest.json")
    assert_same_weights(tfjs, [source, *packings(source, tmp_path)])


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("graph_model", {"Placeholder": [[1, -2], [0.5, 3]]}),
        ("layers_model", {"ids": RANDOM.integers(0, 100, (3, 10)).tolist()}),
    ],
)
def test_real_models_predict_after_packing(tfjs, tmp_path, name, inputs):
    source = real(f"tfjs/{name}/model.json")
    paths = packings(source, tmp_path)
    assert_same_weights(tfjs, [source, *paths])
    (expected,) = tfjs([{"path": source, "inputs": inputs}])
    assert_predicts(tfjs, paths, inputs, array(expected))


@pytest.mark.parametrize("name", ["fc-layers", "ae0", "lstm"])
def test_real_graphdefs_predict_after_packing(tfjs, tmp_path, name):
    source = real(f"tf2onnx/{name}.pb")
    model = graphq.load(source)
    feed = {"X": RANDOM.random((2, 784), np.float32), "keep_prob": np.float32(1)}
    feed = {value.name: feed[value.name] for value in model.graph.inputs}
    expected = open_session(model).run(feed)["output"]
    assert_predicts(
        tfjs, packings(source, tmp_path), {name: x.tolist() for name, x in feed.items()}, expected
    )
