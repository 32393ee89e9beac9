"""Weights that lie in files: external data, and the bulk of a large model."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphq
from graphq.formats.onnx import storage
from tests.formats.onnx.weighted import adding, save_external, weights_of


@pytest.fixture
def path(tmp_path):
    (tmp_path / "folder").mkdir()
    return save_external(adding(1, 2), tmp_path / "folder/model.onnx")


def point_at(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(proto.SerializeToString())


def test_external_data_is_read_as_onnx_reads_it(path):
    assert graphq.load(path).to_onnx() == onnx.load(path)


def test_a_side_file_is_written_as_the_runtime_reads_it(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MAX_INLINE_WEIGHT_BYTES", 0)
    graphq.save(graphq.load(adding(1, 2)), path := tmp_path / "my modèl.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["my modèl.onnx", "my modèl.onnx.data"]
    onnx.checker.check_model(path, full_check=True)
    [total] = onnxruntime.InferenceSession(path).run(None, {"x": np.float32([10])})
    assert set(total) == {13}


def test_more_files_than_are_held_open(tmp_path):
    onnx.save(
        adding(*range(40)), tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False
    )
    assert weights_of(graphq.load(tmp_path / "m.onnx").to_onnx()) == list(range(40))


def test_a_tensor_in_an_unknown_attribute_comes_along(tmp_path):
    proto = adding(1)
    proto.graph.node.append(
        helper.make_node("Table", [], ["t"], domain="acme", rows=list(proto.graph.initializer))
    )
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, convert_attribute=True)
    assert graphq.load(tmp_path / "m.onnx").to_onnx() == onnx.load(tmp_path / "m.onnx")


def test_a_hugging_face_cache_of_links(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for blob, file in enumerate(list(path.parent.iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(str(blob))))
    assert weights_of(graphq.load(tmp_path / "snapshot/model.onnx").to_onnx()) == [1, 2]


def test_a_link_to_the_model_alone(path, tmp_path):
    (tmp_path / "link.onnx").symlink_to(path)
    assert weights_of(graphq.load(tmp_path / "link.onnx").to_onnx()) == [1, 2]


@pytest.mark.parametrize("location", ["../other", r"..\other", "{}/other", "link", "up/other", "C:/other"])
def test_external_data_cannot_leave_the_folder(location, path, tmp_path):
    (tmp_path / "other").write_bytes(bytes(100_000))
    path.with_name("link").symlink_to(tmp_path / "other")
    path.with_name("up").symlink_to(tmp_path)
    point_at(path, location=location.format(tmp_path))
    with pytest.raises(graphq.GraphqError, match="outside the model's folder"):
        graphq.load(path)


@pytest.mark.parametrize("entries", [{"offset": "-1"}, {"offset": "x"}, {"length": "5"}, {"location": "a\0"}])
def test_a_damaged_reference(entries, path):
    point_at(path, **entries)
    with pytest.raises(graphq.GraphqError, match=r"external[ -]data"):
        graphq.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "missing"), (b"short", "truncated"), (b"version https://git-lfs", "a Git LFS")],
)
def test_a_bad_side_file_is_named(content, cause, path):
    side = path.with_name("model.onnx.data")
    side.write_bytes(content) if content else side.unlink()
    with pytest.raises(
        graphq.GraphqError, match=f"model.onnx: the external-data file 'model.onnx.data' is {cause}"
    ):
        graphq.load(path)


def test_bytes_cannot_find_external_data(path):
    with pytest.raises(graphq.GraphqError, match="loaded from its path"):
        graphq.load(path.read_bytes())


def test_a_replaced_file_is_never_read_in_place_of_the_loaded_one(path, monkeypatch):
    monkeypatch.setattr(storage, "_MAX_INLINE_WEIGHT_BYTES", 0)
    model = graphq.load(path)
    tensor = model.values()["w0"].const
    pickled = pickle.dumps(tensor)
    assert pickle.loads(pickled).numpy()[0] == 1

    graphq.save(graphq.load(adding(3, 4)), path)
    assert weights_of(model.to_onnx()) == [1, 2]
    assert copy.deepcopy(tensor).numpy()[0] == 1
    with pytest.raises(graphq.GraphqError, match="has changed since the model was loaded"):
        pickle.loads(pickled).numpy()


def test_a_file_rewritten_in_place_is_refused(path):
    side = path.with_name("model.onnx.data")
    os.utime(side, (0, 0))
    model = graphq.load(path)
    side.write_bytes(bytes(side.stat().st_size))
    with pytest.raises(graphq.GraphqError, match="has changed since the model was loaded"):
        model.to_onnx()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_and_saving_over_the_input_holds_few_weights_in_memory(tmp_path):
    proto = adding(*range(24))
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(np.ones(1 << 20, np.float32), tensor.name))
    (tmp_path / "m.onnx").write_bytes(content := proto.SerializeToString())
    script = """
import re
from graphq.formats import load, save
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
before = peak()
save(load("m.onnx"), "m.onnx")
print(peak() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) < len(content) / 4
    assert (tmp_path / "m.onnx").read_bytes() == content
