import json

import numpy as np
import onnx
import pytest

from graphq.formats.tfjs import write_weights
from tests.formats.tfjs.examples import EVERY_TYPE, contents, frozen_graph, group, pack, weights_of

MATRIX = EVERY_TYPE["matrix"]


@pytest.fixture
def layers_model(tmp_path):
    manifest = write_weights([group(kernel=MATRIX), group(momentum=MATRIX[0])], tmp_path / "in", 16, False)
    manifest[1]["weights"][0]["group"] = "optimizer"
    document = {"format": "layers-model", "modelTopology": {"name": "café"}, "weightsManifest": manifest}
    path = tmp_path / "in" / "model.json"
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize(("dtype", "saved"), [("uint8", 75), ("uint16", 50), ("float16", 50)])
def test_a_model_keeps_all_but_its_weights(layers_model, tmp_path, dtype, saved):
    result = pack(layers_model, tmp_path / "out", dtype)
    assert f"({saved}% saved)" in result.stdout
    assert "kernel" in result.stdout.partition("Worst tensors")[2]
    document = json.loads((tmp_path / "out" / "model.json").read_text())
    assert (document["format"], document["modelTopology"]) == ("layers-model", {"name": "café"})
    (momentum,) = document["weightsManifest"][1]["weights"]
    assert (momentum["group"], momentum["quantization"]["dtype"]) == ("optimizer", dtype)
    np.testing.assert_allclose(weights_of(tmp_path / "out" / "model.json")["kernel"], MATRIX, atol=0.01)


def test_packing_in_place_leaves_no_stale_shard(layers_model):
    assert pack(layers_model.parent, layers_model.parent).exit_code == 0
    assert set(contents(layers_model.parent)) == {
        "model.json",
        "group1-shard1of1.bin",
        "group2-shard1of1.bin",
    }
    np.testing.assert_allclose(weights_of(layers_model)["kernel"], MATRIX, atol=0.01)


def test_a_packed_weight_can_be_kept_as_float32(layers_model, tmp_path):
    pack(layers_model, tmp_path / "once")
    assert "larger" in pack(tmp_path / "once", tmp_path / "twice", "uint8", "--keep", "ker*").stdout
    once, twice = (weights_of(tmp_path / name / "model.json") for name in ("once", "twice"))
    np.testing.assert_array_equal(once["kernel"], twice["kernel"])
    assert "did you mean 'kernel'" in pack(layers_model, tmp_path, "uint8", "--keep", "kernal").stderr


def test_an_npz_gives_a_manifest(tmp_path):
    np.savez(tmp_path / "w.npz", **{"w[0]": MATRIX, "codes": np.uint8([200]), "none": np.float32([])})
    assert "1 of 3 weights as uint16" in pack(tmp_path / "w.npz", tmp_path / "out", "uint16").stdout
    weights = weights_of(tmp_path / "out" / "weights_manifest.json")
    np.testing.assert_allclose(weights["w[0]"], MATRIX, atol=1e-4)
    np.testing.assert_array_equal(weights["codes"], np.int32([200]), strict=True)


def test_an_onnx_model_gives_its_weights_without_its_shapes(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[4] x) => (float[2] y) <float[2] w = {1, -3}, int64[1] end = {9223372036854775807}> {
            start = Constant<value = int64[1] {2}>()
            bias = Constant<value = float[2] {0.5, 2}>()
            tail = Slice(x, start, end)
            scaled = Mul(tail, w)
            y = Add(scaled, bias)
        }""")
    onnx.save(model, tmp_path / "m.onnx")
    pack(tmp_path / "m.onnx", tmp_path / "out", "float16")
    weights = weights_of(tmp_path / "out" / "weights_manifest.json")
    assert {name: x.tolist() for name, x in weights.items()} == {
        "w": [1, -3],
        "end": [2**31 - 1],
        "bias": [0.5, 2],
    }


def test_a_graphdef_gives_a_graph_model(tmp_path):
    pack(frozen_graph(tmp_path / "g.pbtxt"), tmp_path, "float16", "--outputs", "active")
    document = json.loads((tmp_path / "model.json").read_text())
    nodes = {node["name"]: node for node in document["modelTopology"]["node"]}
    assert list(nodes) == ["x", "w", "b", "product", "sum", "active"]
    assert set(nodes["w"]["attr"]["value"]["tensor"]) == {"dtype", "tensorShape"}
    assert document["signature"]["outputs"]["active"]["name"] == "active:0"
    assert weights_of(tmp_path / "model.json")["b"].tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("w.npz", {"fine": MATRIX, "bad": MATRIX * np.nan}, "'bad': NaN"),
        ("w.npz", {"fine": MATRIX, "bad": np.float32([1e5])}, "overflows float16\nName it with --keep"),
        ("w.npz", {"ids": np.int64([2**40])}, "overflows int32"),
        ("w.npz", {}, "no weights"),
        ("w.npz", b"PK", "not an .npz"),
        ("m.json", b"{", "not JSON"),
        ("m.json", b"{}", "neither"),
        ("m.json", b'[{"paths": ["gone"], "weights": []}]', "'gone' is missing"),
        ("m.json", b'[{"paths": ["../m.json"], "weights": []}]', "outside"),
        ("g.pbtxt", b'node { name: "v" op: "VariableV2" }', "freeze"),
        ("g.pbtxt", b'node { name: "w" op: "Dequantize" }', "pack the float graph"),
    ],
)
def test_a_refusal_leaves_an_earlier_packing_as_it_was(tmp_path, name, content, message):
    source, folder = tmp_path / name, tmp_path / "out"
    source.write_bytes(content) if isinstance(content, bytes) else np.savez(source, **content)
    write_weights([group(earlier=MATRIX)], folder)
    before = contents(folder)
    result = pack(source, folder, "float16")
    assert (result.exit_code, contents(folder)) == (2, before)
    assert message in result.stderr


def test_a_file_in_the_folders_place_is_named(layers_model):
    assert "cannot write to" in pack(layers_model, layers_model).stderr


def test_another_models_shards_are_not_overwritten(layers_model, tmp_path):
    np.savez(tmp_path / "other.npz", w=MATRIX)
    pack(layers_model, tmp_path / "out")
    before = contents(tmp_path / "out")
    assert "model.json needs it" in pack(tmp_path / "other.npz", tmp_path / "out").stderr
    assert contents(tmp_path / "out") == before


def test_a_shard_that_was_never_fetched_is_named(layers_model, tmp_path):
    (layers_model.parent / min(contents(layers_model.parent))).write_text("version https://git-lfs...")
    assert "git lfs pull" in pack(layers_model, tmp_path / "out").stderr
