import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphq import GraphqError
from graphq.calibrate import load_statistics, save_statistics
from graphq.calibrate.collection import collect_statistics
from graphq.calibrate.fingerprint import fingerprint
from graphq.formats.models import load
from graphq.protos import statistics_pb2
from tests.calibrate.models import TEXT, branching, feeds

VERSION_1 = Path(__file__).with_name("version1.stats")
"""Written by the first release, for `branching()`. Never write it again: users hold such files."""


def collected(samples, model=None):
    model = model or branching()
    statistics = collect_statistics(model, samples)
    statistics.fingerprint = fingerprint(model)
    return statistics


def test_files_merge_to_the_bytes_of_one_run(tmp_path):
    samples = [*feeds(8), {"x": np.float32([[np.inf, np.nan]])}]
    for name, part in {"a": samples[:1], "b": samples[1:], "whole": samples}.items():
        save_statistics(collected(part), tmp_path / name)
    merged = load_statistics([tmp_path / "b", tmp_path / "a"], branching())
    assert merged == collected(samples)
    save_statistics(merged, tmp_path / "merged")
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "whole").read_bytes()


def test_the_first_version_still_opens_and_knows_its_model():
    statistics = load_statistics(VERSION_1, branching())
    product = statistics["product"]
    assert (statistics.samples, product.low, product.high) == (1, 6, 7)
    assert [x.tolist() for x in product.histogram] == [[0x40C0, 0x40E0], [1, 1]]
    assert statistics["q"].empty


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content, path = VERSION_1.read_bytes(), tmp_path / "cut.stats"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(GraphqError, match=r"cut\.stats: .*truncated"):
            load_statistics(path)


def test_a_file_changed_anywhere_is_refused(tmp_path):
    content, path = VERSION_1.read_bytes(), tmp_path / "changed.stats"
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        with pytest.raises(GraphqError, match=r"changed\.stats: "):
            load_statistics(path)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda proto: setattr(proto, "version", 3), "version 3, which needs a newer graphq"),
        (lambda proto: setattr(proto, "format", "other"), "not a statistics file"),
        (lambda proto: setattr(proto.values[0], "high", np.nan), "damaged"),
        (lambda proto: proto.values[0].counts.append(1), "damaged"),
        (lambda proto: proto.values[0].bins.__setitem__(0, 1 << 20), "damaged"),
    ],
)
def test_unsound_files(tmp_path, edit, words):
    proto = statistics_pb2.Statistics.FromString(VERSION_1.read_bytes())
    edit(proto)
    proto.checksum = zlib.crc32(proto.SerializeToString()[:-4])
    (tmp_path / "stats").write_bytes(proto.SerializeToString())
    with pytest.raises(GraphqError, match=words):
        load_statistics(tmp_path / "stats")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("3, 4}", "3, 5}"),
        ("Neg(", "Abs("),
        ("alpha = 0.1", "alpha = 0.2"),
        ("inner", "other"),
        (": 17", ": 16"),
    ],
)
def test_another_model_is_refused(tmp_path, old, new):
    other = branching(TEXT.replace(old, new))
    with pytest.raises(GraphqError, match=r"version1\.stats: .*another model"):
        load_statistics(VERSION_1, other)
    save_statistics(collected(feeds(1), other), tmp_path / "other")
    with pytest.raises(GraphqError, match="other: statistics of different models"):
        load_statistics([VERSION_1, tmp_path / "other"])


def test_storage_order_and_metadata_do_not_make_another_model(tmp_path):
    proto = onnx.shape_inference.infer_shapes(onnx.parser.parse_model(TEXT))
    proto.doc_string, proto.graph.node[0].name = "saved again", "first"
    proto.graph.node.reverse()
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(proto, tmp_path / "moved.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert (tmp_path / "w").stat().st_size
    assert fingerprint(load(tmp_path / "moved.onnx")) == fingerprint(branching())
