"""Loading and saving gives back the very same proto."""

import gc
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import graphq
from graphq.formats import to_bytes
from graphq.formats.onnx import storage
from graphq.formats.onnx.tensors import encode_tensor, raw_bytes, raw_length
from graphq.ir import Tensor

CLASSIC_NETWORKS = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
UNKNOWN_FIELD = b"\xc0\x3e\x07"  # number 1000, holding 7

RICH = """
<ir_version: 10, opset_import: ["": 18, "local": 1, "acme": 3], producer_name: "p", model_version: 7,
 doc_string: "about", metadata_props: ["kéy": "value"]>
g (float[N, 2] x, bool flag, seq(float[N]) list, float[2] gain = {1, 2}, optional(float[2]) maybe)
    => (float[N, 2] y, seq(float[N]) same, float[N, 2] x)
    <float[2] w = {3, 4}, float[2] unused = {5, 6}, string[1] text = {"ä"}, float[N, 2] b, float[N, 2] a>
{
    [first] a = acme.Mystery <level = 3, names = ["a", "b"], rate = 0.1> (x, , w)
    b = local.scale <by = 2.0> (a)
    c = Constant <value = float[2] {7, 8}> ()
    d, "" = Dropout(b)
    y = If (flag) <
        then_branch = yes () => (float[N, 2] t) { t = Add(d, c) },
        else_branch = no () => (float[N, 2] t) <float[2] k = {1, 1}> { t = Mul(a, k) }>
    same = Identity(list)
}
<domain: "local", opset_import: ["": 18], doc_string: "scales">
scale <by: float = 1.0> (p) => (q) {
    k = Constant <value_float: float = @by> ()
    q = Mul(p, k)
}
"""

OLD = """
<ir_version: 3, opset_import: ["": 8]>
g (float[2] w = {1, 2}, float[1, 2] x, float[2] b = {3, 4}) => (float[1, 2] y) { t = Mul(x, w) y = Add(t, b) }
"""


def assert_unchanged(proto):
    content = proto.SerializeToString()
    model = graphq.load(content).copy()
    assert model.to_onnx() == proto
    assert to_bytes(model) == content


def messages_in(message):
    yield message
    for field, contents in message.ListFields():
        if field.message_type:
            for inner in contents if hasattr(contents, "add") else [contents]:
                yield from messages_in(inner)


@pytest.mark.parametrize("text", [RICH, OLD], ids=["rich", "old"])
def test_every_part_of_a_model(text):
    assert_unchanged(parser.parse_model(text))


def test_doc_strings_and_metadata_everywhere():
    proto = parser.parse_model(RICH)
    for index, message in enumerate(list(messages_in(proto))):
        if hasattr(message, "doc_string"):
            message.doc_string = f"doc {index}"
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="index", value=str(index))
        if hasattr(message, "denotation"):
            message.denotation = "DATA_BATCH"
    assert_unchanged(proto)


def test_fields_from_a_future_onnx_everywhere():
    proto = parser.parse_model(RICH)
    for message in list(messages_in(proto)):
        message.MergeFromString(UNKNOWN_FIELD)
    assert_unchanged(proto)


def test_doc_strings_that_are_not_utf8():
    proto = parser.parse_model(RICH)
    for message in (proto, proto.graph, *proto.graph.node):
        message.doc_string = "C:/@@@@"
    assert_unchanged(onnx.load_from_string(proto.SerializeToString().replace(b"@@@@", "模型".encode("gbk"))))


def test_sparse_initializers_annotations_and_stray_descriptions():
    proto = parser.parse_model(RICH)
    values = numpy_helper.from_array(np.float32([5]), "sparse")
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([1])), [2])
    )
    proto.graph.node[0].input[1] = "sparse"
    proto.graph.node[0].attribute.append(helper.make_attribute("tables", [values, values]))
    proto.graph.quantization_annotation.add(tensor_name="a")
    proto.graph.value_info.insert(0, helper.make_tensor_value_info("local::scale/k", TensorProto.FLOAT, []))
    proto.graph.value_info.extend([proto.graph.input[0], proto.graph.output[0]])
    proto.graph.initializer.reverse()
    proto.opset_import[0].domain = proto.graph.node[2].domain = "ai.onnx"
    assert_unchanged(proto)


@pytest.mark.parametrize("path", CLASSIC_NETWORKS, ids=lambda path: path.stem)
def test_classic_networks(path):
    assert_unchanged(onnx.load(path))


@pytest.mark.parametrize("code", sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}))
def test_every_element_type_left_in_its_file(code, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MAX_BYTES_READ_WHOLE", 0)
    array = np.resize([1, 2, 1], (3, 5999)).astype(helper.tensor_dtype_to_np_dtype(code))
    proto = parser.parse_model(OLD.replace("ir_version: 3", "ir_version: 10"))
    proto.graph.initializer.append(raw := numpy_helper.from_array(array, "raw"))
    proto.graph.initializer.append(helper.make_tensor("typed", code, [5], array[0, :5]))
    onnx.save(proto, tmp_path / "model.onnx")

    model = graphq.load(tmp_path / "model.onnx")
    tensor = model.values()["raw"].const
    assert tensor.region is not None
    assert tensor.numpy().tobytes() == array.tobytes()
    assert encode_tensor(tensor) == raw
    assert to_bytes(model) == proto.SerializeToString()
    assert (bytes(raw_bytes(Tensor(array))), raw_length(Tensor(array))) == (raw.raw_data, len(raw.raw_data))


def test_large_tensors_at_any_depth():
    proto = parser.parse_model(RICH)
    for message in messages_in(proto):
        if isinstance(message, TensorProto) and message.float_data:
            message.CopyFrom(
                numpy_helper.from_array(np.resize(np.float32(message.float_data), 5000), message.name)
            )
    assert_unchanged(proto)


def test_a_dropped_tensor_frees_its_file_without_the_collector(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MAX_BYTES_READ_WHOLE", 0)
    proto = parser.parse_model(RICH)
    proto.graph.initializer.append(numpy_helper.from_array(np.ones(5000), "big"))
    onnx.save(proto, tmp_path / "model.onnx")
    value = graphq.load(tmp_path / "model.onnx").values()["big"]
    file = weakref.ref(value.const.region.file)
    gc.disable()
    try:
        value.const = None
        assert file() is None
    finally:
        gc.enable()
